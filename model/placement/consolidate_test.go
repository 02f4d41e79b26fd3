package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

// shop is a light stack on four nodes, of which a is the manager.
func shop() Cluster {
	c := Cluster{nodes(4), []Service{service("web", 0.1, "abcd"), service("api", 0.1, "bc"), service("cron", 0.05, "d")}}
	c.Nodes[0].Role = "manager"
	return c
}

func global(name, on string, constraints ...string) Service {
	s := service(name, 0.01, on)
	s.Global, s.Fixed, s.Replicas, s.Rules.Constraints = true, "it is a global service", 0, constraints
	return s
}

// proxy is a global service that takes requests on each of four nodes.
func proxy(cpu model.Cores) Service {
	s := global("edge", "abcd")
	s.Load, s.Rules.HostPorts = model.Some(Flat(Resources{CPU: cpu})), []string{"443/tcp"}
	return s
}

// shards is a global service with a local volume on each of four nodes.
func shards(allow string) Service {
	s := global("store", "abcd")
	if s.Storage, s.Labels = LocalVolume, nil; allow != "" {
		s.Labels = model.RawLabels{"trimtab.placement.allow": allow}
	}
	return s
}

// pendingFor is a service whose only task waits for the one node that it may run on.
func pendingFor(node string) Service {
	s := service("new", 0.01, node)
	s.Tasks[0], s.Rules.Constraints = Task{ID: "new", Slot: 1, Wanted: true}, []string{"node.hostname==" + node}
	return s
}

func TestWhatHoldsANode(t *testing.T) {
	const web, api, cron = 0, 1, 2
	for _, test := range []struct {
		name     string
		tolerate int
		change   func(*Cluster)
		// hold is one of the holds, as "node kind name".
		drain, hold string
	}{
		{"a manager", 0, func(*Cluster) {}, "bcd", "a manager "},
		{"room to lose one", 1, func(*Cluster) {}, "cd", "b tolerance "},
		{"room to lose two", 2, func(*Cluster) {}, "d", "c tolerance "},
		{"demand", 0, func(c *Cluster) { c.Services[web] = service("web", 0.25, "abcd") }, "cd", "b capacity web"},
		{"memory", 0, func(c *Cluster) { c.Services[cron].Load = model.Some(Flat(Resources{0, 600 * model.MiB})) }, "cd", "b capacity api"},
		{"not peaks at different hours", 0, func(c *Cluster) {
			c.Services[api].Load, c.Services[cron].Load = byDay(0.2, 0), byDay(0, 0.4)
		}, "bcd", "a manager "},
		{"a volume", 0, func(c *Cluster) { c.Services[cron].Storage = LocalVolume }, "bc", "d volume cron"},
		{"a constraint", 0, func(c *Cluster) { c.Services[cron].Rules.Constraints = []string{"node.hostname==d"} }, "bc", "d constraint cron"},
		{"the last node that meets a constraint", 0, func(c *Cluster) {
			c.Services[api].Rules.Constraints = []string{"node.role==worker"}
		}, "cd", "b constraint api"},
		{"a maximum for one node", 0, func(c *Cluster) { c.Services[api].Rules.MaxPerNode = 1 }, "cd", "b constraint api"},
		{"a node for a host port to fail over to", 1, func(c *Cluster) { c.Services[api].Rules.HostPorts = []string{"80/tcp"} }, "d", "a manager "},
		{"a zone", 0, func(c *Cluster) {
			c.Services[cron].Rules.Spread, c.Nodes[3].Labels = []string{"node.labels.zone"}, map[string]string{"zone": "east"}
		}, "bc", "d constraint cron"},
		{"a reservation", 0, func(c *Cluster) { c.Services[api].Reserved.CPU = 0.6 }, "cd", "b reservation api"},
		{"a reservation that leaves no room to lose one", 1, func(c *Cluster) { c.Services[api].Reserved.CPU = 0.6 }, "d", "c reservation api"},
		{"a plain container", 0, func(c *Cluster) { c.Nodes[3].Plain = []string{"backup"} }, "bc", "d container backup"},
		{"no health check", 0, func(c *Cluster) { c.Services[cron].Tasks[0].Health = Unchecked }, "bc", "d unmovable cron"},
		{"no labels", 0, func(c *Cluster) { c.Services[api].Labels = nil }, "d", "b unmovable api"},
		{"a silent agent", 0, func(c *Cluster) { c.Services, c.Nodes[3].Watched = c.Services[api:cron], false }, "bc", "d unwatched "},
		{"not a preference that Swarm ignores", 0, func(c *Cluster) { c.Services[cron].Rules.Spread = []string{"node.hostname"} }, "bcd", "a manager "},
		{"a spare GPU", 0, func(c *Cluster) { c.Services[cron].Generic, c.Nodes[2].Generic = true, true }, "bd", "c reservation cron"},
		{"not a GPU that no service reserves", 0, func(c *Cluster) { c.Nodes[2].Generic = true }, "bcd", "a manager "},
		{"a global service's volume", 0, func(c *Cluster) { c.Services = append(c.Services, shards("")) }, "", "d volume store"},
		{"not one that may be left behind", 0, func(c *Cluster) { c.Services = append(c.Services, shards("mounts")) }, "bcd", "a manager "},
		{"not a global service", 0, func(c *Cluster) { c.Services = append(c.Services, global("logs", "abcd")) }, "bcd", "a manager "},
		{"a global service's last node", 0, func(c *Cluster) {
			c.Services = append(c.Services, global("edge", "d", "node.hostname==d"))
		}, "bc", "d constraint edge"},
		{"a global service's requests", 0, func(c *Cluster) { c.Services = []Service{proxy(0.3)} }, "cd", "b capacity edge"},
		{"room beside a global service's requests", 0, func(c *Cluster) { c.Services = append(c.Services, proxy(0.1)) }, "cd", "b capacity api"},
		{"a job", 0, func(c *Cluster) { c.Services[cron].Fixed = "it is a job or a plugin" }, "bc", "d unmovable cron"},
		{"a pending task", 0, func(c *Cluster) { c.Services = append(c.Services, pendingFor("d")) }, "bc", "d capacity new"},
		{"a full node that Swarm might choose", 0, func(c *Cluster) {
			c.Services, c.Nodes[0].Others = []Service{service("web", 0.1, "ab"), service("db", 0, "b")}, Flat(Resources{CPU: 0.9})
			c.Services[0], c.Services[1].Storage = service("web", 0.1, "abc"), LocalVolume
		}, "d", "c capacity web"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := shop()
			test.change(&c)
			plan := Consolidate(c, test.tolerate)
			var holds []string
			for _, kept := range plan.Keep {
				for _, h := range kept.Holds {
					holds = append(holds, fmt.Sprintf("%s %s %s", kept.Node, h.Kind, h.Name))
				}
			}
			if strings.Join(plan.Drain, "") != test.drain || !slices.Contains(holds, test.hold) || !plan.Exhaustive || plan.Fragile {
				t.Errorf("it drains %v, and the others are held by %q", plan.Drain, holds)
			}
		})
	}
}

