package learn

import (
	"maps"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/slo"
)

const (
	// loggedSeconds is long enough for a span's delivery and its trace's wait for more spans.
	loggedSeconds = 64
	// heavyThrottling is the share of throttled periods that makes a second throttled.
	// A second with fewer, but not none, counts as neither.
	heavyThrottling = 0.2
)

// conditionLog remembers what the services that send spans used and when they were
// throttled, by the coordinator's clock, and how that clock relates to their spans'. A
// stage's time can then be set against the resources that its service had at that moment.
type conditionLog map[string]*serviceLog

type serviceLog struct {
	seconds [loggedSeconds]loggedSecond
	clock   slo.Clock
	// traffic holds each container's latest total, by its id.
	traffic map[string]trafficTotal
}

type trafficTotal struct {
	bytes model.Bytes
	at    time.Time
}

// loggedSecond is both calm and throttled if its replicas, or its CPU periods, disagree.
type loggedSecond struct {
	unix            int64
	calm, throttled bool
	// A span does not tell which replica served it, so these are means over all replicas.
	cpu, memory, network, hostLoad mean
}

type mean struct{ sum, count float32 }

func (m *mean) add(x float64) { m.sum, m.count = m.sum+float32(x), m.count+1 }

func meanOf[T ~float64 | ~int64](m mean) model.Optional[T] {
	if m.count == 0 {
		return model.Optional[T]{}
	}
	return model.Some(T(m.sum / m.count))
}

func (t conditionLog) noteSpan(now time.Time, service string, span *model.Span) {
	if span.Start.IsZero() {
		return
	}
	if t[service] == nil {
		t[service] = &serviceLog{traffic: map[string]trafficTotal{}}
	}
	t[service].clock.Note(now, span)
}

// expire drops the containers and services that have gone silent.
func (t conditionLog) expire(now time.Time) {
	maps.DeleteFunc(t, func(_ string, l *serviceLog) bool {
		maps.DeleteFunc(l.traffic, func(_ string, total trafficTotal) bool { return now.Sub(total.at) >= state.GoneAfter })
		return l.clock.Expired(now)
	})
}

func (t conditionLog) noteReport(now time.Time, report *model.Report) {
	// Usage is of the second that has just ended.
	unix, load := now.Add(-time.Second/2).Unix(), hostLoad(report)
	for i := range report.Containers {
		c := &report.Containers[i]
		l := t[c.Service]
		usage, sampled := c.Usage.Get()
		if l == nil || !sampled {
			continue
		}
		s := &l.seconds[uint64(unix)%loggedSeconds]
		if s.unix != unix {
			*s = loggedSecond{unix: unix}
		}
		s.calm, s.throttled = s.calm || usage.Throttled < heavyThrottling, s.throttled || usage.Throttled > 0
		s.cpu.add(float64(usage.CPU))
		s.memory.add(float64(usage.Memory))
		if load, known := load.Get(); known {
			s.hostLoad.add(load)
		}
		if traffic, counted := usage.Traffic.Get(); counted {
			total := trafficTotal{traffic.Received + traffic.Sent, now}
			// A total falls when its container restarts.
			if last, seen := l.traffic[c.ID]; seen && total.bytes >= last.bytes && now.After(last.at) {
				s.network.add(float64(total.bytes-last.bytes) / now.Sub(last.at).Seconds())
			}
			l.traffic[c.ID] = total
		}
	}
}

// hostLoad is the share of a host's CPUs that its containers use.
func hostLoad(report *model.Report) model.Optional[float64] {
	cpus := len(report.Host.CPUs.CPUs())
	if cpus == 0 {
		return model.Optional[float64]{}
	}
	var used model.Cores
	for i := range report.Containers {
		used += report.Containers[i].Usage.Or(model.Usage{}).CPU
	}
	return model.Some(min(float64(used)/float64(cpus), 1))
}

func (l *serviceLog) at(t time.Time) (c profile.Conditions) {
	s := &l.seconds[uint64(t.Unix())%loggedSeconds]
	cpu, sampled := meanOf[model.Cores](s.cpu).Get()
	if s.unix != t.Unix() || !sampled {
		return c
	}
	c.Resources = model.Some(profile.Resources{
		CPU: cpu, Memory: meanOf[model.Bytes](s.memory).Or(0),
		Network: meanOf[model.Bytes](s.network), HostLoad: meanOf[float64](s.hostLoad),
	})
	if s.calm != s.throttled {
		c.Throttled = model.Some(s.throttled)
	}
	return c
}

// during returns a service's conditions at a time by its spans' clock.
func (t conditionLog) during(service string, at time.Time) profile.Conditions {
	l := t[service]
	if l == nil {
		return profile.Conditions{}
	}
	lag := l.clock.Quickest()
	corrected := l.at(at.Add(lag))
	// A slow clock cannot be told from slow batches, so both readings must agree.
	if lag >= 0 && lag <= slo.LongestBatch && l.at(at).Throttled != corrected.Throttled {
		corrected.Throttled = model.Optional[bool]{}
	}
	return corrected
}
