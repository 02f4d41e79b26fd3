package sizing

import (
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Spans of the window, in ticks.
const (
	second = int(time.Second / Tick)
	window = 10 * second
	// longestRun bounds the runs of ticks that a tick's need is taken over.
	// Across more than this, banked burst no longer matters.
	longestRun = 2 * second
)

// cpuTick is what a container did in one tick.
type cpuTick struct {
	use model.Cores
	// need is the least quota that would have carried it through every run of
	// ticks that ends here, helped by a full bank of burst.
	need model.Cores
	// denied is the CPU that it spent throttled.
	denied             model.Cores
	periods, throttled int64
}

// cpuWindow holds the last ten seconds of ticks.
type cpuWindow struct {
	ticks [window]cpuTick
	added int

	// Over the whole window. A rise shows at once, a fall within a second.
	need, peak model.Cores
	busyTicks  int
}

func (w *cpuWindow) add(from, to model.Pulse, interval time.Duration, burstCap model.Cores) {
	t := cpuTick{
		use:    model.Cores(to.CPUTime-from.CPUTime) / model.Cores(interval),
		denied: model.Cores(max(to.ThrottledTime-from.ThrottledTime, 0)) / model.Cores(interval),
	}
	// A slow source's sample stands for several ticks, all alike.
	for range int((interval+Tick/2)/Tick) - 1 {
		w.push(t, burstCap)
	}
	t.periods, t.throttled = max(to.Periods-from.Periods, 0), max(to.ThrottledPeriods-from.ThrottledPeriods, 0)
	w.push(t, burstCap)
}

func (w *cpuWindow) push(t cpuTick, burstCap model.Cores) {
	w.ticks[w.added%window] = t
	w.added++
	if t.use > 0 {
		// The kernel's bucket lets k periods use k quotas plus the burst, and the
		// burst is the lesser of the quota and burstCap.
		var sum model.Cores
		for k := 1; k <= min(w.added, longestRun); k++ {
			sum += w.ago(k - 1).use
			t.need = max(t.need, sum/model.Cores(k+1), (sum-burstCap)/model.Cores(k))
		}
		w.ago(0).need = t.need
	}
	w.need, w.peak = max(w.need, t.need), max(w.peak, t.use)
	if w.added%second == 0 {
		w.summarize()
	}
}

func (w *cpuWindow) summarize() {
	w.need, w.peak, w.busyTicks = 0, 0, 0
	for i := range w.ticks {
		t := &w.ticks[i]
		w.need, w.peak = max(w.need, t.need), max(w.peak, t.use)
		if t.use > margin.BusyAbove {
			w.busyTicks++
		}
	}
}

// ago returns the tick n before the latest. Ticks not yet seen are empty.
func (w *cpuWindow) ago(n int) *cpuTick { return &w.ticks[(w.added+window-1-n)%window] }

func (w *cpuWindow) full() bool { return w.added >= window }

// quiet reports whether there is too little traffic to size by.
func (w *cpuWindow) quiet() bool { return w.busyTicks < window*3/4 }

func (w *cpuWindow) mean(ticks int) model.Cores {
	ticks = min(ticks, w.added)
	var sum model.Cores
	for i := range ticks {
		sum += w.ago(i).use
	}
	return sum / model.Cores(max(ticks, 1))
}

// serving reports whether over a tenth of the ticks seen had work.
func (w *cpuWindow) serving() bool { return w.busyTicks > min(w.added, window)/10 }

// spread returns the mean use of the latest ticks, and its standard deviation.
func (w *cpuWindow) spread(ticks int) (mean, deviation model.Cores) {
	mean, ticks = w.mean(ticks), max(min(ticks, w.added), 1)
	var squares model.Cores
	for i := range ticks {
		off := w.ago(i).use - mean
		squares += off * off
	}
	return mean, model.Cores(math.Sqrt(float64(squares) / float64(ticks)))
}

func (w *cpuWindow) busiest(ticks int) (use model.Cores) {
	for i := range ticks {
		use = max(use, w.ago(i).use)
	}
	return use
}

// throttling counts the last second's periods.
func (w *cpuWindow) throttling() (throttled, periods int64) {
	for i := range min(second, w.added) {
		throttled += w.ago(i).throttled
		periods += w.ago(i).periods
	}
	return throttled, max(periods, throttled)
}
