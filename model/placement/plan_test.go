package placement

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// nodes returns idle nodes a, b, c and so on, of one core and 1 GiB.
func nodes(n int) (all []Node) {
	for i := range n {
		name := string(rune('a' + i))
		all = append(all, Node{ID: name, Hostname: name, Role: "worker", Active: true, Watched: true, Size: Resources{1, model.GiB}})
	}
	return all
}

// service has a task on the node of each letter, and has opted in to being moved.
func service(name string, cpu model.Cores, on string) Service {
	s := Service{
		Spec: Spec{Name: name, Replicas: len(on)}, ID: name, Fingerprint: "v1", Load: model.Some(Flat(Resources{cpu, 64 * model.MiB})),
		Labels: model.RawLabels{"trimtab.enable": "true", "trimtab.placement.allow": "singleton"},
	}
	for i, node := range on {
		s.Tasks = append(s.Tasks, Task{ID: name + strconv.Itoa(i), Slot: i + 1, Node: string(node), State: Running, Health: Passing, Wanted: true})
	}
	return s
}

func brief(moves []Move) string {
	var words []string
	for _, m := range moves {
		words = append(words, fmt.Sprintf("%s %s>%s %s", m.Service, m.From, m.To, m.Cause))
	}
	return strings.Join(words, ", ")
}

func canMake(c Cluster, m Move) bool {
	_, err := newLayout(c).recheck(m)
	return err == nil
}

func byDay(day, night model.Cores) model.Optional[Load] {
	load := Flat(Resources{CPU: night})
	for hour := 8; hour < 20; hour++ {
		load.CPU[hour] = day
	}
	return model.Some(load)
}

// In each case web shares a with db, which cannot move, and b and c have a little work.
func TestWhereATaskGoes(t *testing.T) {
	const toB, toC = "web a>b cpu", "web a>c cpu"
	for _, test := range []struct {
		name       string
		change     func(c *Cluster, web *Service)
		want, held string
	}{
		{"to the emptiest node", func(*Cluster, *Service) {}, toB, ""},
		{"not for a small gain", func(_ *Cluster, web *Service) { web.Load = model.Some(Flat(Resources{CPU: 0.005})) }, "", ""},
		{"beside what is busy at other hours", func(c *Cluster, web *Service) {
			web.Load, c.Services[2].Load, c.Services[3].Load = byDay(0.4, 0), byDay(0.2, 0), byDay(0, 0.3)
		}, toC, ""},
		{"beside what it calls", func(_ *Cluster, web *Service) { web.Peers = []Peer{{"on-c", 1}} }, toC, ""},
		{"not for its calls alone", func(c *Cluster, web *Service) {
			web.Peers, c.Services[1].Load = []Peer{{"on-c", 1}}, model.Some(Load{})
		}, "", ""},
		{"not to a drained node", func(c *Cluster, _ *Service) { c.Nodes[1].Active = false }, toC, ""},
		{"not to a node with no agent", func(c *Cluster, _ *Service) { c.Nodes[1].Watched = false }, toC, ""},
		{"not beside what is unmeasured", func(c *Cluster, _ *Service) { c.Services[2].Load = model.Optional[Load]{} }, toC, ""},
		{"not beside an unmeasured container", func(c *Cluster, _ *Service) { c.Nodes[1].Unmeasured = true }, toC, ""},
		{"not under a tight parent cgroup", func(c *Cluster, _ *Service) { c.Nodes[1].Ceiling = model.LimitOf[model.Cores](0.5) }, toC, ""},
		{"not beside busy containers that are not Swarm's", func(c *Cluster, _ *Service) { c.Nodes[1].Others = Flat(Resources{CPU: 0.5}) }, toC, ""},
		{"not where memory is short", func(c *Cluster, _ *Service) { c.Nodes[1].Others.Memory = 750 * model.MiB }, toC, ""},
		{"not where reservations are full", func(c *Cluster, web *Service) { web.Reserved.CPU, c.Services[2].Reserved.CPU = 0.5, 0.6 }, toC, ""},
		{"not where its port is taken", func(c *Cluster, web *Service) {
			web.Rules.HostPorts, c.Services[2].Rules.HostPorts = []string{"80/tcp"}, []string{"80/tcp"}
		}, toC, ""},
		{"within its constraints", func(_ *Cluster, web *Service) { web.Rules.Constraints = []string{"Node.Hostname != B"} }, toC, ""},
		{"within its zone", func(c *Cluster, web *Service) {
			web.Rules.Spread, c.Nodes[1].Labels = []string{"node.labels.zone"}, map[string]string{"zone": "far"}
		}, toC, ""},
		{"where its image runs", func(c *Cluster, web *Service) {
			web.Rules.Platforms = []Platform{{Arch: "amd64"}}
			c.Nodes[0].Platform.Arch, c.Nodes[1].Platform.Arch, c.Nodes[2].Platform.Arch = "x86_64", "aarch64", "x86_64"
		}, toC, ""},
		{"never beside its own replica", func(_ *Cluster, web *Service) { *web = service("web", 0.3, "ab") }, toC, ""},
		{"a global service stays", func(_ *Cluster, web *Service) { web.Fixed = "it is a global service" }, "", "global"},
		{"a local volume stays", func(_ *Cluster, web *Service) {
			web.Storage, web.Labels["trimtab.placement.allow"] = LocalVolume, "singleton,mounts"
		}, "", "local volume"},
		{"a rollout stays", func(_ *Cluster, web *Service) { web.RollingOut = true }, "", "rollout"},
		{"a pause stays", func(_ *Cluster, web *Service) { web.Paused = true }, "", "paused"},
		{"a missing replica stays", func(_ *Cluster, web *Service) { web.Replicas = 2 }, "", "not all"},
		{"an unhealthy replica stays", func(_ *Cluster, web *Service) { web.Tasks[0].Health = Failing }, "", "healthy"},
		{"a task that no agent has seen stays", func(_ *Cluster, web *Service) { web.Tasks[0].Health = Unreported }, "", "healthy"},
		{"outdated tasks stay", func(_ *Cluster, web *Service) { web.Outdated = true }, "", "--force"},
		{"a spec that rules it out stays", func(_ *Cluster, web *Service) { web.Unmovable = "its slot" }, "", "its slot"},
		{"not with no health check", func(_ *Cluster, web *Service) { web.Tasks[0].Health = Unchecked }, "", ""},
		{"with a health check that only the spec shows", func(_ *Cluster, web *Service) { web.Tasks[0].Health, web.HealthCheck = Unchecked, true }, toB, ""},
		{"with no health check, if a label allows it", func(_ *Cluster, web *Service) {
			web.Tasks[0].Health, web.Labels["trimtab.placement.allow"] = Unchecked, "singleton,no-healthcheck"
		}, toB, ""},
		{"a strange constraint stays", func(_ *Cluster, web *Service) { web.Rules.Constraints = []string{"node.moon==full"} }, "", "node.moon"},
		{"a stale node's tasks stay", func(c *Cluster, _ *Service) { c.Nodes[0].Watched = false }, "", "no agent reports from a"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := Cluster{nodes(3), []Service{service("web", 0.3, "a"), service("db", 0.5, "a"), service("on-b", 0.05, "b"), service("on-c", 0.1, "c")}}
			for i := 1; i < len(c.Services); i++ {
				c.Services[i].Storage = LocalVolume
			}
			test.change(&c, &c.Services[0])
			p := Make(c, 10)
			at := slices.IndexFunc(p.Held, func(h Held) bool { return h.Service == "web" })
			if brief(p.Moves) != test.want || (at >= 0) != (test.held != "") || at >= 0 && !strings.Contains(p.Held[at].Reason, test.held) {
				t.Errorf("got %q, with %v held", brief(p.Moves), p.Held)
			}
		})
	}
}

