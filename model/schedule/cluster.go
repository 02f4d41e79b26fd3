package schedule

import (
	"time"

	"trimtab/model"
)

// leastIntensity is that of a service which has not been measured: it is taken to cost little.
const leastIntensity = 0.01

// Cluster is where stages can run.
type Cluster struct {
	Machines []Machine `json:"machines"`
	Services []Service `json:"services"`
}

// Machine is the part of a host that this scheduler may book. A resource of size zero is not booked.
type Machine struct {
	Name string    `json:"name"`
	Size Resources `json:"size"`
}

// Service says which machines have a replica.
type Service struct {
	Name     string   `json:"name"`
	Machines []string `json:"machines"`
	// Used is the CPU that this scheduler's requests make all its replicas use. A stage's
	// time includes waits that spans do not show, so if Used is known its need is cut to match.
	Used model.Optional[model.Cores] `json:"used"`
}

type machine struct {
	Machine
	hosts    map[*site]bool
	timeline timeline
	// held are the ready stages that wait for their booking here.
	held, running []*visit
}

type site struct {
	machines []*machine
	// next is where the next search for a machine starts.
	next int
	// intensity is the share of a stage's need that is booked: used over expected.
	intensity      float64
	used, expected float64
	// admitted is the CPU time expected of the stages let in since the last Cluster.
	admitted time.Duration
}

// SetCluster replaces the machines and services. What is booked stays booked.
func (s *Scheduler) SetCluster(now time.Duration, c Cluster) {
	machines := make(map[string]*machine, len(c.Machines))
	for _, m := range c.Machines {
		if machines[m.Name] = s.machines[m.Name]; machines[m.Name] == nil {
			machines[m.Name] = new(machine)
		}
		machines[m.Name].Machine, machines[m.Name].hosts = m, map[*site]bool{}
	}
	sites := make(map[string]*site, len(c.Services))
	for _, service := range c.Services {
		at := s.sites[service.Name]
		if at == nil {
			at = &site{intensity: leastIntensity}
		}
		at.machines = nil
		for _, name := range service.Machines {
			if m := machines[name]; m != nil {
				at.machines, m.hosts[at] = append(at.machines, m), true
			}
		}
		if at.measure(now-s.clusterAt, service.Used); len(at.machines) > 0 {
			sites[service.Name] = at
		}
	}
	s.machines, s.sites, s.clusterAt = machines, sites, now
}

func (at *site) measure(elapsed time.Duration, used model.Optional[model.Cores]) {
	const memory = 0.7
	cores, measured := used.Get()
	switch {
	case !measured:
		at.intensity = 1
	case at.admitted > 0:
		at.used, at.expected = memory*at.used+float64(cores)*elapsed.Seconds(), memory*at.expected+at.admitted.Seconds()
		at.intensity = min(max(at.used/at.expected, leastIntensity), 1)
	}
	at.admitted = 0
}

// booking returns what a stage would hold of the machine. One that needs more CPU than there is takes longer.
func (m *machine) booking(from, length time.Duration, need Resources, intensity float64) booking {
	part := func(need, size float64) float64 {
		if size <= 0 {
			return 0
		}
		return need / size
	}
	cpu := part(float64(need.CPU)*intensity, float64(m.Size.CPU))
	share := func(part float64) int32 { return int32(min(max(part, 0), 1) * whole) }
	return booking{from, from + time.Duration(float64(length)*max(cpu, 1)), shares{
		share(cpu), share(part(float64(need.Memory), float64(m.Size.Memory))), share(part(float64(need.Bandwidth), float64(m.Size.Bandwidth))),
	}}
}
