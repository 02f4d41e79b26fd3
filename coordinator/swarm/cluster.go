package swarm

import (
	"context"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/placement"
)

// cluster is the input to placement: what Swarm knows, joined with what agents have measured.
func (p *Planner) cluster(ctx context.Context) (placement.Cluster, error) {
	return p.clusterIn(ctx, p.Usage.Window(time.Now()))
}

// clusterIn is cluster with the loads' samples from a given window.
func (p *Planner) clusterIn(ctx context.Context, window *placement.Window) (placement.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	cluster, err := p.Engine.Cluster(ctx)
	if err != nil {
		return cluster, err
	}
	snap, graph := p.State.Snapshot(), p.graph()
	annotate, services := annotator(snap), map[string]*placement.Service{}
	for i := range cluster.Services {
		s := &cluster.Services[i]
		p.measure(s, graph, window)
		annotate(s)
		services[s.Name] = s
	}
	for n := range snap.Live() {
		at := slices.IndexFunc(cluster.Nodes, func(node placement.Node) bool {
			return node.ID == n.SwarmNode || n.SwarmNode == "" && node.Hostname == n.Node
		})
		if at < 0 {
			continue
		}
		node := &cluster.Nodes[at]
		node.Watched, node.Ceiling = true, n.Ceiling
		for i := range n.Containers {
			c := &n.Containers[i]
			if s := services[c.Service]; s != nil && c.Writes {
				s.Storage = max(s.Storage, placement.Mounts)
			} else if s == nil {
				load, known := p.demandOf(c, window)
				node.Others.Add(&load, 1)
				node.Unmeasured = node.Unmeasured || !known
				// An agent that runs in a container goes with its node.
				if !c.Agent {
					node.Plain = append(node.Plain, c.Name)
				}
			}
		}
	}
	return cluster, nil
}

// demandOf returns the load of a container that is no Swarm task. Until its service has a history, that is its present use.
func (p *Planner) demandOf(container *model.ContainerReport, window *placement.Window) (load placement.Load, known bool) {
	if load, known = p.Usage.Load(container.Service, window, 1).Get(); known {
		return load, true
	}
	usage, known := container.Usage.Get()
	return placement.Flat(placement.Resources{CPU: usage.CPU, Memory: usage.Memory}), known
}

// graph says which services talk to each other, by both traces and packets.
func (p *Planner) graph() placement.Graph {
	return placement.NewGraph(p.Profiler.Snapshot().Profile, p.State.Names().Service, p.State.CallPairs())
}

// measure adds a service's load and peers.
func (p *Planner) measure(s *placement.Service, graph placement.Graph, window *placement.Window) {
	s.Load, s.Peers, s.Observed = p.Usage.Load(s.Name, window, s.Replicas), graph.Peers(s.Name), window.Observed(p.Usage.Watched(s.Name))
}

// annotator returns a function that adds to a service the labels of `trimtab manage`, and what the live agents say of it:
// the health of its tasks, and whether a pause or a dry run covers any of them.
func annotator(snap *state.Snapshot) func(*placement.Service) {
	frozen, health := map[string]bool{}, map[string]placement.Health{}
	for n := range snap.Live() {
		for i := range n.Containers {
			c := &n.Containers[i]
			_, paused := snap.Durable.Pauses.Covering(snap.Now, c.ShortName, c.Name)
			frozen[c.Service] = frozen[c.Service] || paused || c.Paused || n.Mode == model.ModeDryRun
			switch {
			case !c.Usage.Known(): // its samples have gone stale, and so may its health
			case c.Unready:
				health[c.ID] = placement.Failing
			case c.HealthCheck:
				health[c.ID] = placement.Passing
			default:
				health[c.ID] = placement.Unchecked
			}
		}
	}
	return func(s *placement.Service) {
		snap.Durable.Relabel(s)
		_, paused := snap.Durable.Pauses.Covering(snap.Now, s.Name)
		s.Paused = paused || frozen[s.Name]
		for i := range s.Tasks {
			s.Tasks[i].Health = health[s.Tasks[i].Container]
		}
	}
}
