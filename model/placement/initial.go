package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A service with no history and no reservation is assumed to use guessedShare of its limits.
const guessedShare = 0.5

// Initial is the initial placement of a stack: where its services should start.
type Initial struct {
	Nodes    []NodeLoad   `json:"nodes"`
	Services []Assignment `json:"services"`
}

// Assignment is one service's part of an initial placement.
type Assignment struct {
	Service string `json:"service"`
	// Nodes is empty for a service that is left to Swarm.
	Nodes []string `json:"nodes"`
	// Constraints are to be added to its own.
	Constraints []string `json:"constraints"`
	Reason      string   `json:"reason"`
}

// Place finds nodes for a stack's services, the largest first. They replace any running services of the same names. It reads only
// each one's Spec, Load and Peers.
func Place(c Cluster, stack []Service) (Initial, error) {
	c.Services = slices.Clone(c.Services)
	first := Initial{Services: []Assignment{}}
	before := newLayout(c).loads()
	placed := map[string]bool{}
	for _, s := range stack {
		if why := s.leftToSwarm(); why != "" {
			first.Services = append(first.Services, Assignment{s.Name, []string{}, []string{}, "left to Swarm: " + why})
			continue
		}
		c.Services = append(slices.DeleteFunc(c.Services, func(running Service) bool { return running.Name == s.Name }), s)
		placed[s.Name] = true
	}

	b := newLayout(c)
	workloads := slices.DeleteFunc(slices.Clone(b.workloads), func(t *workload) bool { return !placed[t.Name] })
	for _, t := range workloads {
		t.load = t.Load.Or(Flat(t.guess()))
		t.maxima = t.load.maxima()
	}
	slices.SortStableFunc(workloads, func(x, y *workload) int { return cmp.Compare(y.maxima.peak(), x.maxima.peak()) })
	for _, t := range workloads {
		if err := cmp.Or(t.unreadable, b.assign(t)); err != nil {
			return Initial{}, fmt.Errorf("place %s: %w", t.Name, err)
		}
		first.Services = append(first.Services, t.start(c.Nodes))
	}
	slices.SortFunc(first.Services, func(x, y Assignment) int { return cmp.Compare(x.Service, y.Service) })
	first.Nodes = before
	b.after(first.Nodes)
	return first, nil
}

func (s *Spec) leftToSwarm() string {
	switch {
	case s.Storage == LocalVolume:
		return "its local volume may already be on some node"
	case len(s.Rules.Spread) > 0:
		return "it has placement preferences"
	case s.Fixed == "" && s.Replicas == 0:
		return "it has no replicas"
	}
	return s.Fixed
}

func (s *Spec) guess() Resources {
	return Resources{cmp.Or(s.Reserved.CPU, s.Limits.CPU*guessedShare), cmp.Or(s.Reserved.Memory, s.Limits.Memory/(1/guessedShare))}
}

// assign gives each replica a host, and spreads them as evenly as Swarm itself will.
func (b *layout) assign(t *workload) error {
	floor := t.load.floor()
	for replica := range t.Replicas {
		var best *host
		var bestCost float64
		beats := func(h *host, peak float64) (cost float64, better bool) {
			// Rounded, so that among hosts that are alike the one with fewer tasks wins.
			cost = math.Round(100 * (peak - nearWeight*t.near(h)))
			if !h.Watched || h.memoryWith(t.load.Memory) > full {
				cost += math.MaxInt16
			}
			return cost, best == nil || cmp.Or(cmp.Compare(h.count[t], best.count[t]), cmp.Compare(cost, bestCost), cmp.Compare(h.tasks, best.tasks)) < 0
		}
		for _, h := range b.hosts {
			// The lowest peak that a host could get rules most out, and is far quicker to find.
			if _, hopeful := beats(h, h.peak+h.share(floor)); !hopeful || !b.admits(t, h) {
				continue
			}
			if cost, better := beats(h, h.peakWith(&t.load)); better {
				best, bestCost = h, cost
			}
		}
		if best == nil {
			return fmt.Errorf("no active node meets its constraints and has room for the reservations and ports of replica %d", replica+1)
		}
		best.put(t, 1)
	}
	return nil
}

func (t *workload) start(nodes []Node) Assignment {
	s := Assignment{Service: t.Name}
	var ids []string
	for _, h := range t.hosts {
		if !slices.Contains(ids, h.ID) {
			ids, s.Nodes = append(ids, h.ID), append(s.Nodes, h.Hostname)
		}
	}
	slices.Sort(s.Nodes)
	source := "as measured"
	if !t.Load.Known() {
		source = "going by its reservation or limit"
	}
	s.Constraints = append([]string{}, Confine(ids, nodes)...)
	s.Reason = fmt.Sprintf("on %s; a task peaks at %v cores, %s", strings.Join(s.Nodes, ", "), t.maxima.peak(), source)
	return s
}
