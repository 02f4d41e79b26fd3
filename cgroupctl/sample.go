package cgroupctl

import (
	"fmt"
	"time"

	"trimtab/model"
)

const (
	// In less CPU time than this, a container cannot use up the least quota or
	// touch more than a few MiB, so its other counters are not worth reading.
	negligibleCPU = minQuota * time.Microsecond
	// The other counters are still read on every 50th sample, since reclaim can change a container's memory while it does not run.
	fullSampleEvery = 50
)

// sampler holds a group's counters.
type sampler struct {
	reader
	v2 bool

	cpuUsage, cpuStat                       counter
	memoryUsage, memoryStat, kernel, events counter
	cpuStall, memoryStall, ioStall          counter
	ioBytes, ioOperations                   counter
	traffic                                 counter
	runQueue                                *runQueue // used where cpuStall is absent

	last model.FastSample
	// fullAt is the CPU time at the last full reading. reuse is how many more times that reading may be reused for a
	// container that has hardly run.
	fullAt time.Duration
	reuse  int
}

// source says where a counter comes from.
type source struct {
	counter    *counter
	controller controller
	v1, v2     string
	required   bool
}

func (s *sampler) sources() []source {
	return []source{
		{&s.cpuUsage, cpuacct, "cpuacct.usage", "cpu.stat", true},
		{&s.cpuStat, cpu, "cpu.stat", "", false},
		{&s.memoryUsage, memory, "memory.usage_in_bytes", "memory.current", false},
		{&s.memoryStat, memory, "memory.stat", "memory.stat", false},
		{&s.kernel, memory, "memory.kmem.usage_in_bytes", "", false},
		{&s.events, memory, "memory.oom_control", "memory.events", false},
		{&s.cpuStall, unified, "cpu.pressure", "cpu.pressure", false},
		{&s.memoryStall, unified, "memory.pressure", "memory.pressure", false},
		{&s.ioStall, unified, "io.pressure", "io.pressure", false},
		{&s.ioBytes, blkio, "blkio.throttle.io_service_bytes_recursive", "io.stat", false},
		{&s.ioOperations, blkio, "blkio.throttle.io_serviced_recursive", "", false},
	}
}

func (s *sampler) open(g *Group) (err error) {
	s.v2 = g.host.v2
	for _, from := range s.sources() {
		name := from.v1
		if s.v2 {
			name = from.v2
		}
		if name == "" {
			continue
		}
		if *from.counter, err = g.dir(from.controller).counter(name); err == nil {
			_, err = s.read(*from.counter) // pressure that is switched off fails only here
		}
		if isAbsent(err) && !from.required {
			from.counter.close()
		} else if err != nil {
			return err
		}
	}
	if !s.cpuStall.present() && g.proc.has("schedstat") {
		s.runQueue = newRunQueue(g.dir(cpuacct), s.v2)
	}
	// Without root the namespace cannot be identified, but its counters can be read.
	if ns, err := IdentifyNamespace(g.proc.fd, "ns/net"); err == nil && ns == g.host.network {
		return nil
	}
	if s.traffic, err = g.proc.counter("net/dev"); isAbsent(err) {
		return ErrGone // only a process that has exited has no namespace
	}
	return err
}

func (s *sampler) close() {
	for _, from := range s.sources() {
		from.counter.close()
	}
	s.traffic.close()
}

// FastSample reads the counters that are cheap enough for every tick. It does not
// allocate, and costs one system call for a container that has hardly run.
func (g *Group) FastSample() (model.FastSample, error) {
	if err := g.sampler.fastSample(); err != nil {
		return model.FastSample{}, fmt.Errorf("sample %.12s: %w", g.name, err)
	}
	return g.sampler.last, nil
}

func (s *sampler) fastSample() error {
	text, err := s.read(s.cpuUsage)
	if err != nil {
		return err
	}
	var p model.FastSample
	if s.v2 {
		p.CPUTime = time.Duration(field(text, "usage_usec")) * time.Microsecond
	} else {
		p.CPUTime = time.Duration(column(text, 0))
	}
	if (p.CPUTime-s.fullAt).Abs() < negligibleCPU && s.reuse > 0 {
		s.last.CPUTime, s.reuse = p.CPUTime, s.reuse-1
		return nil
	}

	if s.v2 {
		p.ThrottledTime = time.Duration(field(text, "throttled_usec")) * time.Microsecond
	} else {
		if text, err = s.readIfPresent(s.cpuStat); err != nil {
			return err
		}
		p.ThrottledTime = time.Duration(field(text, "throttled_time"))
	}
	p.Periods, p.ThrottledPeriods = field(text, "nr_periods"), field(text, "nr_throttled")
	if p.Memory, err = s.bytes(s.memoryUsage); err != nil {
		return err
	}
	s.last, s.fullAt, s.reuse = p, p.CPUTime, fullSampleEvery-1
	return nil
}

func (r *reader) readIfPresent(c counter) ([]byte, error) {
	if !c.present() {
		return nil, nil
	}
	return r.read(c)
}

func (r *reader) bytes(c counter) (model.Bytes, error) {
	text, err := r.readIfPresent(c)
	return model.Bytes(column(text, 0)), err
}
