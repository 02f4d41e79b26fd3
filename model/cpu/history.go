package cpu

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// second is a second in ticks.
const second = int(time.Second / Tick)

// History is what the controller remembers of one container. The zero History has seen nothing.
type History struct {
	last model.Sample
	// interval lies between the last two samples. It is zero until there are two.
	interval time.Duration
	// ticks is a ring that holds the last second, and added counts the ticks since the last gap.
	ticks [second]tick
	added int
	// The highest use of a tick, over the time that a quota is held and over the time that a cpuset is.
	quotaPeak, cpusetPeak windowMax

	// pressure is the share of a recent second in which some thread could not run. It is counted
	// from the sample in stalled, and useUnderPressure is the use over the same second.
	pressure         model.Optional[float64]
	useUnderPressure model.Cores
	stalled          model.Sample
	// timing describes the latest second in which its packets showed requests.
	timing timing

	// changes holds the latest decision that took effect on each knob.
	changes map[model.Knob]change
	// backloggedSince is when it last had a moment without work, and busyAt when it was last busy.
	backloggedSince, busyAt time.Time
	// starvedSince is when it began to wait in the idle class and get next to nothing.
	starvedSince time.Time
	feedback     feedback
	// home is the part of an auto cpuset that is the container's own.
	home []int
}

// tick is what a container did in one tick.
type tick struct {
	// denied is the time that it spent throttled, summed over CPUs.
	use, denied        model.Cores
	periods, throttled int64
}

type change struct {
	at   time.Time
	rule model.Rule
}

// timing sums up the requests of about a second.
type timing struct {
	at       time.Time
	requests int
	// tail is the latency at the SLO's quantile.
	fastest, tail time.Duration
}

// Observe takes in a sample.
func (h *History) Observe(s model.Sample) {
	interval := s.Time.Sub(h.last.Time)
	switch {
	case interval > StaleAfter || interval < 0 || s.CPUTime < h.last.CPUTime:
		// What happened in a gap is unknown, so the windows start again.
		h.ticks, h.added, interval = [second]tick{}, 0, 0
		h.quotaPeak, h.cpusetPeak = newWindowMax(s.Time, hold), newWindowMax(s.Time, narrowAfter)
		h.pressure, h.stalled, h.backloggedSince = model.Optional[float64]{}, model.Sample{}, s.Time
	case interval < Tick/2:
		return // too short for a rate that means anything
	default:
		h.addTicks(s, interval)
	}
	if d, detailed := s.Detail.Get(); detailed {
		h.observeStall(s, d)
	}
	h.last, h.interval = s, interval
}

func (h *History) addTicks(s model.Sample, interval time.Duration) {
	t := tick{
		use:    model.Cores(s.CPUTime-h.last.CPUTime) / model.Cores(interval),
		denied: model.Cores(max(s.ThrottledTime-h.last.ThrottledTime, 0)) / model.Cores(interval),
	}
	// A sample from a slower source, such as Docker's stats API, fills several ticks with the same rates.
	for range (interval + Tick/2) / Tick {
		h.ticks[h.added%second] = t
		h.added++
	}
	latest := h.ago(0)
	latest.periods, latest.throttled = max(s.Periods-h.last.Periods, 0), max(s.ThrottledPeriods-h.last.ThrottledPeriods, 0)
	h.quotaPeak.add(s.Time, t.use)
	h.cpusetPeak.add(s.Time, t.use)
}

func (h *History) observeStall(s model.Sample, d model.Detail) {
	elapsed := s.Time.Sub(h.stalled.Time)
	if elapsed < time.Second-Tick {
		return
	}
	before, known := h.stalled.Detail.Or(model.Detail{}).CPUStall.Get()
	if h.pressure = (model.Optional[float64]{}); known && d.CPUStall.Known() {
		h.pressure = model.Some(min(max(float64(d.CPUStall.Or(0)-before)/float64(elapsed), 0), 1))
	}
	h.useUnderPressure = model.Cores(s.CPUTime-h.stalled.CPUTime) / model.Cores(elapsed)
	if starved := h.pressure.Or(0) > 0.5 && h.useUnderPressure < noticeable; !starved {
		h.starvedSince = time.Time{}
	} else if h.starvedSince.IsZero() {
		h.starvedSince = h.stalled.Time
	}
	h.stalled = s
}

