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

// reservation returns what a stage would hold of the machine. A stage that needs more CPU than the machine has takes longer.
func (m *machine) reservation(from, length time.Duration, need Resources, intensity float64) reservation {
	part := func(need, size float64) float64 {
		if size <= 0 {
			return 0
		}
		return need / size
	}
	cpu := part(float64(need.CPU)*intensity, float64(m.Size.CPU))
	share := func(part float64) int32 { return int32(min(max(part, 0), 1) * whole) }
	return reservation{from, from + time.Duration(float64(length)*max(cpu, 1)), shares{
		share(cpu), share(part(float64(need.Memory), float64(m.Size.Memory))), share(part(float64(need.Bandwidth), float64(m.Size.Bandwidth))),
	}}
}
