package scaler

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
)

// Anyone may send a span, so little is kept of the peers that they name.
const (
	maxPeers    = 8
	maxPeerName = 100
)

// justKilled is the age up to which a kill belongs to the frame of the report that has it.
const justKilled = 2 * time.Second

// recorder sorts samples and requests into frames. All services share one grid of
// windows, so that a caller and its callee are judged over the same seconds.
type recorder struct {
	origin time.Time
	length time.Duration
	// open is by the frames' numbers, and next is the least that may be among them.
	open   map[int64]*frame
	next   int64
	clocks map[string]*latency.Clock
}

// frame is one window of the whole cluster.
type frame struct {
	start, end time.Time
	services   map[string]*tally
	hosts      map[string]*hostTally
}

// tally is one service in a frame.
type tally struct {
	replicas []*replica
	byID     map[string]*replica
	// served holds the requests that entered it, and calls those that it made.
	served latency.Served
	calls  latency.Durations
	peers  []peer
	// overdue holds each container's unanswered requests, as of its last reading in the frame.
	overdue map[string]latency.Overdue
	// killed is set if one of its processes was OOM-killed in the frame, in whichever container.
	killed bool
	// killedAt is the highest limit that agents report as having killed lately, or zero.
	killedAt model.Bytes
}

// peer weighs the calls to one name by their squares, since slow calls make the tail.
type peer struct {
	name   string
	weight float64
}

type hostTally struct {
	cpu    mean
	memory model.Bytes
	dryRun bool
	// cpus and ceiling are as in a report.
	cpus     model.CPUSet
	ceiling  model.Limit[model.Cores]
	replicas []*replica
}

func newRecorder(origin time.Time, length time.Duration) recorder {
	return recorder{origin: origin, length: length, open: map[int64]*frame{}, clocks: map[string]*latency.Clock{}}
}

// frameAt returns nil if that frame is closed.
func (r *recorder) frameAt(at time.Time) *frame {
	n := int64(at.Sub(r.origin) / r.length)
	if n >= r.next && r.open[n] == nil {
		r.open[n] = &frame{services: map[string]*tally{}, hosts: map[string]*hostTally{}}
	}
	return r.open[n]
}

func (f *frame) tally(service string) *tally {
	if f.services[service] == nil {
		f.services[service] = &tally{byID: map[string]*replica{}, overdue: map[string]latency.Overdue{}}
	}
	return f.services[service]
}

func (r *recorder) addSamples(now time.Time, report *model.Report) {
	// Usage is of the second that has just ended.
	f := r.frameAt(now.Add(-time.Second / 2))
	if f == nil {
		return
	}
	if f.hosts[report.Node] == nil {
		f.hosts[report.Node] = &hostTally{dryRun: report.Mode == model.ModeDryRun, cpus: report.Host.CPUs, ceiling: report.Ceiling}
	}
	host := f.hosts[report.Node]
	if room, known := report.Room.Get(); known {
		host.cpu.add(float64(room.CPU))
		host.memory = room.Memory
	}
	for _, kills := range report.OOMKills {
		t := f.tally(kills.Service)
		t.killed = t.killed || report.Time.Sub(kills.Last) < justKilled
		t.killedAt = max(t.killedAt, kills.Limit.Or(0))
	}
	for i := range report.Containers {
		c := &report.Containers[i]
		if usage, sampled := c.Usage.Get(); sampled {
			t := f.tally(c.Service)
			if t.byID[c.ID] == nil {
				t.byID[c.ID] = &replica{host: host}
				t.replicas = append(t.replicas, t.byID[c.ID])
				host.replicas = append(host.replicas, t.byID[c.ID])
			}
			t.byID[c.ID].add(c, usage)
		}
	}
}

func (r *recorder) addReadings(readings []latency.Reading) {
	for _, reading := range readings {
		// A reading is of the second that has just ended. One that was held up may find its frame closed.
		f := r.frameAt(reading.At.Add(-time.Second / 2))
		if f == nil {
			continue
		}
		t := f.tally(reading.Service)
		for i := range reading.Ports {
			t.served.AddTimings(&reading.Ports[i].Timings)
		}
		t.overdue[reading.Container] = reading.Overdue
	}
}

func (r *recorder) addSpans(now time.Time, spans []latency.Credited) {
	// The quickest delivery in a batch places all the rest, so it comes first.
	for _, s := range spans {
		if !s.Span.Start.IsZero() {
			if r.clocks[s.Service] == nil {
				r.clocks[s.Service] = &latency.Clock{}
			}
			r.clocks[s.Service].Note(now, s.Span)
		}
	}
	offsets := map[string]time.Duration{}
	for _, s := range spans {
		at := now // unless its own time makes sense
		if !s.Span.Start.IsZero() {
			offset, known := offsets[s.Service]
			if !known {
				offset, _ = r.clocks[s.Service].Usual()
				offsets[s.Service] = offset
			}
			if late := latency.Lag(now, s.Span) - offset; late > 0 && late <= latency.LongestBatch {
				at = now.Add(-late)
			}
		}
		switch f := r.frameAt(at); {
		case f == nil, s.Ignored:
		case s.Enters:
			f.tally(s.Service).served.Add(s.Span)
		case s.Span.Kind == model.KindClient && !s.Span.Detached:
			f.tally(s.Service).addCall(s.Span)
		}
	}
}

func (t *tally) addCall(span *model.Span) {
	d, name := span.Duration.Or(0), span.Peer[:min(len(span.Peer), maxPeerName)]
	t.calls.Add(d)
	at := slices.IndexFunc(t.peers, func(p peer) bool { return p.name == name })
	switch weight := d.Seconds() * d.Seconds(); {
	case at >= 0:
		t.peers[at].weight += weight
	case len(t.peers) < maxPeers:
		t.peers = append(t.peers, peer{strings.Clone(name), weight})
	default:
		if lightest := slices.MinFunc(t.peers, byWeight); lightest.weight < weight {
			t.peers[slices.Index(t.peers, lightest)] = peer{strings.Clone(name), weight}
		}
	}
}

func byWeight(a, b peer) int { return cmp.Compare(a.weight, b.weight) }

// close returns the frames that no more samples or spans are expected for, the oldest first.
func (r *recorder) close(now time.Time) (closed []*frame) {
	if now.Sub(r.origin) < time.Duration(r.next+1)*r.length {
		return nil
	}
	maps.DeleteFunc(r.clocks, func(_ string, c *latency.Clock) bool { return c.Expired(now) })
	wait := time.Second / 2
	for _, c := range r.clocks {
		_, batching := c.Usual()
		wait = max(wait, batching)
	}
	r.next = max(r.next, int64((now.Sub(r.origin)-wait)/r.length))
	for _, n := range slices.Sorted(maps.Keys(r.open)) {
		if f := r.open[n]; n < r.next {
			// Counted back from now, which follows the wall clock if that is set.
			f.start = now.Add(time.Duration(n)*r.length - now.Sub(r.origin))
			f.end = f.start.Add(r.length)
			for _, t := range f.services {
				for _, o := range t.overdue {
					t.served.AddOverdue(o)
				}
			}
			closed = append(closed, f)
			delete(r.open, n)
		}
	}
	return closed
}
