package scaler

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// recorder sorts samples and requests into frames. All services share one grid of
// windows, so that a caller and its callee are judged over the same seconds.
type recorder struct {
	origin time.Time
	length time.Duration
	// open holds the frames that still take data, by number. Those numbered under next are closed.
	open   map[int64]*frame
	next   int64
	clocks map[string]*slo.Clock
}

// frame is one window of the whole cluster.
type frame struct {
	start, end time.Time
	services   map[string]*diagnose.Tally
	hosts      map[string]*diagnose.Host
}

func newRecorder(origin time.Time, length time.Duration) recorder {
	return recorder{origin: origin, length: length, open: map[int64]*frame{}, clocks: map[string]*slo.Clock{}}
}

// frameAt returns the frame that covers a time, or nil if that frame is closed.
func (r *recorder) frameAt(at time.Time) *frame {
	n := int64(at.Sub(r.origin) / r.length)
	if n >= r.next && r.open[n] == nil {
		r.open[n] = &frame{services: map[string]*diagnose.Tally{}, hosts: map[string]*diagnose.Host{}}
	}
	return r.open[n]
}

func (f *frame) tally(service string) *diagnose.Tally {
	if f.services[service] == nil {
		f.services[service] = diagnose.NewTally()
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
		f.hosts[report.Node] = &diagnose.Host{DryRun: report.Mode == model.ModeDryRun, CPUs: report.Host.CPUs, Ceiling: report.Ceiling}
	}
	host := f.hosts[report.Node]
	if room, known := report.Room.Get(); known {
		host.SpareCPU.Add(float64(room.CPU))
		host.SpareMemory = room.Memory
	}
	for _, kills := range report.OOMKills {
		f.tally(kills.Service).AddKills(report.Time, kills)
	}
	for i := range report.Containers {
		c := &report.Containers[i]
		if usage, sampled := c.Usage.Get(); sampled {
			f.tally(c.Service).AddSample(host, c, usage)
		}
	}
}

func (r *recorder) addReadings(readings []slo.Reading) {
	for _, reading := range readings {
		// A reading covers the second that has just ended. One that arrives late may find its frame closed.
		if f := r.frameAt(reading.At.Add(-time.Second / 2)); f != nil {
			f.tally(reading.Service).AddReading(reading)
		}
	}
}

func (r *recorder) addSpans(now time.Time, spans []slo.Credited) {
	// Each service's clock offset comes from the least delayed span of a batch, so note every span before placing any.
	for _, s := range spans {
		if !s.Span.Start.IsZero() {
			if r.clocks[s.Service] == nil {
				r.clocks[s.Service] = &slo.Clock{}
			}
			r.clocks[s.Service].Note(now, s.Span)
		}
	}
	offsets := map[string]time.Duration{}
	for _, s := range spans {
		at := now // its arrival, unless its own time is plausible
		if !s.Span.Start.IsZero() {
			offset, known := offsets[s.Service]
			if !known {
				offset, _ = r.clocks[s.Service].Usual()
				offsets[s.Service] = offset
			}
			if late := slo.Lag(now, s.Span) - offset; late > 0 && late <= slo.LongestBatch {
				at = now.Add(-late)
			}
		}
		if f := r.frameAt(at); f != nil && !s.Ignored {
			f.tally(s.Service).AddSpan(s)
		}
	}
}

// close returns the frames that no more samples or spans are expected for, the oldest first.
func (r *recorder) close(now time.Time) (closed []*frame) {
	if now.Sub(r.origin) < time.Duration(r.next+1)*r.length {
		return nil
	}
	maps.DeleteFunc(r.clocks, func(_ string, c *slo.Clock) bool { return c.Expired(now) })
	wait := time.Second / 2
	for _, c := range r.clocks {
		_, batching := c.Usual()
		wait = max(wait, batching)
	}
	r.next = max(r.next, int64((now.Sub(r.origin)-wait)/r.length))
	for _, n := range slices.Sorted(maps.Keys(r.open)) {
		if f := r.open[n]; n < r.next {
			// Count back from now, so that the frame's times follow the wall clock if that is changed.
			f.start = now.Add(time.Duration(n)*r.length - now.Sub(r.origin))
			f.end = f.start.Add(r.length)
			for _, t := range f.services {
				t.Close()
			}
			closed = append(closed, f)
			delete(r.open, n)
		}
	}
	return closed
}
