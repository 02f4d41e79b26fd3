package placement

import (
	"maps"
	"slices"

	"trimtab/model/calls"
	"trimtab/model/profile"
)

// Graph is what traces and packets say of the services, by their full names.
type Graph struct {
	calls map[string]map[string]float64
}

// NewGraph builds a Graph from a profile, and from the pairs that packets show. resolve turns a name in spans into a service's.
// Traces are sampled and packets are not, so a service that is in any pair has its peers from packets alone.
func NewGraph(p profile.Profile, resolve func(name string) (string, bool), pairs []calls.Pair) Graph {
	g := Graph{map[string]map[string]float64{}}
	for _, r := range p.Requests {
		visits := slices.Repeat([]float64{float64(r.Estimated)}, len(r.Stages))
		for i := range r.Stages {
			caller, known := resolve(r.Stages[i].Service)
			for _, call := range r.Stages[i].Calls {
				visits[call] = visits[i] * r.Stages[call].Share
				if callee, runs := resolve(r.Stages[call].Service); known && runs && callee != caller && visits[call] > 0 {
					g.count(caller, callee, visits[call])
					g.count(callee, caller, visits[call])
				}
			}
		}
	}
	for _, pair := range pairs {
		delete(g.calls, pair.Caller)
		delete(g.calls, pair.Callee)
	}
	for _, pair := range pairs {
		g.count(pair.Caller, pair.Callee, pair.Calls)
		g.count(pair.Callee, pair.Caller, pair.Calls)
	}
	return g
}

func (g Graph) count(service, peer string, n float64) {
	if g.calls[service] == nil {
		g.calls[service] = map[string]float64{}
	}
	g.calls[service][peer] += n
}

// Peers returns the services that call a service or that it calls, in order of name.
func (g Graph) Peers(service string) (peers []Peer) {
	var all float64
	for _, peer := range slices.Sorted(maps.Keys(g.calls[service])) {
		peers, all = append(peers, Peer{peer, g.calls[service][peer]}), all+g.calls[service][peer]
	}
	for i := range peers {
		peers[i].Share /= all
	}
	return peers
}
