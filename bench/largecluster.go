package main

import (
	"math"
	"math/rand/v2"
	"strconv"

	"trimtab/model"
	"trimtab/model/placement"
)

const simulatedNodes, simulatedTasks = 1000, 10_000

func placedName(i int) string { return "service" + strconv.Itoa(i) }

// simulatedCluster spreads tasks by count, as Swarm does. Their demand is log-normal and peaks at any
// hour. A third of those under 2 cores also burst to twice their mean, with one of 20 callers. A fifth of the
// services are confined to a zone, and each calls two others.
func simulatedCluster(seed uint64) (c placement.Cluster) {
	random := rand.New(rand.NewPCG(seed, 2))
	const zones, callers = 4, 20
	for i := range simulatedNodes {
		c.Nodes = append(c.Nodes, placement.Node{
			ID: strconv.Itoa(i), Hostname: "node" + strconv.Itoa(i), Active: true, Watched: true,
			Labels: map[string]string{"zone": strconv.Itoa(i % zones)}, Size: placement.Resources{CPU: 16, Memory: 64 * model.GiB},
		})
	}
	for tasks := 0; tasks < simulatedTasks; {
		i := len(c.Services)
		s := placement.Service{ID: strconv.Itoa(i), Labels: model.RawLabels{"trimtab.enable": "true", "trimtab.placement.allow": "singleton"}}
		s.Name, s.Replicas = placedName(i), min(1+random.IntN(9), simulatedTasks-tasks)
		demand := placement.Load{Memory: model.Bytes(1+random.IntN(4)) * model.GiB}
		size, phase := min(0.4*math.Exp(random.NormFloat64()), 5), 2*math.Pi*random.Float64()
		for hour := range demand.CPU {
			demand.CPU[hour] = model.Cores(size * (1 + 0.6*math.Sin(phase+2*math.Pi*float64(hour)/24)))
		}
		caller := rand.New(rand.NewPCG(seed, random.Uint64N(callers)))
		demand.Samples.Fill(func(sample int) model.Cores {
			switch mean := demand.CPU[sample%len(demand.CPU)]; {
			case i%3 != 0 || size > 2:
				return mean
			case caller.IntN(3) == 0:
				return 2 * mean
			default:
				return mean / 2
			}
		})
		s.Load, s.Peers = model.Some(demand), []placement.Peer{{Service: placedName(i + 1), Share: 0.5}, {Service: placedName(i / 2), Share: 0.5}}
		stride := 1
		if i%5 == 0 {
			stride, s.Rules.Constraints = zones, []string{"node.labels.zone==" + strconv.Itoa(tasks%zones)}
		}
		for replica := range s.Replicas {
			s.Tasks = append(s.Tasks, placement.Task{Node: strconv.Itoa((tasks + replica*stride) % simulatedNodes), Slot: replica + 1, State: placement.Running, Health: placement.Passing, Wanted: true})
		}
		c.Services, tasks = append(c.Services, s), tasks+s.Replicas
	}
	return c
}
