package memory

import (
	"time"

	"trimtab/model"
)

// detailHistory is what is learned from a container's costly samples.
type detailHistory struct {
	// last is the latest sample that had a Detail.
	last model.Sample
	// held is its unreclaimable memory.
	held model.Bytes
	// growth is how fast held is rising, per second.
	growth model.Bytes

	// Pressure and rates are taken over a second or more, from the sample in anchor.
	anchor                     model.Sample
	memoryPressure, ioPressure model.Optional[float64]
	refaultRate                model.Optional[model.Bytes]
	trafficRate                model.Optional[model.Traffic]

	lastOOMKill time.Time
	trend       trend
	excursions  excursions
	// These keep a brief peak until a report has carried it.
	workingSet, unreclaimable spike
}

// spikeLasts outlasts a few lost reports.
const spikeLasts = 5 * time.Second

// spike is the highest of the latest readings.
type spike struct {
	height model.Bytes
	at     time.Time
}

func (s *spike) add(at time.Time, reading model.Bytes) {
	if reading >= s.height || at.Sub(s.at) >= spikeLasts {
		*s = spike{reading, at}
	}
}

// above returns the spike if it is recent and above a reading, or else zero.
func (s *spike) above(now time.Time, reading model.Bytes) model.Bytes {
	if s.height > reading && now.Sub(s.at) < spikeLasts {
		return s.height
	}
	return 0
}

// excursions records the last two times that memory rose past the original limit, and the recent peak.
type excursions struct {
	over             bool
	latest, previous time.Time
	peak             model.Bytes
}

func (e *excursions) add(at time.Time, held model.Bytes, original model.Limit[model.Bytes]) {
	over := original.Below(model.LimitOf(held))
	if over && !e.over {
		if at.Sub(e.latest) >= calmFor {
			e.peak = 0
		}
		e.previous, e.latest = e.latest, at
	}
	e.over, e.peak = over, max(e.peak, held)
}

// add takes in s, which has a Detail. prev is the sample just before it.
func (h *detailHistory) add(prev, s model.Sample) {
	d, _ := s.Detail.Get()
	h.growth = 0
	if before, ok := h.last.Detail.Get(); ok {
		// If the growth began in this tick, averaging it since the previous Detail would understate it. So take the faster of the
		// two rates.
		grown := d.Unreclaimable - before.Unreclaimable
		h.growth = max(0,
			perSecond(grown, s.Time.Sub(h.last.Time)),
			perSecond(min(grown, s.Memory-prev.Memory), s.Time.Sub(prev.Time)))
		if d.OOMKills.Or(0) > before.OOMKills.Or(0) {
			h.lastOOMKill = s.Time
		}
	}
	h.last, h.held = s, d.Unreclaimable
	h.workingSet.add(s.Time, d.WorkingSet)
	h.unreclaimable.add(s.Time, d.Unreclaimable)
	h.trend.add(s.Time, d.Unreclaimable, s.CPUTime)

	elapsed := s.Time.Sub(h.anchor.Time)
	if elapsed < time.Second-Tick {
		return
	}
	before, _ := h.anchor.Detail.Get()
	h.memoryPressure = pressure(before.MemoryStall, d.MemoryStall, elapsed)
	h.ioPressure = pressure(before.IOStall, d.IOStall, elapsed)
	h.refaultRate, h.trafficRate = model.Optional[model.Bytes]{}, model.Optional[model.Traffic]{}
	rate := func(from, to model.Bytes) model.Bytes { return perSecond(max(to-from, 0), elapsed) }
	if from, known := before.Refaults.Get(); known {
		h.refaultRate = model.Some(rate(from, d.Refaults.Or(from)))
	}
	if from, known := before.Traffic.Get(); known {
		to := d.Traffic.Or(from)
		h.trafficRate = model.Some(model.Traffic{Received: rate(from.Received, to.Received), Sent: rate(from.Sent, to.Sent)})
	}
	h.anchor = s
}

func perSecond(b model.Bytes, d time.Duration) model.Bytes {
	return b.Times(1 / max(d, Tick/2).Seconds())
}

func pressure(before, after model.Optional[time.Duration], elapsed time.Duration) model.Optional[float64] {
	if !before.Known() || !after.Known() {
		return model.Optional[float64]{}
	}
	return model.Some(min(max(float64(after.Or(0)-before.Or(0))/float64(elapsed), 0), 1))
}
