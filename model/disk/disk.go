// Package disk caps the I/O of batch containers while a service misses its SLO because it waits for their disk.
//
// Each device has one cap, found by feedback once a second: a miss cuts it, and slack raises it, halving the
// distance to the lowest cap that missed. A cap is used because it works under every I/O scheduler, where
// weights need BFQ or iocost. Its cost is that batch work cannot use the gaps that the service leaves.
package disk

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// Container is what the controller needs to know of one container in one second.
type Container struct {
	ID, Service string
	// Original is what was in force before Trimtab, and Current what is now.
	Original, Current model.Limits
	// Use is zero if there is no fresh reading.
	Use model.DiskUse
	// Batch is set if it may be capped. The cap of any other container is removed.
	Batch bool

	// SLO is set if the container is to be protected, and Requests holds those of the last second.
	SLO      model.Optional[model.SLO]
	Requests []model.Timings
	// Reported is the coordinator's figure over its longer window. It stands in for SLO and Requests
	// where packets give no latency, so that a cap then moves only once a window.
	Reported model.Optional[model.Latency]
	// CPUWait is the share of the time for which it waited for a CPU.
	CPUWait float64
}

// Controller holds one host's caps. Its zero value has none.
type Controller struct {
	devices map[model.Device]*deviceCap
}

// Decide takes in one second of every container on the host, and returns the changes to their limits.
func (c *Controller) Decide(now time.Time, containers []Container) []model.Decision {
	c.discover(now, containers)
	for device, d := range c.devices {
		if d.step(now, containers); d.forgotten(now) {
			delete(c.devices, device)
		}
	}
	var decisions []model.Decision
	for i := range containers {
		if d, changed := c.limit(&containers[i]); changed {
			decisions = append(decisions, d)
		}
	}
	return decisions
}

// discover starts to follow each device that batch work uses, and adopts the caps that an earlier agent left.
func (c *Controller) discover(now time.Time, containers []Container) {
	if c.devices == nil {
		c.devices = map[model.Device]*deviceCap{}
	}
	for _, job := range containers {
		if !job.Batch {
			continue
		}
		original := job.Original.Disk.ByDevice()
		for device, limit := range job.Current.Disk.ByDevice() {
			if c.devices[device] == nil && limit != original[device] {
				c.devices[device] = newDeviceCap(now, device)
				c.devices[device].adopt(now, max(limit.ReadBytes, limit.WriteBytes))
			}
		}
		for device := range job.Use.Devices {
			if c.devices[device] == nil {
				c.devices[device] = newDeviceCap(now, device)
			}
		}
	}
}

// limit returns the decision that gives a container its devices' caps, within its own limits.
func (c *Controller) limit(job *Container) (d model.Decision, changed bool) {
	if !job.Batch && job.Current.Disk == job.Original.Disk {
		return d, false
	}
	d = model.Decision{
		Container: job.ID, Knob: model.KnobDisk, From: job.Current, To: job.Current,
		Rule: model.RuleRestore, Cause: model.CauseNone, Reason: "it is paused, or no longer a managed batch container",
	}
	want, have := job.Original.Disk.ByDevice(), job.Current.Disk.ByDevice()
	for _, device := range slices.Sorted(maps.Keys(c.devices)) {
		if !job.Batch {
			break
		}
		dc := c.devices[device]
		if dc.capped() && (have[device] != want[device] || dc.matters(job.Use.Devices[device])) {
			want[device] = want[device].Combine(dc.limit(), tighter)
		}
		if want[device] != have[device] {
			d.Rule, d.Cause, d.Reason = dc.rule, dc.cause, dc.reason
		}
	}
	d.To.Disk = model.NewDiskLimits(want)
	return d, d.To != d.From
}

// tighter picks the lower of two limits, of which zero is none.
func tighter(a, b int64) int64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Rebase returns a container's original limits, given that the kernel was found to have other limits than the current ones.
// A value that someone else has set is the operator's. A cap that has merely gone, as after a reload, changes nothing.
func Rebase(original, current, found model.DiskLimits) model.DiskLimits {
	if current == original {
		return found
	}
	rebased, had := original.ByDevice(), current.ByDevice()
	for device, limit := range found.ByDevice() {
		set := limit.Combine(had[device], func(now, before int64) int64 {
			if now == before {
				return 0
			}
			return now
		})
		rebased[device] = set.Combine(rebased[device], func(set, original int64) int64 {
			if set == 0 {
				return original
			}
			return set
		})
	}
	return model.NewDiskLimits(rebased)
}
