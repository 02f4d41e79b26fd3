package placement

import (
	"math/rand/v2"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// sampleTime is the time over which one sample is a mean. Agents report once a second, each at its own moment, so a sample
	// covers at least one second that is the same on every node.
	sampleTime = 2 * time.Second
	// A window's samples are divided into parts, and a peak counts only if it recurs in several of them.
	parts, partSamples = 8, 32
	samples            = parts * partSamples
	// leastSamples is the shortest window: about a minute.
	leastSamples = 4 * parts
)

// strides says, for each resolution of a Series, of how many samples it keeps one. They span 9 minutes, 2 hours and a day.
var strides = [...]int64{1, 13, 169}

// millicores is CPU as a whole number, so that a load can be added and taken away again without any drift.
type millicores int32

const (
	missing millicores = -1
	// mostSample keeps the sum of a host's samples from overflowing.
	mostSample model.Cores = 10_000
)

func toMillicores(c model.Cores) millicores { return millicores(1000 * min(max(c, 0), mostSample)) }
func (m millicores) cores() model.Cores     { return model.Cores(m) / 1000 }

// Series is a time series of a service's CPU demand, at several resolutions. A coarser one leaves samples out instead of averaging
// them, so a burst of seconds keeps its height. Every service keeps the same moments, so series can be added. It is stored as JSON.
type Series struct {
	Resolutions [len(strides)]resolution `json:"resolutions"`

	// These sum up the sample that is being taken.
	moment int64
	sum    model.Cores
	count  int
}

// resolution holds the samples of consecutive slots, up to the slot Last. A slot is one stride long.
type resolution struct {
	Last    int64        `json:"last"`
	Samples []millicores `json:"samples"`
}

func momentOf(t time.Time) int64 { return t.Unix() / int64(sampleTime/time.Second) }

// keptIn returns the moment that stands for a slot. It is pseudorandom, since a fixed one would always miss some cron jobs.
func keptIn(slot, stride int64) int64 {
	return slot*stride + int64(rand.NewPCG(uint64(slot), 0).Uint64()%uint64(stride))
}

// observe takes in one reading. now is from the coordinator's clock, so the nodes' clocks need not agree.
func (s *Series) observe(now time.Time, cpu model.Cores) {
	// Reports that arrive together may be handled out of order, so the moment before does not end a sample.
	if moment := momentOf(now); moment != s.moment && moment != s.moment-1 {
		for i, stride := range strides {
			if slot := s.moment / stride; s.count > 0 && keptIn(slot, stride) == s.moment {
				s.Resolutions[i].put(slot, toMillicores(s.sum/model.Cores(s.count)))
			}
		}
		s.moment, s.sum, s.count = moment, 0, 0
	}
	s.sum, s.count = s.sum+cpu, s.count+1
}

// put makes a slot the last. If the clock was set back, the later ones are dropped.
func (r *resolution) put(slot int64, sample millicores) {
	if skipped := slot - r.Last - 1; skipped < 0 {
		r.Samples = r.Samples[:max(int64(len(r.Samples))+skipped, 0)]
	} else if len(r.Samples) > 0 {
		r.Samples = append(r.Samples, slices.Repeat([]millicores{missing}, int(min(skipped, samples)))...)
	}
	r.Samples = append(r.Samples, sample)
	r.Last, r.Samples = slot, r.Samples[max(len(r.Samples)-samples, 0):]
}

func (r *resolution) at(slot int64) millicores {
	if age := r.Last - slot; age >= 0 && age < int64(len(r.Samples)) {
		return r.Samples[int64(len(r.Samples))-1-age]
	}
	return missing
}

// Window is the moments at which the services of a cluster are compared. The zero Window has none.
type Window struct {
	// Span is the time that the moments stand for.
	Span time.Duration

	end        time.Time
	resolution int
	slots      [parts][partSamples]int64
}

// NewWindow returns the longest window in which most of the running services have been sampled.
func NewWindow(now time.Time, all []*Demand) Window {
	running := slices.DeleteFunc(slices.Clone(all), func(d *Demand) bool { return now.Sub(d.Open.Last) > longestGap })
	for i, stride := range slices.Backward(strides[:]) {
		var slots []int64
		for last, age := momentOf(now)/stride, int64(samples-1); age >= 0; age-- {
			sampled := 0
			for _, d := range running {
				if d.Series.Resolutions[i].at(last-age) != missing {
					sampled++
				}
			}
			if 2*sampled > len(running) {
				slots = append(slots, last-age)
			}
		}
		if len(slots) >= samples/2 || i == 0 && len(slots) >= leastSamples {
			return Window{time.Duration(int64(len(slots))*stride) * sampleTime, now, i, divide(slots, i == len(strides)-1)}
		}
	}
	return Window{}
}

// Observed returns how much of the time for which a service was watched counts as known. A day of hourly means does not
// show its bursts, so it counts only for as long as the window spans, as after an upgrade or an outage.
func (w *Window) Observed(watched time.Duration) time.Duration {
	if watched >= fullObservation && w.Span < fullObservation/2 {
		return w.Span
	}
	return watched
}

// divide shares slots out among the parts, and fills each part up by repeating its own. The parts follow each other in time, so that
// one long burst does not pass for many. A day's slots are interleaved instead, so that every part has some of the busy hours.
func divide(slots []int64, interleave bool) (divided [parts][partSamples]int64) {
	var shares [parts][]int64
	for i, slot := range slots {
		part := i * parts / len(slots)
		if interleave {
			part = i % parts
		}
		shares[part] = append(shares[part], slot)
	}
	for part, share := range shares {
		for i := range partSamples {
			divided[part][i] = share[i%len(share)]
		}
	}
	return divided
}

// hourOf returns the hour of the day in which a slot begins.
func (w *Window) hourOf(slot int64) int {
	return int(slot * strides[w.resolution] / int64(time.Hour/sampleTime) % hours)
}

// read returns the series at a window's moments, and the peak that recurs in it. That is unknown if most of the moments are missing.
func (s *Series) read(w *Window) (read Samples, peak model.Optional[millicores]) {
	var highest [parts]millicores
	sampled := 0
	for part := range read {
		for i, slot := range w.slots[part] {
			if read[part][i] = s.Resolutions[w.resolution].at(slot); read[part][i] != missing {
				sampled, highest[part] = sampled+1, max(highest[part], read[part][i])
			}
		}
	}
	if w.Span == 0 || 2*sampled <= samples {
		return read, peak
	}
	// Half of the parts reach this level. Of 256 independent samples, it is about the p98.
	slices.Sort(highest[:])
	return read, model.Some(highest[parts/2])
}
