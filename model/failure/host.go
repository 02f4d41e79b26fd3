package failure

import (
	"slices"
	"time"
)

// exitWithin is how far from a container's exit the kernel must have counted a kill, for that to be the cause.
const exitWithin = 4 * time.Second

// HostKills sets the kernel's count of all OOM kills against those that are known to be some container's.
// A container's exit by SIGKILL is taken for an OOM kill with no other evidence only if the kernel has one left over.
type HostKills struct {
	count int64
	// read runs from the first reading to the latest.
	read interval
	// unclaimed has, for each kill that no container is known to have had, the readings between which the count rose.
	unclaimed []interval
	// claims has the time of each container's kill that has yet to be found in the count.
	claims []time.Time
}

type interval struct{ from, to time.Time }

// near returns a test of whether an interval comes within margin of that time.
func near(at time.Time, margin time.Duration) func(interval) bool {
	return func(i interval) bool { return i.from.Sub(at) < margin && at.Sub(i.to) < margin }
}

// Observe takes in a reading of the kernel's count.
func (h *HostKills) Observe(now time.Time, count int64) {
	if h.read.from.IsZero() {
		h.count, h.read.from = count, now
	}
	h.unclaimed = appendCopies(h.unclaimed, interval{h.read.to, now}, count-h.count)
	h.count, h.read.to = count, now
	h.match()
}

// Claim notes a container's kill. One from before the first reading is no part of any rise, and is left out.
func (h *HostKills) Claim(k Kill) {
	if !h.read.from.IsZero() && k.At.After(h.read.from) {
		h.claims = appendCopies(h.claims, k.At, k.Count)
		h.match()
	}
}

// match pairs claims with the kernel's kills, and drops both. A claim whose kill is not in the count yet may take
// another's place, which the next reading gives back.
func (h *HostKills) match() {
	h.claims = slices.DeleteFunc(h.claims, func(claim time.Time) bool {
		i := slices.IndexFunc(h.unclaimed, near(claim, eventLag))
		if i >= 0 {
			h.unclaimed = slices.Delete(h.unclaimed, i, i+1)
		}
		return i >= 0
	})
}

// unclaimedNear reports whether the kernel counted a kill at about that time, other than those that are claimed.
func (h *HostKills) unclaimedNear(at time.Time) bool {
	return slices.ContainsFunc(h.unclaimed, near(at, exitWithin))
}

// mayYetShow reports whether a later reading could still have a kill near that time.
func (h *HostKills) mayYetShow(at time.Time) bool { return h.read.to.Sub(at) < exitWithin }

func appendCopies[T any](list []T, v T, n int64) []T {
	for range min(n, maxEvents) {
		list = appendBounded(list, v)
	}
	return list
}
