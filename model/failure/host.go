package failure

import (
	"slices"
	"time"
)

const (
	// exitLag is how long after the kernel's kill Docker may report the container's exit.
	exitLag = 4 * time.Second
	// noticeLead is how long before the kernel's kill cgroup v1 may send its notice.
	noticeLead = 500 * time.Millisecond
)

// HostKills sets the kernel's count of all OOM kills against those that are known to be some container's.
// A container's exit by SIGKILL is taken for an OOM kill with no other evidence only if the kernel has one left over.
type HostKills struct {
	count int64
	// read runs from the first reading to the latest.
	read interval
	// kills has, for each recent kill, the readings between which the count rose. The oldest is first.
	kills []interval
	// claims has, for each recent kill of a container, the time in which the kernel must have counted it.
	claims []interval
}

type interval struct{ from, to time.Time }

func (i interval) overlaps(j interval) bool { return i.from.Before(j.to) && j.from.Before(i.to) }

// Observe takes in a reading of the kernel's count, which was begun at now.
func (h *HostKills) Observe(now time.Time, count int64) {
	if h.read.from.IsZero() {
		h.count, h.read.from = count, now
	}
	h.kills = appendCopies(h.kills, interval{h.read.to, now}, count-h.count)
	h.count, h.read.to = count, now
}

// claim notes a kill that a container's counter or event shows. One from before the first reading is no part of any rise, and is left out.
func (h *HostKills) claim(k Kill) {
	if !h.read.from.IsZero() && k.At.After(h.read.from) {
		h.claims = appendCopies(h.claims, interval{k.At.Add(-eventLag), k.At.Add(noticeLead)}, k.Count)
	}
}

// settled reports whether the readings have gone far enough past an exit for the kills before it to be claimed.
// With no reading at all, there is nothing to wait for.
func (h *HostKills) settled(exit time.Time) bool {
	return h.read.from.IsZero() || h.read.to.Sub(exit) >= eventLag
}

// claimForExit claims a kill for an exit by SIGKILL, and reports whether the other claims left it one.
func (h *HostKills) claimForExit(exit time.Time) bool {
	claim := interval{exit.Add(-exitLag), exit}
	if h.paired(append(slices.Clip(h.claims), claim)) == h.paired(h.claims) {
		return false
	}
	h.claims = appendBounded(h.claims, claim)
	return true
}

// paired returns the most claims that can each have a kill of their own. Serving the claim that ends first with the earliest kill that
// fits gives that maximum. A claim that ends after the latest reading is left out, since its kill may not be in the count yet.
func (h *HostKills) paired(claims []interval) int {
	left := slices.Clone(h.kills)
	for _, c := range slices.SortedFunc(slices.Values(claims), func(a, b interval) int { return a.to.Compare(b.to) }) {
		if i := slices.IndexFunc(left, c.overlaps); i >= 0 && c.to.Before(h.read.to) {
			left = slices.Delete(left, i, i+1)
		}
	}
	return len(h.kills) - len(left)
}

func appendCopies[T any](list []T, v T, n int64) []T {
	for range min(n, maxEvents) {
		list = appendBounded(list, v)
	}
	return list
}
