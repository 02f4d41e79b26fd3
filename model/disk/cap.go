package disk

import (
	"fmt"
	"maps"
	"math"
	"time"

	"trimtab/model"
)

const (
	// A batch container keeps at least floorShare of its rate before the cap. It also keeps
	// floorBytes a second, or floorOperations if its operations are so small that those come to less.
	floorShare      = 0.01
	floorBytes      = model.MiB
	floorOperations = 16

	// removeAfter is how long a cap outlasts the need for it.
	removeAfter = 15 * time.Second
	// withdrawAfter is how long a cap may stay at its floor without helping. The next
	// is tried after firstBackoff, and the wait doubles each time up to longestBackoff.
	withdrawAfter                = 5 * time.Second
	firstBackoff, longestBackoff = time.Minute, 16 * time.Minute
	// The bounds on the wait before a cap that missed is tried again.
	soonestRetry, latestRetry = 3 * time.Second, 5 * time.Minute
	// A service may be near its target whatever the job does. So a cap that has stood for
	// probeAfter is multiplied by probeStep, although the latency shows no room for that.
	probeAfter, probeStep = 5 * time.Minute, 1.25
)

// deviceCap is the feedback loop of one device. Its rates are in bytes a second, for each batch container and direction.
type deviceCap struct {
	device model.Device
	// services holds the evidence on each protected container since the cap last changed, by its id.
	services map[string]*evidence

	// rate is the cap, or zero while there is none. Rule, cause and reason are those of its latest change.
	rate      float64
	changedAt time.Time
	rule      model.Rule
	cause     model.Cause
	reason    string

	// uncapped is the rate before the cap, and lateBefore the share of requests that were late then.
	uncapped, lateBefore float64
	// operation is the mean size of one, or zero if they are not counted.
	operation float64
	// held is the latest cap at which every SLO held, or zero since a cut.
	held float64
	// ceiling is the lowest cap known to miss. From retryAt on it is multiplied by growth, since the load may have changed.
	ceiling, growth float64
	retryAt         time.Time

	// neededAt is when a service last had requests that depend on the device, and usedAt when batch work last used it.
	neededAt, usedAt time.Time
	// stuckAt is since when latency has not fallen below stuckRatio, with the cap at its floor.
	stuckAt      time.Time
	stuckRatio   float64
	backoff      time.Duration
	backoffUntil time.Time
}

func newDeviceCap(now time.Time, device model.Device) *deviceCap {
	return &deviceCap{device: device, services: map[string]*evidence{}, usedAt: now}
}

func (d *deviceCap) capped() bool { return d.rate > 0 }

// forgotten reports whether nothing is left to remember of the device.
func (d *deviceCap) forgotten(now time.Time) bool {
	return !d.capped() && now.Sub(d.usedAt) > longestBackoff
}

func (d *deviceCap) adopt(now time.Time, rate model.Bytes) {
	d.begin(now, float64(max(rate, floorBytes)), 1)
	d.set(now, d.uncapped, model.RuleCap, model.CauseNone, "an earlier agent set this cap")
}

// begin starts a search from a rate that is taken to be too high.
func (d *deviceCap) begin(now time.Time, rate, late float64) {
	d.uncapped, d.lateBefore, d.neededAt, d.held = rate, late, now, 0
	d.missedAt(now, rate, soonestRetry)
}

// step is one turn of the loop.
func (d *deviceCap) step(now time.Time, containers []Container) {
	rate := d.observeJobs(now, containers)
	v := d.judge(now, containers, rate > 0)
	switch {
	case rate > 0 && v.condition == missing && (d.capped() || v.wait >= leastWait && !now.Before(d.backoffUntil)):
		d.cut(now, rate, v)
	case !d.capped():
	case now.Sub(d.neededAt) >= removeAfter:
		d.remove(now, fmt.Sprintf("no service has needed the cap for %.0f s", removeAfter.Seconds()))
	case now.Sub(d.usedAt) >= removeAfter:
		d.remove(now, fmt.Sprintf("batch work has stayed far below the cap for %.0f s", removeAfter.Seconds()))
	case rate > 0 && v.condition == holding:
		d.held, d.backoff, d.stuckAt = d.rate, 0, now
		if now.Sub(d.changedAt) >= probeAfter {
			v.headroom = max(v.headroom, probeStep)
		}
		d.raise(now, v.headroom, fmt.Sprintf("%s is inside its SLO (%v)", v.service, v.latency))
	case rate > 0 && v.condition == slowOtherwise && now.Sub(d.changedAt) >= soonestRetry:
		d.raise(now, probeStep, fmt.Sprintf("%s is slow (%v), but not because of this disk", v.service, v.latency))
	}
}

// observeJobs returns the highest rate of a batch container, or zero if none has traffic that matters.
func (d *deviceCap) observeJobs(now time.Time, containers []Container) (highest float64) {
	for _, job := range containers {
		io := job.Use.Devices[d.device]
		if rate := float64(max(io.ReadBytes, io.WriteBytes)); job.Batch && d.matters(io) && rate > highest {
			highest, d.usedAt = rate, now
			if operations := io.Reads + io.Writes; operations > 0 && (!d.capped() || d.operation == 0) {
				d.operation = float64(io.Bytes()) / float64(operations)
			}
		}
	}
	return highest
}

// matters reports whether a batch container's traffic is enough to be worth a cap, or to be touched by the present one.
func (d *deviceCap) matters(io model.IO) bool {
	if d.capped() {
		return float64(max(io.ReadBytes, io.WriteBytes)) >= d.rate/4
	}
	return io.Load() > 2*floorBytes
}

