package diagnose

import (
	"cmp"

	"trimtab/model"
	"trimtab/model/internal/stats"
)

// pastCeiling is the share of a bandwidth ceiling above which traffic shows that the ceiling is not enforced.
const pastCeiling = 1.25

// Host sums up one host in one window.
type Host struct {
	CPUs model.CPUSet
	// Ceiling is the quota of a parent cgroup that all its containers are under.
	Ceiling model.Limit[model.Cores]
	DryRun  bool
	// SpareCPU is the mean of the reports' Room.CPU, and SpareMemory the latest Room.Memory.
	SpareCPU    stats.Mean
	SpareMemory model.Bytes
	replicas    []*Replica
}

// Replica sums up one container's samples in one window.
type Replica struct {
	Latest *model.ContainerReport
	Host   *Host

	cpu, quota, throttled, cpuPressure stats.Mean
	memoryPressure, refaults           stats.Mean
	sent, received                     stats.Mean
	diskWait                           stats.Mean
	// diskTotals sums the rates of all its samples.
	diskTotals map[model.Device]model.IO
	// peaks holds the fields of Resources that are maximums.
	peaks Resources
}

func addKnown[T float64 | model.Bytes](m *stats.Mean, x model.Optional[T]) {
	if v, known := x.Get(); known {
		m.Add(float64(v))
	}
}

func (r *Replica) add(c *model.ContainerReport, u model.Usage) {
	r.Latest = c
	r.cpu.Add(float64(u.CPU))
	r.throttled.Add(u.Throttled)
	if quota, limited := c.Limits.CPU.Get(); limited {
		r.quota.Add(float64(quota))
	}
	addKnown(&r.cpuPressure, u.CPUPressure)
	addKnown(&r.memoryPressure, u.MemoryPressure)
	addKnown(&r.refaults, u.RefaultRate)
	if traffic, counted := u.TrafficRate.Get(); counted {
		r.sent.Add(float64(traffic.Sent))
		r.received.Add(float64(traffic.Received))
	}
	addKnown(&r.diskWait, cmp.Or(c.Disk.Wait, u.IOPressure))
	for device, rate := range c.Disk.Devices {
		if r.diskTotals == nil {
			r.diskTotals = map[model.Device]model.IO{}
		}
		r.diskTotals[device] = r.diskTotals[device].Plus(rate)
	}
	k := &r.peaks
	k.atDiskLimit = k.atDiskLimit || c.Disk.AtLimit(c.Limits.Disk)
	k.PeakCPU, k.killed = max(k.PeakCPU, u.CPU), k.killed || u.JustKilled
	k.mostThrottled = max(k.mostThrottled, u.Throttled)
	k.Memory, k.unreclaimable, k.Charged = max(k.Memory, u.Memory), max(k.unreclaimable, u.Unreclaimable), max(k.Charged, u.Charged)
}

// Used returns its mean use of CPU.
func (r *Replica) Used() model.Cores { return model.Cores(r.cpu.Value().Or(0)) }

func (r *Replica) resources() Resources {
	k, c := r.peaks, r.Latest
	k.CPU, k.Throttled = r.Used(), r.throttled.Value().Or(0)
	if quota, limited := r.quota.Value().Get(); limited {
		k.Quota = model.LimitOf(model.Cores(quota))
	}
	k.MemoryLimit = c.Limits.Memory
	k.CPUPressure, k.MemoryPressure, k.Refaults = r.cpuPressure.Value(), r.memoryPressure.Value(), r.refaults.Value()
	k.diskWait, k.diskLimits = r.diskWait.Value(), c.Limits.Disk
	for _, rate := range r.diskRates() {
		k.diskTraffic += rate.Bytes()
	}
	k.noteLink(model.KnobEgress, r.sent, c.Limits.Egress, c.Labels.Egress)
	k.noteLink(model.KnobIngress, r.received, c.Limits.Ingress, c.Labels.Ingress)
	return k
}

// diskRates returns the mean rate on each device.
func (r *Replica) diskRates() map[model.Device]model.IO {
	rates := map[model.Device]model.IO{}
	for device, total := range r.diskTotals {
		rates[device] = total.Combine(model.IO{}, func(sum, _ int64) int64 { return sum / int64(r.cpu.Count()) })
	}
	return rates
}

// noteLink records one direction's use of its bandwidth ceiling, if it is the fuller one. In a dry run the ceiling is the label's.
func (k *Resources) noteLink(direction model.Knob, bytes stats.Mean, limit, label model.Limit[model.Bitrate]) {
	rate, counted := bytes.Value().Get()
	if ceiling := limit.Or(label.Or(0)); counted && ceiling > 0 {
		if share := 8 * rate / float64(ceiling); share < pastCeiling && share >= k.Bandwidth.Or(0) {
			k.Bandwidth, k.direction, k.ceiling = model.Some(share), direction, ceiling
		}
	}
}
