package placement

import (
	"fmt"
	"slices"
)

const (
	// A move restarts a task, so a move for CPU must take at least minGain of a host, and a tenth of its load, off the busier of the
	// two hosts. If their loads differ by wideGap or more, smallGain is enough.
	minGain, wideGap, smallGain = 0.05, 0.2, 0.01
	// busy is the peak from which a host is worth a swap, or a move that only separates peaks.
	busy = full / 2
	// together is the correlation from which two services are said to peak together.
	together = 0.5
	// repeatedShare is the share of a worthwhile gain that must show in every part of the samples, so that it is not owed to chance.
	repeatedShare = 1.0 / 3
	// These weights rank the moves that are due, in favour of lower peaks in sum, of an emptier host and of calls that stay on one host.
	reliefWeight, roomWeight, nearWeight = 0.5, 0.25, 0.1
	// swapCost is taken off the rank of a swap, for its second restart.
	swapCost = 0.03
)

// option is a move or a swap under consideration.
type option struct {
	transfer
	// back is the workload that sends a task the other way, in a swap.
	back *workload
	// companion is the workload on the source that peaks together with this one, if any does.
	companion *workload
	// fromAfter and toAfter are what the hosts would be left with, and shift sums that up.
	fromAfter, toAfter maxima
	shift
	cause Cause
}

// shift is the peaks of two hosts before and after a move, as shares of their CPU.
type shift struct {
	fromBefore, toBefore, fromPeak, toPeak float64
	// worthwhile is the least gain that justifies a restart on its own.
	worthwhile float64
}

// gain is how far the higher of the two peaks falls, and relief how far their sum does.
func (s shift) gain() float64   { return max(s.fromBefore, s.toBefore) - max(s.fromPeak, s.toPeak) }
func (s shift) relief() float64 { return s.fromBefore + s.toBefore - s.fromPeak - s.toPeak }

func (s shift) lowersPeak() bool { return s.gain() >= s.worthwhile }

func (s shift) narrowsGap() bool {
	return s.gain() >= smallGain && s.fromBefore-s.toBefore >= wideGap && s.toPeak <= s.fromPeak
}

// separatesPeaks holds even if the other host stays as busy as the source was, since the next move may then relieve that one.
func (s shift) separatesPeaks() bool {
	return min(s.relief(), s.fromBefore-s.fromPeak) >= s.worthwhile
}

// leave works out the source's side, and arrive the destination's.
func (o *option) leave() {
	o.fromAfter = o.from.load.maximaWith(o.returned(), &o.load)
	o.fromBefore, o.fromPeak, o.worthwhile = o.from.peak, o.from.share(o.fromAfter.peak()), max(minGain, o.from.peak/10)
}

func (o *option) arrive() {
	o.toAfter = o.to.load.maximaWith(&o.load, o.returned())
	o.toBefore, o.toPeak = o.to.peak, o.to.share(o.toAfter.peak())
}

func (o *option) returned() *Load {
	if o.back == nil {
		return &nothing
	}
	return &o.back.load
}

// passes reports whether a test holds for the hosts' peaks.
func (o *option) passes(test func(shift) bool) bool { return test(o.shift) }

// repeats reports whether a test holds for the hosts' peaks, and again in every part of the samples.
func (o *option) repeats(test func(shift) bool) bool {
	holds := o.passes(test)
	for part := 0; holds && part < parts; part++ {
		holds = test(shift{
			fromBefore: o.from.share(o.from.maxima.peakIn(part)), fromPeak: o.from.share(o.fromAfter.peakIn(part)),
			toBefore: o.to.share(o.to.maxima.peakIn(part)), toPeak: o.to.share(o.toAfter.peakIn(part)),
			worthwhile: repeatedShare * o.worthwhile,
		})
	}
	return holds
}