// judge returns the verdict on the service that is worst off. Seconds in which batch work is idle say nothing of a cap.
func (d *deviceCap) judge(now time.Time, containers []Container, jobsActive bool) (worst verdict) {
	maps.DeleteFunc(d.services, func(_ string, e *evidence) bool { return now.Sub(e.usedAt) > removeAfter })
	for i := range containers {
		c := &containers[i]
		if c.Batch || !c.SLO.Known() && !c.Reported.Known() || !c.Use.Wait.Known() {
			continue
		}
		// One that waits and shows no traffic of its own, as in fsync, may wait for any device.
		if _, uses := c.Use.Devices[d.device]; uses || len(c.Use.Devices) == 0 && c.Use.Wait.Or(0) >= leastWait {
			if d.services[c.ID] == nil {
				d.services[c.ID] = &evidence{}
			}
			d.services[c.ID].usedAt = now
		}
		e := d.services[c.ID]
		if e == nil || !jobsActive && !d.capped() {
			continue
		}
		v := e.judge(now, c, d.changedAt, d.capped(), jobsActive)
		// A service that is slow for another reason still needs a cap that has halved its late requests.
		if v.active && e.usedAt.Equal(now) && (v.condition != slowOtherwise || v.late <= d.lateBefore/2) {
			d.neededAt = now
		}
		if v.condition > worst.condition || v.condition == worst.condition && v.ratio > worst.ratio {
			worst = v
		}
	}
	return worst
}

// cut lowers the cap after a miss. Latency is taken to be proportional to the batch work's rate. A cut goes
// further than that calls for, because a search that comes from above would stop at the very edge of the SLO.
func (d *deviceCap) cut(now time.Time, rate float64, v verdict) {
	if d.capped() && d.rate <= d.floor() {
		d.considerWithdrawing(now, v)
		return
	}
	to := min(max(0.6/v.ratio, 0.1), 0.6)
	switch {
	case !d.capped():
		d.begin(now, rate, v.late)
		to *= rate
	case d.held > 0:
		// The first miss at a cap may be chance, so the cut is mild. The cap is not tried
		// again until the requests that follow have made up for the late ones twice over.
		d.missedAt(now, d.rate, 2*v.cost)
		to = d.rate * min(max(0.8/v.ratio, 0.7), 0.8)
		if v.late > 0.2 {
			to = min(to, d.held)
		}
	default:
		to *= min(d.rate, rate)
	}
	d.held, d.stuckAt, d.stuckRatio = 0, now, v.ratio
	d.set(now, max(to, d.floor()), model.RuleCap, model.CauseDisk,
		fmt.Sprintf("%s misses its SLO (%v), and waits for disk %.0f%% of the time", v.service, v.latency, 100*v.wait))
}

func (d *deviceCap) missedAt(now time.Time, rate float64, retry time.Duration) {
	d.ceiling, d.growth, d.retryAt = rate, 1.2, now.Add(min(max(retry, soonestRetry), latestRetry))
}

// considerWithdrawing ends a cap that has not halved the late requests even at its floor. A backlog that is draining gets more time.
func (d *deviceCap) considerWithdrawing(now time.Time, v verdict) {
	if v.late <= d.lateBefore/2 || v.ratio < 0.8*d.stuckRatio {
		d.stuckAt, d.stuckRatio = now, v.ratio
	}
	if now.Sub(d.stuckAt) >= withdrawAfter {
		d.backoff = min(max(2*d.backoff, firstBackoff), longestBackoff)
		d.backoffUntil = now.Add(d.backoff)
		d.remove(now, fmt.Sprintf("even the lowest cap did not help %s (%v); none is tried for %.0f min", v.service, v.latency, d.backoff.Minutes()))
	}
}

// raise multiplies the cap by up to factor, and stays short of the ceiling.
func (d *deviceCap) raise(now time.Time, factor float64, reason string) {
	const leastStep = 1.05
	to := d.rate * min(factor, 2)
	if to < leastStep*d.rate {
		return
	}
	if d.ceiling < leastStep*leastStep*d.rate && !now.Before(d.retryAt) {
		d.ceiling, d.growth, d.retryAt = max(d.ceiling, d.rate)*d.growth, min(d.growth*d.growth, 4), now.Add(soonestRetry)
	}
	if to = min(to, math.Sqrt(d.rate*d.ceiling)); to >= leastStep*d.rate {
		d.set(now, to, model.RuleCap, model.CauseNone, reason)
	}
}

func (d *deviceCap) remove(now time.Time, reason string) {
	d.set(now, 0, model.RuleRestore, model.CauseNone, reason)
}

func (d *deviceCap) set(now time.Time, rate float64, rule model.Rule, cause model.Cause, reason string) {
	d.rate, d.changedAt, d.rule, d.cause, d.reason = rate, now, rule, cause, reason
	for _, e := range d.services {
		e.seconds = nil
	}
}

func (d *deviceCap) floor() float64 {
	least := float64(floorBytes)
	if d.operation > 0 {
		least = min(least, floorOperations*d.operation)
	}
	return max(floorShare*d.uncapped, least)
}

// limit is the cap as the kernel takes it. Below floorBytes it limits operations instead,
// so that a job which turns to large ones does not wait minutes for each.
func (d *deviceCap) limit() model.IO {
	bytes := max(model.Bytes(d.rate), floorBytes) / model.KiB * model.KiB
	limit := model.IO{ReadBytes: bytes, WriteBytes: bytes}
	if d.rate < float64(floorBytes) && d.operation > 0 {
		limit.Reads = max(int64(d.rate/d.operation), floorOperations)
		limit.Writes = limit.Reads
	}
	return limit
}