func TestAPlanSaysWhatItRestsOnAndWhatItStops(t *testing.T) {
	c := shop()
	c.Services = append(c.Services, global("logs", "abcd"))
	for i := range c.Services {
		c.Services[i].Observed = 48 * time.Hour
	}
	if plan := Consolidate(c, 1); plan.Observation.Short || !slices.Equal(plan.Stops, []string{"logs"}) || plan.Nodes[3].After != (Usage{}) {
		t.Errorf("got %+v", plan)
	}
	c.Services[1].Observed = 23 * time.Hour
	if got := Consolidate(c, 1).Observation; got != (Observation{23 * 3600, "api", true}) {
		t.Errorf("got %+v", got)
	}
	if plan := Consolidate(c, 4); !plan.Fragile || len(plan.Drain) > 0 {
		t.Errorf("four nodes cannot lose four, but got %+v", plan)
	}
	c.Services[0].Load = model.Optional[Load]{}
	if plan := Consolidate(c, 1); plan.Fragile || len(plan.Drain) > 0 {
		t.Errorf("no node's room is known, but got %+v", plan)
	}
}

func TestTheSearchEndsThoughEachSetIsRuledOutAtOnce(t *testing.T) {
	// There are over 500 million ways to choose 17 of these nodes, and each leaves too few.
	if plan := Consolidate(Cluster{Nodes: nodes(smallCluster)}, 15); len(plan.Drain) != 16 {
		t.Errorf("it drains %d nodes", len(plan.Drain))
	}
}

// farm is a cluster of nodes of two sizes, with about ten tasks each, which fill a third of its CPU.
// A tenth of the services are confined to a pool of nodes, and a fifth reserve far more than they use. One has as many replicas as there are nodes.
func farm(size int) Cluster {
	random := rand.New(rand.NewPCG(1, 2))
	var c Cluster
	for i := range size {
		name, scale := "n"+strconv.Itoa(i), 1+i%2
		c.Nodes = append(c.Nodes, Node{
			ID: name, Hostname: name, Role: "worker", Active: true, Watched: true, Labels: map[string]string{"pool": strconv.Itoa(i % 5)},
			Size: Resources{model.Cores(4 * scale), model.Bytes(16*scale) * model.GiB}, Platform: Platform{"linux", "x86_64"},
		})
	}
	for i := range 2 * size {
		replicas, cpu := 1+random.IntN(9), model.Cores(0.05+0.35*random.Float64())
		if i == 2 {
			replicas = size
		}
		s := service("s"+strconv.Itoa(i), 0, strings.Repeat("?", replicas))
		load, _ := byDay(cpu, cpu*model.Cores(random.Float64())).Get()
		load.Memory = model.Bytes(64+random.IntN(1024)) * model.MiB
		s.Load, s.Rules.Platforms = model.Some(load), []Platform{{"linux", "arm64"}, {"linux", "amd64"}}
		first := random.IntN(size/5) * 5
		if i%10 == 0 {
			s.Rules.Constraints = []string{"node.labels.pool==0"}
		} else {
			first += 1 + random.IntN(4)
		}
		if i%5 == 1 {
			s.Reserved.CPU = 3 * cpu
		}
		for task := range s.Tasks {
			s.Tasks[task].Node = c.Nodes[(first+5*task)%size].ID
		}
		c.Services = append(c.Services, s)
	}
	return c
}

func TestALargeClusterComesCloseToItsLowerBound(t *testing.T) {
	c := farm(100)
	var demand model.Cores
	for i := range c.Services {
		demand += c.Services[i].peak().CPU * model.Cores(c.Services[i].Replicas)
	}
	for _, tolerate := range []int{1, 3} {
		// The pool and the other nodes may each need their own spare ones.
		plan, bound := Consolidate(c, tolerate), int(demand/(8*full))+1+tolerate
		if kept := len(plan.Keep); kept < bound || kept > bound+2+2*tolerate || plan.Exhaustive {
			t.Errorf("to lose %d it keeps %d nodes, and no plan can keep fewer than %d", tolerate, kept, bound)
		}
	}
}

func BenchmarkConsolidate1000Nodes(b *testing.B) {
	c := farm(1000)
	for _, tolerate := range []int{0, 1, 2, 10} {
		b.Run("tolerate="+strconv.Itoa(tolerate), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(len(Consolidate(c, tolerate).Keep)), "nodes-kept")
			}
		})
	}
}
