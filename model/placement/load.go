package placement

import (
	"math"
	"slices"

	"trimtab/model"
)

// Load is what something demands of a host. Loads are added hour by hour and sample by sample, so services that are busy at
// different times fit together, and those that peak together do not.
type Load struct {
	// CPU is the mean for each hour of the day in UTC.
	CPU     [hours]model.Cores
	Samples Samples
	Memory  model.Bytes
}

// Samples is the demand for CPU at each moment of a Window, part by part.
type Samples [parts][partSamples]millicores

// Fill sets each sample to the result of a function, which is given the sample's number.
func (s *Samples) Fill(cpu func(sample int) model.Cores) {
	for part := range s {
		for i := range s[part] {
			s[part][i] = toMillicores(cpu(part*partSamples + i))
		}
	}
}

// Flat returns a load that is the same at all times.
func Flat(r Resources) (l Load) {
	for h := range l.CPU {
		l.CPU[h] = r.CPU
	}
	l.Samples.Fill(func(int) model.Cores { return r.CPU })
	l.Memory = r.Memory
	return l
}

// Add adds other n times, which may be negative.
func (l *Load) Add(other *Load, n int) {
	for h := range l.CPU {
		l.CPU[h] += other.CPU[h] * model.Cores(n)
	}
	for part := range l.Samples {
		sum, more := &l.Samples[part], &other.Samples[part]
		for i := range sum {
			sum[i] += more[i] * millicores(n)
		}
	}
	l.Memory += other.Memory * model.Bytes(n)
}

// cpuTimes returns a multiple of the load's CPU, without its memory.
func (l *Load) cpuTimes(factor model.Cores) (scaled Load) {
	for h, cpu := range l.CPU {
		scaled.CPU[h] = cpu * factor
	}
	scaled.Samples.Fill(func(n int) model.Cores { return l.Samples[n/partSamples][n%partSamples].cores() * factor })
	return scaled
}

// maxima are the highest CPU demands of a load: in any hour, and in each part of its samples.
type maxima struct {
	hourly  model.Cores
	sampled [parts]millicores
}

// nothing is the load of no task. It is never changed.
var nothing Load

// maximaWith returns the maxima that the load would have with one load added and another taken away. It is the planner's inner loop.
func (l *Load) maximaWith(added, removed *Load) (m maxima) {
	for h := range l.CPU {
		if cpu := l.CPU[h] + added.CPU[h] - removed.CPU[h]; cpu > m.hourly {
			m.hourly = cpu
		}
	}
	for part := range l.Samples {
		own, more, less := &l.Samples[part], &added.Samples[part], &removed.Samples[part]
		var highest millicores
		for i := range own {
			highest = max(highest, own[i]+more[i]-less[i])
		}
		m.sampled[part] = highest
	}
	return m
}

func (l *Load) maxima() maxima { return l.maximaWith(&nothing, &nothing) }

// peak is the demand in the busiest hour, or in the bursts that recur if that is more. Their height is the interquartile mean of the
// parts' maxima.
func (m maxima) peak() model.Cores {
	slices.Sort(m.sampled[:])
	var sum millicores
	for _, highest := range m.sampled[parts/4 : parts-parts/4] {
		sum += highest
	}
	return max(m.hourly, sum.cores()/(parts/2))
}

// peakIn is the peak as one part of the samples shows it.
func (m maxima) peakIn(part int) model.Cores { return max(m.hourly, m.sampled[part].cores()) }

// highest is the most that is ever demanded.
func (m maxima) highest() model.Cores { return max(m.hourly, slices.Max(m.sampled[:]).cores()) }

// need is the CPU that the load counts as when hosts are packed. The room that is left beside the busiest hour is meant for bursts,
// so where that hour may fill 80% of a host, a sample may fill all of it. A sum of loads never needs more than the sum of their needs.
func (m maxima) need() model.Cores { return max(m.hourly, full*slices.Max(m.sampled[:]).cores()) }

// floor is the lowest demand for CPU at any time.
func (l *Load) floor() model.Cores {
	lowest := slices.Min(l.CPU[:])
	for part := range l.Samples {
		lowest = min(lowest, slices.Min(l.Samples[part][:]).cores())
	}
	return lowest
}

// covary returns the covariance of two sets of samples, and their correlation. Both are zero if either is constant.
func (s *Samples) covary(other *Samples) (covariance, correlation float64) {
	var x, y, xx, yy, xy float64
	for part := range s {
		for i := range s[part] {
			a, b := float64(s[part][i]-s[0][0]), float64(other[part][i]-other[0][0])
			x, y, xx, yy, xy = x+a, y+b, xx+a*a, yy+b*b, xy+a*b
		}
	}
	if xx == 0 || yy == 0 {
		return 0, 0
	}
	xx, yy, xy = xx-x*x/samples, yy-y*y/samples, xy-x*y/samples
	return xy / samples, xy / math.Sqrt(xx*yy)
}
