package trend

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"trimtab/model"
)

// The places of the values in a summary. Their order is part of the stored format.
const (
	cpuUsed = iota
	cpuLimit
	cpuDeclared
	memoryUsed
	memoryLimit
	memoryDeclared
	observed
	target
	rate
	errorRate
	replicas
	// failures counts failed requests a second. It gives the error rate of a step, in which a busy moment weighs more.
	failures
	values
)

func (r *Reading) fields() [failures]*model.Optional[float64] {
	return [...]*model.Optional[float64]{
		cpuUsed: &r.CPU.Used, cpuLimit: &r.CPU.Limit, cpuDeclared: &r.CPU.Declared,
		memoryUsed: &r.Memory.Used, memoryLimit: &r.Memory.Limit, memoryDeclared: &r.Memory.Declared,
		observed: &r.ObservedMS, target: &r.TargetMS, rate: &r.Rate, errorRate: &r.ErrorRate, replicas: &r.Replicas,
	}
}

// stat sums up the samples in which one value was known.
type stat struct {
	count      uint32
	mean, peak float32
}

// statOf treats a number that is negative, or that JSON cannot carry, as unknown.
func statOf(value model.Optional[float64]) stat {
	if x, known := value.Get(); known && x >= 0 && x <= math.MaxFloat32 {
		return stat{1, float32(x), float32(x)}
	}
	return stat{}
}

func (s *stat) merge(other stat) {
	if other.count > 0 {
		s.count += other.count
		s.mean += (other.mean - s.mean) * (float32(other.count) / float32(s.count))
		s.peak = max(s.peak, other.peak)
	}
}

func (s stat) total() float64 { return float64(s.mean) * float64(s.count) }

// summary is one service in the step that begins at start. Summaries merge in any order, so a step may be stored in parts.
type summary struct {
	start int64
	stats [values]stat
	tally tally
}

func summarize(unix int64, sample *Sample) summary {
	s := summary{start: unix, tally: sample.Verdict.tally()}
	for i, field := range sample.fields() {
		s.stats[i] = statOf(*field)
	}
	if s.stats[rate].count > 0 && s.stats[errorRate].count > 0 {
		s.stats[failures] = statOf(model.Some(sample.Rate.Or(0) * sample.ErrorRate.Or(0)))
	}
	return s
}

func (s *summary) point() Point {
	p := Point{Time: time.Unix(s.start, 0).UTC(), MissedSeconds: s.tally.attainment().MissedSeconds}
	means, peaks := p.fields(), p.Peak.fields()
	for i := range means {
		if s.stats[i].count > 0 {
			*means[i], *peaks[i] = widen(s.stats[i].mean), widen(s.stats[i].peak)
		}
	}
	if requests := s.stats[rate].total(); requests > 0 && s.stats[failures].count > 0 {
		p.ErrorRate = widen(float32(s.stats[failures].total() / requests))
	}
	return p
}

// widen turns the float32 nearest to 0.1 into 0.1, and not 0.10000000149011612. Whole numbers, such as bytes, stay as they are.
func widen(x float32) model.Optional[float64] {
	wide := float64(x)
	if wide != math.Trunc(wide) {
		wide, _ = strconv.ParseFloat(strconv.FormatFloat(wide, 'g', -1, 32), 64) // it parses what it has formatted
	}
	return model.Some(wide)
}

// series holds one service's summaries, the oldest first. A step with no sample has none.
type series []summary

// merge adds a summary to the step that it lies in. That is the last one or a new one, unless the clock has been set back.
func (s series) merge(more *summary, step int64) series {
	start := more.start - more.start%step
	i, found := len(s)-1, true
	if i < 0 || s[i].start != start {
		i, found = slices.BinarySearchFunc(s, start, func(have summary, start int64) int { return cmp.Compare(have.start, start) })
	}
	if !found {
		s = slices.Insert(s, i, *more)
		s[i].start = start
		return s
	}
	for value := range more.stats {
		s[i].stats[value].merge(more.stats[value])
	}
	s[i].tally = s[i].tally.plus(more.tally)
	return s
}

func (s series) tally() (sum tally) {
	for i := range s {
		sum = sum.plus(s[i].tally)
	}
	return sum
}

// work measures how busy a service was. It adds up CPU time, and counts each request as a further millisecond.
func (s series) work() (sum float64) {
	for i := range s {
		sum += s[i].stats[cpuUsed].total() + s[i].stats[rate].total()/1000
	}
	return sum
}
