package vmlp

import (
	"time"

	"trimtab/model"
)

// leastIntensity is the lowest service.intensity. A service has it until its CPU use has been measured.
const leastIntensity = 0.01

// Cluster is where stages can run.
type Cluster struct {
	Machines []Machine `json:"machines"`
	Services []Service `json:"services"`
}

// Machine is the part of a host that one planner may reserve. A resource of size zero is never reserved.
type Machine struct {
	Name string    `json:"name"`
	Size Resources `json:"size"`
}

// Service says which machines have a replica.
type Service struct {
	Name     string   `json:"name"`
	Machines []string `json:"machines"`
	// Used is the CPU that all its replicas use for this planner's requests. A stage's time includes
	// waits that spans do not show, so if Used is known, its stages reserve only that much.
	Used model.Optional[model.Cores] `json:"used"`
}

type machine struct {
	Machine
	hosts    map[*service]bool
	timeline timeline
	// held are the ready stages that wait for their reservation here.
	held, running []*visit
	// load sums the shares of those stages. Unlike a timeline, it can be far over the whole.
	load [3]int64
}

// service is the planner's state for one Service.
type service struct {
	machines []*machine
	// next is where the next search for a machine starts.
	next int
	// intensity is the share of a stage's CPU need that is reserved. It is used / expected, which are decaying sums of CPU seconds.
	intensity      float64
	used, expected float64
	// admitted is the CPU time expected of the stages admitted since the last SetCluster.
	admitted time.Duration
}

// SetCluster replaces the machines and services. What is reserved stays reserved.
func (p *Planner) SetCluster(now time.Duration, c Cluster) {
	machines := make(map[string]*machine, len(c.Machines))
	for _, m := range c.Machines {
		if machines[m.Name] = p.machines[m.Name]; machines[m.Name] == nil {
			machines[m.Name] = new(machine)
		}
		machines[m.Name].Machine, machines[m.Name].hosts = m, map[*service]bool{}
	}
	services := make(map[string]*service, len(c.Services))
	for _, listed := range c.Services {
		s := p.services[listed.Name]
		if s == nil {
			s = &service{intensity: leastIntensity}
		}
		s.machines = nil
		for _, name := range listed.Machines {
			if m := machines[name]; m != nil {
				s.machines, m.hosts[s] = append(s.machines, m), true
			}
		}
		s.measure(now-p.clusterAt, listed.Used)
		if len(s.machines) > 0 {
			services[listed.Name] = s
		}
	}
	p.machines, p.services, p.clusterAt = machines, services, now
}

// nextMachine returns each of the service's machines in turn.
func (s *service) nextMachine() *machine {
	if s.next++; s.next >= len(s.machines) {
		s.next = 0
	}
	return s.machines[s.next]
}

func (s *service) measure(elapsed time.Duration, used model.Optional[model.Cores]) {
	const decay = 0.7
	cores, measured := used.Get()
	switch {
	case !measured:
		s.intensity = 1
	case s.admitted > 0:
		s.used, s.expected = decay*s.used+float64(cores)*elapsed.Seconds(), decay*s.expected+s.admitted.Seconds()
		s.intensity = min(max(s.used/s.expected, leastIntensity), 1)
	}
	s.admitted = 0
}

// Vacant returns what a machine keeps idle, at this time, for stages that have not started. Without Form.Hold that is nothing.
func (p *Planner) Vacant(now time.Duration, machine string) Resources {
	m := p.machines[machine]
	if m == nil || !p.config.Form.Hold {
		return Resources{}
	}
	idle := m.timeline.before(m.timeline.after(now))
	for _, v := range m.running {
		if v.reserved && v.reservation.from <= now && now < v.reservation.to {
			idle = idle.plus(v.reservation.shares, -1)
		}
	}
	return Resources{
		CPU:       m.Size.CPU * model.Cores(idle[0]) / whole,
		Memory:    model.Bytes(float64(m.Size.Memory) * float64(idle[1]) / whole),
		Bandwidth: model.Bitrate(float64(m.Size.Bandwidth) * float64(idle[2]) / whole),
	}
}

// reservation returns what a stage would hold of the machine. A stage that needs more CPU than the machine has takes longer.
func (m *machine) reservation(from, length time.Duration, need Resources, intensity float64) reservation {
	cpu := part(float64(need.CPU)*intensity, float64(m.Size.CPU))
	if cpu > 1 {
		length = time.Duration(float64(length) * cpu)
	}
	return reservation{from, from + length, shares{
		share(cpu), share(part(float64(need.Memory), float64(m.Size.Memory))), share(part(float64(need.Bandwidth), float64(m.Size.Bandwidth))),
	}}
}

func part(need, size float64) float64 {
	if size <= 0 || need <= 0 {
		return 0
	}
	return need / size
}

func share(part float64) int32 {
	if part < 1 {
		return int32(part * whole)
	}
	return whole
}