// due returns the cause of a move, or "" if it is not worth a restart. No cause undoes what an earlier one in the list has gained,
// and neither cause that is about CPU raises the higher of two peaks, so planning always ends. holds applies a test of the peaks.
func (o *option) due(holds func(func(shift) bool) bool) Cause {
	single, forCPU := o.back == nil, o.mayGoForCPU(o.to) && (o.back == nil || o.back.mayGoForCPU(o.from))
	switch {
	case single && o.from.count[o.workload] > o.to.count[o.workload]+1 && o.toPeak <= max(full, o.from.peak):
		return CauseSpread
	case single && o.from.memoryWith(0) > full && o.from.memoryWith(0)-o.from.memoryWith(-o.load.Memory) >= smallGain && o.toPeak <= full:
		return CauseMemory
	case forCPU && o.companion != nil && o.from.peak >= busy && o.from.tasks > 1 && o.gain() >= 0 && holds(shift.separatesPeaks):
		return CausePeaks
	case forCPU && (holds(shift.lowersPeak) || single && holds(shift.narrowsGap)):
		return CauseCPU
	case single && o.to.tasks == 0 && o.from.tasks > 1 && o.toPeak <= max(o.from.peak, minGain):
		return CauseEmpty
	}
	return ""
}

func (t *workload) mayGoForCPU(to *host) bool { return !t.settling && !slices.Contains(t.left, to) }

// companionOn returns the workload on a host that adds most to this one's peaks, or nil if none peaks together with it.
func (t *workload) companionOn(h *host) (companion *workload) {
	var most float64
	for _, other := range h.workloads {
		if covariance, correlation := t.load.Samples.covary(&other.load.Samples); other != t && correlation >= together && covariance > most {
			companion, most = other, covariance
		}
	}
	return companion
}

func (o *option) nearer() float64 { return o.near(o.to) - o.near(o.from) }

func (o *option) score() float64 {
	score := o.gain() + reliefWeight*o.relief() - roomWeight*o.toPeak + nearWeight*o.nearer()
	if o.back != nil {
		score -= swapCost
	}
	return score
}

// transfers returns the option's moves in order. A swap begins with the one that overloads its destination less meanwhile.
func (o *option) transfers() []transfer {
	if o.back == nil {
		return []transfer{o.transfer}
	}
	back := transfer{o.back, o.to, o.from}
	if source, destination := o.midwayPeaks(); source < destination {
		return []transfer{back, o.transfer}
	}
	return []transfer{o.transfer, back}
}

// overloadsMidway reports whether a swap, between its two moves, would leave a host over its CPU and busier than the source is now.
func (o *option) overloadsMidway() bool {
	source, destination := o.midwayPeaks()
	return min(source, destination) > max(1, o.from.peak)
}

// midwayPeaks returns the peak that each host of a swap would have while it holds both tasks.
func (o *option) midwayPeaks() (source, destination float64) {
	return o.from.peakWith(&o.back.load), o.to.peakWith(&o.load)
}

// move describes one of the option's transfers, before any is applied.
func (o *option) move(part transfer) Move {
	m := part.move(o.cause, o.reason())
	m.Gain, m.Needs = o.gain(), part.missingLabels()
	if o.cause == CausePeaks {
		m.Gain = max(m.Gain, o.relief())
	}
	return m
}

func (o *option) reason() (reason string) {
	from, to := o.from.Hostname, o.to.Hostname
	switch o.cause {
	case CauseSpread:
		reason = fmt.Sprintf("%s has %d of its replicas and %s has %d; ", from, o.from.count[o.workload], to, o.to.count[o.workload])
	case CauseMemory:
		reason = fmt.Sprintf("memory on %s falls from %.0f%% to %.0f%%; ", from, 100*o.from.memoryWith(0), 100*o.from.memoryWith(-o.load.Memory))
	case CauseEmpty:
		reason = fmt.Sprintf("%s has no work and %s has %d tasks; ", to, from, o.from.tasks)
	case CausePeaks, CauseCPU:
		if o.companion != nil {
			reason = fmt.Sprintf("%s and %s peak together on %s; ", o.Name, o.companion.Name, from)
		}
	}
	if o.back != nil {
		reason += fmt.Sprintf("once %s and %s have swapped nodes, ", o.Name, o.back.Name)
	}
	reason += fmt.Sprintf("peak CPU goes from %.0f%% to %.0f%% on %s, and from %.0f%% to %.0f%% on %s",
		100*o.fromBefore, 100*o.fromPeak, from, 100*o.toBefore, 100*o.toPeak, to)
	if o.back == nil && o.nearer() >= smallGain {
		reason += fmt.Sprintf("; %.0f%% of its calls then stay on one host", 100*o.near(o.to))
	}
	return reason
}
