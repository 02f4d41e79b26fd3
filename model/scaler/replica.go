package scaler

import (
	"cmp"

	"trimtab/model"
)

// pastCeiling is the share of a bandwidth ceiling that shows it is not in force.
const pastCeiling = 1.25

// replica sums up one container's samples in a frame.
type replica struct {
	latest *model.ContainerReport
	host   *hostTally

	cpu, quota, throttled, cpuPressure mean
	memoryPressure, refaults           mean
	sent, received                     mean
	diskWait                           mean
	// diskTotals sums the rates of all its samples.
	diskTotals map[model.Device]model.IO
	// peaks holds the highest of each, and no limit or mean.
	peaks kernel
}

type mean struct{ sum, count float64 }

func (m *mean) add(x float64) { m.sum, m.count = m.sum+x, m.count+1 }

func addKnown[T float64 | model.Bytes](m *mean, x model.Optional[T]) {
	if v, known := x.Get(); known {
		m.add(float64(v))
	}
}

func (m mean) value() model.Optional[float64] {
	if m.count == 0 {
		return model.Optional[float64]{}
	}
	return model.Some(m.sum / m.count)
}

func (r *replica) add(c *model.ContainerReport, u model.Usage) {
	r.latest = c
	r.cpu.add(float64(u.CPU))
	r.throttled.add(u.Throttled)
	if quota, limited := c.Limits.CPU.Get(); limited {
		r.quota.add(float64(quota))
	}
	addKnown(&r.cpuPressure, u.CPUPressure)
	addKnown(&r.memoryPressure, u.MemoryPressure)
	addKnown(&r.refaults, u.RefaultRate)
	if traffic, counted := u.TrafficRate.Get(); counted {
		r.sent.add(float64(traffic.Sent))
		r.received.add(float64(traffic.Received))
	}
	addKnown(&r.diskWait, cmp.Or(c.Disk.Wait, u.IOPressure))
	for device, rate := range c.Disk.Devices {
		if r.diskTotals == nil {
			r.diskTotals = map[model.Device]model.IO{}
		}
		r.diskTotals[device] = r.diskTotals[device].Plus(rate)
	}
	p := &r.peaks
	p.atDiskLimit = p.atDiskLimit || c.Disk.AtLimit(c.Limits.Disk)
	p.busiest, p.killed = max(p.busiest, u.CPU), p.killed || u.JustKilled
	p.mostThrottled = max(p.mostThrottled, u.Throttled)
	p.memory, p.unreclaimable, p.charged = max(p.memory, u.Memory), max(p.unreclaimable, u.Unreclaimable), max(p.charged, u.Charged)
}

func (r *replica) kernel() kernel {
	k, c := r.peaks, r.latest
	k.cpu, k.throttled = model.Cores(r.cpu.value().Or(0)), r.throttled.value().Or(0)
	if quota, limited := r.quota.value().Get(); limited {
		k.quota = model.LimitOf(model.Cores(quota))
	}
	k.memoryLimit = c.Limits.Memory
	k.cpuPressure, k.memoryPressure, k.refaults = r.cpuPressure.value(), r.memoryPressure.value(), r.refaults.value()
	k.diskWait, k.diskLimits = r.diskWait.value(), c.Limits.Disk
	for _, rate := range r.diskRates() {
		k.diskTraffic += rate.Bytes()
	}
	k.noteLink(model.KnobEgress, r.sent, c.Limits.Egress, c.Labels.Egress)
	k.noteLink(model.KnobIngress, r.received, c.Limits.Ingress, c.Labels.Ingress)
	return k
}

// diskRates returns the mean rate on each device.
func (r *replica) diskRates() map[model.Device]model.IO {
	rates := map[model.Device]model.IO{}
	for device, total := range r.diskTotals {
		rates[device] = total.Combine(model.IO{}, func(sum, _ int64) int64 { return sum / int64(r.cpu.count) })
	}
	return rates
}

// noteLink keeps the fuller direction. In a dry run only a label tells of a ceiling.
func (k *kernel) noteLink(direction model.Knob, bytes mean, limit, label model.Limit[model.Bitrate]) {
	rate, counted := bytes.value().Get()
	if ceiling := limit.Or(label.Or(0)); counted && ceiling > 0 {
		if share := 8 * rate / float64(ceiling); share < pastCeiling && share >= k.bandwidth.Or(0) {
			k.bandwidth, k.direction, k.ceiling = model.Some(share), direction, ceiling
		}
	}
}
