package calls

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
)

// A caller keeps its busiest callees apart, and pools the rest. A crawler's addresses cannot displace its services.
const (
	maxCallees   = 64
	maxAddresses = 16
)

// callee is a service, or else an address. The zero callee pools the least busy ones.
type callee struct {
	service string
	address netip.AddrPort
	// node is that of the caller, and is kept while the address may yet turn out to be a container's.
	node string
}

func (c callee) String() string {
	if c.address.IsValid() {
		return c.address.String()
	}
	return c.service
}

func compareCallees(a, b callee) int {
	return cmp.Or(cmp.Compare(a.service, b.service), a.address.Compare(b.address), cmp.Compare(a.node, b.node))
}

// tally sums up requests, or the calls to one callee.
type tally struct {
	// finished holds all that have ended, and failed those of them that ended badly.
	finished, failed model.Histogram
	// unanswered holds the ages of those that still wait.
	unanswered model.Histogram
	refused    int
	// untimed is a rough count of those that could not be paired with their answers.
	untimed int
}

// split separates a reading's counters from its gauge of unanswered requests.
func split(t *model.Timings) (counted, gauge tally) {
	counted = tally{finished: merge(t.Succeeded, t.Failed), failed: t.Failed, refused: t.Refused}
	for _, u := range t.Unpaired {
		counted.untimed += u.Turns
	}
	return counted, tally{unanswered: t.Unanswered}
}

func (t tally) plus(other tally) tally {
	return tally{
		merge(t.finished, other.finished), merge(t.failed, other.failed), merge(t.unanswered, other.unanswered),
		t.refused + other.refused, t.untimed + other.untimed,
	}
}

// begun counts all requests or calls, whatever became of them.
func (t tally) begun() int { return t.finished.Count() + t.unanswered.Count() + t.refused + t.untimed }

func (t tally) succeeded() int { return t.finished.Count() - t.failed.Count() }

func (t tally) errors() int { return t.failed.Count() + t.refused }

// durations returns every duration, with the present age of those that still wait.
func (t tally) durations() model.Histogram { return merge(t.finished, t.unanswered) }

// traffic is what a service served, and the calls that it made.
type traffic struct {
	served tally
	calls  map[callee]tally
}

// addCalls adds calls to one callee. Once there are too many services, or too many addresses, it pools the least busy of them.
func (t *traffic) addCalls(to callee, calls tally) {
	if t.calls == nil {
		t.calls = map[callee]tally{}
	}
	held, known := t.calls[to]
	t.calls[to] = held.plus(calls)
	if known || to == (callee{}) || len(t.calls) <= maxAddresses {
		return
	}
	limit := maxCallees
	if to.address.IsValid() {
		limit = maxAddresses
	}
	alike := slices.DeleteFunc(t.callees(), func(c callee) bool { return c == callee{} || c.address.IsValid() != to.address.IsValid() })
	if len(alike) > limit {
		least := slices.MinFunc(alike, func(a, b callee) int { return cmp.Compare(t.calls[a].begun(), t.calls[b].begun()) })
		t.calls[callee{}] = t.calls[callee{}].plus(t.calls[least])
		delete(t.calls, least)
	}
}

func (t *traffic) callees() []callee { return slices.SortedFunc(maps.Keys(t.calls), compareCallees) }

// merge returns the sum of two histograms. It changes neither, and may return one of them.
func merge(a, b model.Histogram) model.Histogram {
	if len(a) == 0 {
		return b
	} else if len(b) == 0 {
		return a
	}
	merged := make(model.Histogram, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		switch cmp.Compare(a[0].Duration, b[0].Duration) {
		case -1:
			merged, a = append(merged, a[0]), a[1:]
		case 1:
			merged, b = append(merged, b[0]), b[1:]
		default:
			merged, a, b = append(merged, model.Bin{Duration: a[0].Duration, Count: a[0].Count + b[0].Count}), a[1:], b[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// cut separates the durations up to limit from the longer ones.
func cut(h model.Histogram, limit time.Duration) (within, over model.Histogram) {
	at := slices.IndexFunc(h, func(b model.Bin) bool { return b.Duration > limit })
	if at < 0 {
		return h, nil
	}
	return h[:at], h[at:]
}

// longest returns the n longest durations.
func longest(h model.Histogram, n int) model.Histogram {
	for i, b := range slices.Backward(h) {
		if n <= b.Count {
			return slices.Concat(model.Histogram{{Duration: b.Duration, Count: n}}, h[i+1:])
		}
		n -= b.Count
	}
	return h
}

// seconds adds up the durations, and counts none as longer than most.
func seconds(h model.Histogram, most time.Duration) (sum float64) {
	for _, b := range h {
		sum += min(b.Duration, most).Seconds() * float64(b.Count)
	}
	return sum
}

// quantile goes by nearest rank, and is zero for an empty histogram.
func quantile(h model.Histogram, q float64) time.Duration {
	rank := int(math.Ceil(q * float64(h.Count())))
	for _, b := range h {
		if rank -= b.Count; rank <= 0 {
			return b.Duration
		}
	}
	return 0
}
