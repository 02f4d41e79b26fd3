package disk

import (
	"time"

	"trimtab/model"
)

// staleAfter is how long a reading may be acted on. Readings come once a second.
const staleAfter = 3 * time.Second

// Host turns the counters of a host's devices into rates.
type Host struct {
	at   time.Time
	last map[model.Device]model.DeviceSample
	// latency is the mean time that an operation took on each device in the last interval.
	latency map[model.Device]time.Duration
	busiest model.Device
}

// Observe takes in a reading of every device.
func (h *Host) Observe(now time.Time, devices map[model.Device]model.DeviceSample) {
	h.latency, h.busiest = map[model.Device]time.Duration{}, ""
	most := now.Sub(h.at) / 20
	for device, s := range devices {
		if before, seen := h.last[device]; seen && s.Operations > before.Operations {
			h.latency[device] = max(s.Waited-before.Waited, 0) / time.Duration(s.Operations-before.Operations)
			if busy := s.Busy - before.Busy; busy > most || busy == most && device < h.busiest {
				h.busiest, most = device, busy
			}
		}
	}
	h.at, h.last = now, devices
}

// Busy reports whether some device was in use for over 5% of the last interval.
func (h *Host) Busy() bool { return h.busiest != "" }

// Meter turns one container's counters into rates.
type Meter struct {
	last model.DiskSample
	use  model.DiskUse
}

// Observe takes in a sample, after the host has taken in its own.
func (m *Meter) Observe(host *Host, s model.DiskSample) {
	before, elapsed := m.last, s.Time.Sub(m.last.Time)
	m.last, m.use = s, model.DiskUse{}
	if elapsed <= 0 || elapsed > staleAfter {
		return
	}
	rate := func(from, to model.IO) model.IO {
		return to.Combine(from, func(to, from int64) int64 { return int64(float64(max(to-from, 0)) / elapsed.Seconds()) })
	}
	rates, counted := map[model.Device]model.IO{}, model.IO{}
	for device, total := range s.Devices {
		if r := rate(before.Devices[device], total); r != (model.IO{}) {
			rates[device], counted = r, counted.Plus(r)
		}
	}
	// Processes' counters name no device, so what the cgroup missed is put down to the busiest.
	// A small difference comes only from reading the two at different moments.
	if from, known := before.Processes.Get(); known && host.Busy() {
		if all := rate(from, s.Processes.Or(from)); all.Bytes() > 2*counted.Bytes() {
			missed := all.Combine(counted, func(all, counted int64) int64 { return max(all-counted, 0) })
			rates[host.busiest] = rates[host.busiest].Plus(missed)
		}
	}
	waited := (s.Stall.Or(0) - before.Stall.Or(0)).Seconds() / elapsed.Seconds()
	if !s.Stall.Known() || !before.Stall.Known() {
		waited = host.estimateWait(rates)
	}
	m.use = model.DiskUse{Wait: model.Some(min(max(waited, 0), 1)), Devices: rates}
}

// estimateWait stands in for pressure, which plain cgroup v1 lacks: each operation is taken to last as long as its device's mean.
func (h *Host) estimateWait(rates map[model.Device]model.IO) (share float64) {
	const largeOperation = 128 * model.KiB
	for device, r := range rates {
		operations := float64(r.Reads + r.Writes)
		if operations == 0 { // buffered writes, which nothing waits for, may be among the bytes
			operations = float64(r.ReadBytes) / float64(largeOperation)
		}
		share += operations * h.latency[device].Seconds()
	}
	return share
}

// Quiet reports whether the latest reading showed neither traffic nor a wait.
func (m *Meter) Quiet() bool { return len(m.use.Devices) == 0 && m.use.Wait.Or(1) == 0 }

// Skip takes the place of a sample of a quiet container that has not run since, and so cannot have begun any I/O.
func (m *Meter) Skip(now time.Time) {
	m.last.Time, m.last.Processes = now, model.Optional[model.IO]{}
}

// Use returns the latest rates, or the zero value if they are stale.
func (m *Meter) Use(now time.Time) model.DiskUse {
	if now.Sub(m.last.Time) > staleAfter {
		return model.DiskUse{}
	}
	return m.use
}
