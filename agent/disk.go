package agent

import (
	"errors"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/model/disk"
	"trimtab/model/slo"
)

// diskCaps holds the host's disk readings and its disk controller.
type diskCaps struct {
	host       disk.Host
	controller disk.Controller
	// round is the time of the latest packet timings that were passed to the controller.
	round time.Time
}

// diskState holds one container's disk readings.
type diskState struct {
	meter disk.Meter
	// cpuTime is the container's CPU time at its latest disk sample. A container that has not run since can be skipped.
	cpuTime time.Duration
	// pairedAt is when its packets last showed a request.
	pairedAt time.Time
}

// capDisks is one turn of the disk loop, which runs once a second: observe, decide, apply.
func (a *Agent) capDisks(now time.Time) {
	if a.mode == model.ModeWatch {
		return
	}
	devices, err := a.cgroups.Disks()
	if err != nil {
		a.metrics.sampleErrors.Inc()
	}
	a.caps.host.Observe(now, devices)

	requests := map[*tracked][]model.Timings{}
	if round := a.packets.latest.Time; !round.Equal(a.caps.round) {
		a.caps.round = round
		for t, packets := range a.timed {
			for _, port := range packets.Ports {
				if len(port.Succeeded)+len(port.Failed) > 0 {
					t.disk.pairedAt = now
				}
				requests[t] = append(requests[t], port.Timings)
			}
		}
	}

	containers := make([]disk.Container, 0, len(a.running))
	for _, t := range a.running {
		if t.group != nil {
			usage := t.Usage(now)
			a.sampleDisk(now, t, usage)
			containers = append(containers, a.diskContainer(now, t, usage.Or(model.Usage{}), requests[t]))
		}
	}
	for _, d := range a.caps.controller.Decide(now, containers) {
		a.apply(a.find(d.Container), d)
	}
}

// sampleDisk reads a container's disk counters, and its limits if they may matter. A failed reading is simply missing.
func (a *Agent) sampleDisk(now time.Time, t *tracked, usage model.Optional[model.Usage]) {
	u, known := usage.Get()
	if known && u.CPUTime == t.disk.cpuTime && t.disk.meter.Quiet() && !t.diskCapped() {
		t.disk.meter.Skip(now)
		return
	}
	s, err := t.group.Disk(a.caps.host.Busy() || t.Labels.Class == model.Batch)
	if err != nil {
		if !errors.Is(err, cgroupctl.ErrGone) {
			a.metrics.sampleErrors.Inc()
		}
		return
	}
	t.disk.cpuTime = u.CPUTime
	t.disk.meter.Observe(&a.caps.host, s)

	// Other programs set I/O limits too, so the limits are read again. If Trimtab's cap has gone, the controller sets it again.
	if use := t.disk.meter.Use(now); t.diskCapped() || use.Wait.Or(0) > 0.1 || t.Labels.Class == model.Batch {
		if found, err := t.group.Read(model.KnobDisk); err == nil && found.Disk != t.Current.Disk {
			t.Original.Disk, t.Current.Disk = disk.Rebase(t.Original.Disk, t.Current.Disk, found.Disk), found.Disk
		}
	}
}

func (t *tracked) diskCapped() bool { return t.Current.Disk != t.Original.Disk }

// diskContainer returns a container as the disk controller takes it, with the best measure of its latency that there is.
func (a *Agent) diskContainer(now time.Time, t *tracked, usage model.Usage, requests []model.Timings) disk.Container {
	c := disk.Container{
		ID: t.Info.ID, Service: t.Info.Service, Original: t.Original, Current: t.Current,
		Use: t.disk.meter.Use(now), CPUWait: usage.CPUPressure.Or(0),
		Batch: t.Active && t.Labels.Class == model.Batch && a.host.Facts.Has(model.ControlDisk),
	}
	switch {
	case t.Labels.Class == model.Batch, t.pause.Known():
	case t.Active && t.Labels.SLO.Known() && t.usesPackets() && now.Sub(t.disk.pairedAt) < slo.Window:
		c.SLO, c.Requests = t.Labels.SLO, requests
	case t.Active && t.Policy.Latency.Known():
		c.Reported = t.Policy.Latency
	default:
		// A database seldom has an SLO of its own. It takes that of a caller which spends 30% or more of its time waiting on it.
		for _, w := range t.Policy.Waiters {
			if w.Share >= 0.3 && w.Class != model.Batch && !c.Reported.Known() {
				c.Reported, c.Service = model.Some(w.Latency), w.Service+", through "+t.Info.Service+","
			}
		}
	}
	return c
}