// ObservePackets takes in about a second of the container's requests. One that still waits counts at its present age.
// With no objective, earlier requests are forgotten.
func (h *History) ObservePackets(now time.Time, packets model.Packets, objective model.Optional[model.SLO]) {
	slo, set := objective.Get()
	if !set {
		h.timing = timing{}
		return
	}
	var all model.Histogram
	for _, port := range packets.Ports {
		all = slices.Concat(all, port.Succeeded, port.Failed, port.Unanswered)
	}
	if len(all) == 0 {
		return
	}
	slices.SortFunc(all, func(a, b model.Bin) int { return cmp.Compare(a.Duration, b.Duration) })
	h.timing = timing{at: now, requests: all.Count(), fastest: all[0].Duration}
	left := int(math.Ceil(slo.Quantile * float64(h.timing.requests)))
	for _, bin := range all {
		if left > 0 {
			h.timing.tail, left = bin.Duration, left-bin.Count
		}
	}
}

// Applied records that a decision took effect.
func (h *History) Applied(now time.Time, d model.Decision) {
	if h.changes == nil {
		h.changes = map[model.Knob]change{}
	}
	h.changes[d.Knob] = change{now, d.Rule}
}

// Describe fills in the CPU's part of a summary of the last second.
func (h *History) Describe(u *model.Usage) {
	u.CPU, u.CPUPressure = h.lastSecond().use, h.pressure
	if t := h.lastSecond(); t.periods > 0 {
		u.Throttled = float64(t.throttled) / float64(t.periods)
	}
	if !h.coarse() {
		u.CPUPeak = model.Some(slices.MaxFunc(h.ticks[:], func(a, b tick) int { return cmp.Compare(a.use, b.use) }).use)
	}
}

// Fresh reports whether the latest sample may be acted on.
func (h *History) Fresh(now time.Time) bool {
	return h.interval > 0 && now.Sub(h.last.Time) <= StaleAfter
}

// Interval is the time between the last two samples.
func (h *History) Interval() time.Duration { return h.interval }

// coarse reports whether samples are too far apart to show single periods.
func (h *History) coarse() bool { return h.interval > 5*Tick }

// ago returns the tick n before the latest. Ticks not yet seen are empty.
func (h *History) ago(n int) *tick { return &h.ticks[(h.added+second-1-n)%second] }

// lastSecond holds the mean of the rates, and the sum of the counts.
func (h *History) lastSecond() (sum tick) {
	n := model.Cores(max(min(h.added, second), 1))
	for _, t := range h.ticks {
		sum = tick{sum.use + t.use/n, sum.denied + t.denied/n, sum.periods + t.periods, sum.throttled + t.throttled}
	}
	sum.periods = max(sum.periods, sum.throttled)
	return sum
}

// since returns the time since knob k last changed, if one of the rules did it. With no rules, any will do.
func (h *History) since(now time.Time, k model.Knob, rules ...model.Rule) time.Duration {
	last, changed := h.changes[k]
	if !changed || len(rules) > 0 && !slices.Contains(rules, last.rule) {
		return math.MaxInt64
	}
	return now.Sub(last.at)
}

// windowMax is the maximum over a sliding window. It is kept in buckets, so the window is up to a quarter longer than its span.
type windowMax struct {
	start   time.Time
	span    time.Duration
	buckets [5]model.Cores
	latest  int
}

func newWindowMax(start time.Time, span time.Duration) windowMax {
	return windowMax{start: start, span: span}
}

func (w *windowMax) add(at time.Time, v model.Cores) {
	for w.latest < int(at.Sub(w.start)/(w.span/4)) {
		w.latest++
		w.buckets[w.latest%len(w.buckets)] = 0
	}
	bucket := &w.buckets[w.latest%len(w.buckets)]
	*bucket = max(*bucket, v)
}

// get returns the maximum, and whether a whole span has been seen.
func (w *windowMax) get() (peak model.Cores, whole bool) {
	return slices.Max(w.buckets[:]), w.latest >= 4
}
