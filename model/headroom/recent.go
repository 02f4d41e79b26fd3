package headroom

import (
	"slices"
	"time"

	"trimtab/model"
)

// Window is how far back use is kept. It is the same as the window of latency, which use is set against.
const Window = 30 * time.Second

// Recent is the CPU use of one host's containers in each second of the last Window.
// Add returns a new value, so a copy is a snapshot.
type Recent struct{ seconds []second }

type second struct {
	at time.Time
	// use is by container id.
	use map[string]model.Cores
}

// Add notes the use in a report. Of several reports in one second it keeps the first, since each covers the last second.
func (r Recent) Add(now time.Time, containers []model.ContainerReport) Recent {
	const leastGap = 800 * time.Millisecond
	if n := len(r.seconds); n > 0 && now.Sub(r.seconds[n-1].at) < leastGap {
		return r
	}
	use := make(map[string]model.Cores, len(containers))
	for i := range containers {
		if usage, known := containers[i].Usage.Get(); known {
			use[containers[i].ID] = usage.CPU
		}
	}
	if len(use) == 0 {
		return r
	}
	return Recent{append(slices.Clone(r.since(now)), second{now, use})}
}

func (r Recent) since(now time.Time) []second {
	kept := r.seconds
	for len(kept) > 0 && now.Sub(kept[0].at) >= Window {
		kept = kept[1:]
	}
	return kept
}

// Used is the mean use of all containers together, batch work included.
func (r Recent) Used(now time.Time) model.Optional[model.Cores] {
	seconds := r.since(now)
	if len(seconds) == 0 {
		return model.Optional[model.Cores]{}
	}
	var sum model.Cores
	for _, s := range seconds {
		for _, use := range s.use {
			sum += use
		}
	}
	return model.Some(sum / model.Cores(len(seconds)))
}

// series is CPU use in cores, a value for each second.
type series []float64

func (s series) add(other series) {
	for i := range s {
		s[i] += other[i]
	}
}

// busiest returns the highest mean over a stretch of at least a second, and at most the whole series.
func (s series) busiest(stretch time.Duration) (most float64) {
	n, sum := min(max(int(stretch/time.Second), 1), len(s)), 0.0
	for i, use := range s {
		if sum += use; i >= n {
			sum -= s[i-n]
		}
		most = max(most, sum/float64(n))
	}
	return most
}

func (s series) mean() float64 { return s.busiest(Window * 2) }