func TestWhatMakesAMoveDue(t *testing.T) {
	hungry := service("cache", 0, "a")
	hungry.Load = model.Some(Load{Memory: 700 * model.MiB})
	var crumbs []Service
	for i := range 12 {
		crumbs = append(crumbs, service("s"+strconv.Itoa(10+i), 0.04, "a"))
		crumbs[i].Load = model.Some(Flat(Resources{CPU: 0.04}))
	}
	for _, test := range []struct {
		name     string
		services []Service
		want     string
	}{
		{"balanced", []Service{service("x", 0.4, "a"), service("y", 0.35, "b"), service("z", 0.1, "ab")}, ""},
		{"one big task only changes sides", []Service{service("x", 0.7, "a"), service("y", 0.01, "b")}, ""},
		{"an empty node", []Service{service("x", 0, "a"), service("y", 0, "a")}, "x a>b empty-node"},
		{"replicas on one node", []Service{service("x", 0, "aaaa")}, "x a>b spread, x a>b spread"},
		{"memory", []Service{hungry, service("x", 0, "ab"), service("y", 0, "a")}, "cache a>b memory"},
		{"many small tasks", append(crumbs, service("y", 0.1, "b")), "s10 a>b cpu, s11 a>b cpu, s12 a>b cpu"},
	} {
		if got := brief(Make(Cluster{nodes(2), test.services}, 10).Moves); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestWhoeverHasNotOptedInGetsAdvice(t *testing.T) {
	for _, test := range []struct {
		labels  model.RawLabels
		storage Storage
		needs   string
	}{
		{nil, Stateless, "trimtab.enable=true and trimtab.placement.allow=singleton"},
		{model.RawLabels{"trimtab.placement.allow": "singleton"}, Stateless, "trimtab.enable=true"},
		{model.RawLabels{"trimtab.enable": "true"}, Stateless, "trimtab.placement.allow=singleton"},
		{model.RawLabels{"trimtab.enable": "true", "trimtab.placement.allow": "singleton"}, Mounts, "trimtab.placement.allow=singleton,mounts"},
		{model.RawLabels{"trimtab.enable": "true", "Trimtab.Placement.Allow": "Mounts; Singleton"}, Mounts, ""},
	} {
		c := Cluster{nodes(2), []Service{service("web", 0.4, "a"), service("db", 0.4, "a")}}
		c.Services[0].Labels, c.Services[0].Storage, c.Services[1].Storage = test.labels, test.storage, LocalVolume
		p := Make(c, 10)
		if all := slices.Concat(p.Moves, p.Advice); len(all) != 1 || all[0].Needs != test.needs || (len(p.Moves) == 1) != (test.needs == "") {
			t.Errorf("%v: got the moves %+v and the advice %+v", test.labels, p.Moves, p.Advice)
		}
	}
}

func TestAMissingHealthCheckIsNamedWithWhatElseIsNeeded(t *testing.T) {
	for on, want := range map[string]string{"a": "trimtab.placement.allow=singleton,no-healthcheck", "aa": "trimtab.placement.allow=no-healthcheck"} {
		s := service("web", 0.3, on)
		if s.Tasks[0].Health = Unchecked; s.missingLabels() != want {
			t.Errorf("on %s it needs %q", on, s.missingLabels())
		}
	}
}

// Three replicas on one node cannot be excluded safely, so one goes only if Swarm would choose it.
func TestWhichNodesCanGiveUpAReplica(t *testing.T) {
	for _, test := range []struct {
		on, from, to string
		limited, can bool
	}{
		{"aaa", "a", "c", false, true},
		{"aabbb", "a", "c", false, true},
		{"aaabbbb", "a", "c", false, false},
		{"aaabbb", "b", "c", false, true},
		{"aaabbb", "a", "c", false, false},
		{"aaabb", "a", "b", false, false},
		{"aaab", "a", "b", false, true},
		{"aaab", "a", "b", true, false},
		{"aaab", "a", "c", true, true},
	} {
		c := Cluster{nodes(3), []Service{service("web", 0, test.on)}}
		c.Services[0].LimitedRestarts = test.limited
		if _, err := newLayout(c).recheck(Move{ServiceID: "web", FromID: test.from, ToID: test.to}); (err == nil) != test.can {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestAutomaticMovesWait(t *testing.T) {
	now := time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	old, recent := now.Add(-25*time.Hour), now.Add(-time.Hour)
	ours := func(outcome Outcome, fingerprint string, ended time.Time) Log {
		return Log{Done: []Record{{Move: Move{ServiceID: "web"}, Outcome: outcome, Ended: ended, Fingerprint: fingerprint, Deployed: old}}}
	}
	for _, test := range []struct {
		name     string
		label    string
		deployed time.Time
		log      Log
		due      bool
	}{
		{"settled", "auto", old, Log{}, true},
		{"no label", "", old, Log{}, false},
		{"just deployed", "auto", recent, Log{}, false},
		{"updated only by a move", "auto", recent, ours(Moved, "v1", recent), true},
		{"changed since a move", "auto", recent, ours(Moved, "v0", recent), false},
		{"deployed as it was since a move", "auto", recent, ours(Moved, "v1", recent.Add(-time.Hour)), false},
		{"a move was undone", "auto", recent, ours(Undone, "v1", recent), false},
	} {
		c := Cluster{nodes(2), []Service{service("web", 0.3, "aa")}}
		if c.Services[0].Deployed = test.deployed; test.label != "" {
			c.Services[0].Labels["trimtab.placement"] = test.label
		}
		if due := len((&Unattended{Now: now, Log: test.log}).Next(c, 1)) > 0; due != test.due {
			t.Errorf("%s: due is %v", test.name, due)
		}
	}
}

func TestConstraints(t *testing.T) {
	n := &Node{ID: "x1", Hostname: "Web-1", Role: "manager", Addr: "10.0.0.5", Platform: Platform{"linux", "x86_64"},
		Labels: map[string]string{"Disk": "ssd"}, EngineLabels: map[string]string{"os": "debian"}}
	for text, want := range map[string]bool{
		"node.id==x1": true, "node.hostname == web-1": true, "node.role!=manager": false, "node.ip==10.0.0.0/24": true,
		"node.ip!=10.0.0.5": false, "node.ip!=nonsense": false, "node.labels.Disk==SSD": true, "node.labels.disk==ssd": false,
		"node.labels.gpu!=yes": true, "engine.labels.os==debian": true, "node.platform.os==linux": true, "node.platform.arch==arm64": false,
	} {
		if parsed, err := parseConstraints([]string{text}); err != nil || parsed[0].holds(n) != want {
			t.Errorf("%s: want %v (%v)", text, want, err)
		}
	}
}

func drawCluster(t *rapid.T) Cluster {
	c := Cluster{Nodes: nodes(rapid.IntRange(1, 6).Draw(t, "nodes"))}
	for i := range c.Nodes {
		c.Nodes[i].Size.CPU = model.Cores(rapid.IntRange(1, 4).Draw(t, "cores"))
		c.Nodes[i].Active = rapid.IntRange(0, 5).Draw(t, "active") > 0
	}
	anyNode := rapid.Map(rapid.IntRange(0, len(c.Nodes)-1), func(i int) rune { return rune('a' + i) })
	share := rapid.Map(rapid.IntRange(0, 40), func(n int) model.Cores { return model.Cores(n) / 100 })
	for i := range rapid.IntRange(0, 10).Draw(t, "services") {
		s := service("s"+strconv.Itoa(i), 0, rapid.StringOfN(anyNode, 1, 5, -1).Draw(t, "on"))
		load, _ := byDay(share.Draw(t, "day"), share.Draw(t, "night")).Get()
		load.Memory = model.Bytes(rapid.IntRange(0, 300).Draw(t, "memory")) * model.MiB
		if turn := rapid.IntRange(-3, 2).Draw(t, "turn"); turn >= 0 {
			load.Samples = inTurn(turn, 2*slices.Max(load.CPU[:])).Or(Load{}).Samples
		}
		s.Load, s.Reserved.CPU, s.Rules.MaxPerNode = model.Some(load), share.Draw(t, "reserved"), rapid.IntRange(0, 2).Draw(t, "most")
		s.Peers = []Peer{{"s" + strconv.Itoa(i/2), 1}}
		if rapid.Bool().Draw(t, "constrained") {
			s.Rules.Constraints = []string{"node.hostname!=" + string(anyNode.Draw(t, "banned"))}
		}
		c.Services = append(c.Services, s)
	}
	return c
}

func TestEveryMoveIsForcedAndLawfulAndPlansComeToAnEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t)
		for round := 0; ; round++ {
			p := Make(c, 1000)
			if again := Make(c, 1000); !reflect.DeepEqual(p, again) {
				t.Fatalf("planned %q and then %q", brief(p.Moves), brief(again.Moves))
			}
			if len(p.Moves) == 0 {
				return
			}
			if round == 20 {
				t.Fatalf("still moving: %s", brief(p.Moves))
			}
			for i, m := range p.Moves {
				// A plan cannot foresee the slots of the tasks that it adds, so a later move may be refused.
				if i > 0 && !canMake(c, m) {
					break
				}
				s := c.Find(m.ServiceID)
				if r := newSwarm(t, c, m).run(nil); r.Outcome != Moved {
					t.Fatalf("%+v ended as %+v", m, r)
				}
				checkLawful(t, c, s, m.ToID)
			}
		}
	})
}

func checkLawful(t *rapid.T, c Cluster, moved *Service, to string) {
	node := c.Nodes[to[0]-'a']
	var reserved model.Cores
	replicas := 0
	for i := range c.Services {
		for _, host := range c.Services[i].hosts() {
			if host == to {
				if reserved += c.Services[i].Reserved.CPU; &c.Services[i] == moved {
					replicas++
				}
			}
		}
	}
	if most := moved.Rules.MaxPerNode; !node.Active || reserved > node.Size.CPU+1e-6 || most > 0 && replicas > most || slices.Contains(moved.Rules.Constraints, "node.hostname!="+to) {
		t.Fatalf("%s may not go to %+v, which then has %d of it and %v reserved", moved.Name, node, replicas, reserved)
	}
}

func TestFirstPlacement(t *testing.T) {
	fresh := func(name string, replicas int, cpu model.Cores) Service {
		return Service{Spec: Spec{Name: name, Replicas: replicas, Reserved: Resources{CPU: cpu}}}
	}
	c := Cluster{nodes(3), []Service{service("other", 0.5, "a"), service("big", 0.9, "b")}}
	stack := []Service{fresh("small", 1, 0.1), fresh("big", 1, 0.6), fresh("pair", 2, 0.2), fresh("db", 1, 0)}
	stack[3].Storage = LocalVolume
	first, err := Place(c, stack)
	var got []string
	for _, s := range first.Services {
		got = append(got, fmt.Sprint(s.Service, s.Nodes, s.Constraints))
	}
	if want := []string{"big[b] [node.id==b]", "db[] []", "pair[a c] [node.id!=b]", "small[c] [node.id==c]"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Place(c, []Service{fresh("huge", 4, 0.6)}); err == nil || !strings.Contains(err.Error(), "place huge") {
		t.Errorf("a stack that does not fit: %v", err)
	}
}
