package incident

import (
	"maps"
	"time"

	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/route"
)

const (
	// A node is gone after nodeSilence, which outlasts a restart of its agent. If it has been silent for more than
	// oldSilence and has no incident, another coordinator may know why.
	nodeSilence, oldSilence = 20 * time.Second, 5 * time.Minute
	// leastShed is the fewest requests that gateways must refuse within route.ShedWindow.
	leastShed = 10
	// maxDeploys is enough for the replicas that a deploy creates while an incident opens.
	maxDeploys = 32
	// forgetAfter is how long a service that has gone is remembered.
	forgetAfter = deployWithin
)

// Cluster is the present state of everything but requests.
type Cluster struct {
	Nodes    []Node
	Services []placement.Service
	// SwarmNodes is empty outside a Swarm.
	SwarmNodes []placement.Node
	Gateways   []route.Report
}

// Node is an agent's latest report.
type Node struct {
	*model.Report
	// Heard is when the report came, by the coordinator's clock. Gone is set if that is too long ago for it to count.
	Heard time.Time
	Gone  bool
}

// local converts a time from the agent's clock to the coordinator's.
func (n *Node) local(t time.Time) time.Time { return n.Heard.Add(-max(n.Time.Sub(t), 0)) }

// survey is a cluster at one step, by service.
type survey struct {
	Cluster
	now time.Time
	// span is the time since the step before.
	span time.Duration
	// watched holds the nodes whose containers are known.
	watched  map[string]bool
	services map[string]*deployment
}

// deployment is a service on the watched nodes.
type deployment struct {
	running, stopped []instance
	// swarm is nil unless it is a Swarm service.
	swarm    *placement.Service
	deployed time.Time
	// kills sums the agents' counts, and kill is the latest.
	kills int64
	kill  kill
}

// instance is a container with its node. A running one has no state.
type instance struct {
	*model.ContainerReport
	node   *Node
	state  model.RunState
	exited time.Time
}

type kill struct {
	model.OOMKills
	node *Node
	// at is its time by the coordinator's clock.
	at time.Time
}

func newSurvey(now time.Time, span time.Duration, c Cluster) *survey {
	s := &survey{Cluster: c, now: now, span: span, watched: map[string]bool{}, services: map[string]*deployment{}}
	for i := range c.Nodes {
		if n := &c.Nodes[i]; !n.Gone && problem(n.Problems, model.ProblemEngine) == "" {
			s.addNode(n)
		}
	}
	for i := range c.Services {
		v := s.service(c.Services[i].Name)
		v.swarm, v.deployed = &c.Services[i], c.Services[i].RolledOut
	}
	return s
}

func (s *survey) addNode(n *Node) {
	s.watched[n.Node] = true
	add := func(list *[]instance, v *deployment, c instance) {
		if *list = append(*list, c); !c.Deployed.IsZero() && n.local(c.Deployed).After(v.deployed) {
			v.deployed = n.local(c.Deployed)
		}
	}
	for i := range n.Containers {
		v := s.service(n.Containers[i].Service)
		add(&v.running, v, instance{ContainerReport: &n.Containers[i], node: n})
	}
	for i := range n.Stopped {
		c := &n.Stopped[i]
		v := s.service(c.Service)
		add(&v.stopped, v, instance{&c.ContainerReport, n, c.State, n.local(c.Exited)})
	}
	for _, k := range n.OOMKills {
		v := s.service(k.Service)
		v.kills += k.Count
		if at := n.local(k.Last); at.After(v.kill.at) {
			v.kill = kill{k, n, at}
		}
	}
}

func (s *survey) service(name string) *deployment {
	if s.services[name] == nil {
		s.services[name] = &deployment{}
	}
	return s.services[name]
}

// whole reports whether a Swarm service has all its replicas. A global service has no count to go by.
func (v *deployment) whole() bool {
	return v.swarm != nil && !v.swarm.Global && len(v.running) >= max(v.swarm.Replicas, 1)
}

// replaced reports whether Swarm has made up for a container that failed.
func (v *deployment) replaced(c instance) bool {
	return v.swarm != nil && v.swarm.Replaced(c.exited, len(v.running))
}

// problem returns the message of the problem that has a code, or "".
func problem(problems []model.Problem, code model.ProblemCode) string {
	for _, p := range problems {
		if p.Code == code {
			return p.Message
		}
	}
	return ""
}

// learn notes what a later incident may need to know.
func (d *Detector) learn(s *survey) {
	for name, v := range s.services {
		known := d.service(s.now, name)
		// A time from another clock shifts a little from one report to the next.
		if n := len(known.deploys); n == 0 || v.deployed.Sub(known.deploys[n-1]) > time.Second {
			known.deploys = append(known.deploys[max(n+1-maxDeploys, 0):], v.deployed)
		}
		if v.whole() {
			known.whole = s.now
		}
		// A task whose health check has yet to pass is not running to Swarm, but has a container.
		if v.swarm == nil || !v.swarm.Unstarted || len(v.running) > 0 {
			known.unstarted = time.Time{}
		} else if known.unstarted.IsZero() {
			known.unstarted = s.now
		}
	}
	for i := range s.Services {
		d.learnReplicas(s.now, &s.Services[i])
	}
	maps.DeleteFunc(d.services, func(_ string, v *service) bool { return s.now.Sub(v.seen) > forgetAfter })
}

// checkNodes finds the nodes that fell silent although nobody stopped, drained or removed them.
func (d *Detector) checkNodes(s *survey) {
	excused := map[string]Ending{}
	for i := range s.Nodes {
		n := &s.Nodes[i]
		k := key{node: n.Node, kind: NodeGone}
		switch silence := s.now.Sub(n.Heard); {
		case silence < nodeSilence:
			excused[n.Node] = Recovered
		case n.Leaving:
			excused[n.Node] = Stopped
		case d.watches[k] == nil && silence < oldSilence && !s.retired(n.Node, n.SwarmNode):
			w := d.trouble(k, n.Heard, s.now, opensAfter)
			w.SwarmNode, w.Impact.Containers = n.SwarmNode, len(n.Containers)
		}
	}
	// A node that this coordinator has never heard from, or has forgotten, is still gone.
	for k, w := range d.watches {
		switch {
		case k.kind != NodeGone:
		case excused[k.node] != "":
			d.relieve(k, s.span, excused[k.node])
		case s.retired(k.node, w.SwarmNode):
			d.relieve(k, s.span, Stopped)
		default:
			d.presume(s, w)
		}
	}
}

// presume goes on with trouble that no report shows any longer, and that nothing has ended.
func (d *Detector) presume(s *survey, w *watch) {
	if s.now.Sub(w.Began) < giveUpAfter {
		d.trouble(w.key(), s.now, s.now, s.span)
	} else {
		d.relieve(w.key(), s.span, Unknown)
	}
}

// retired reports whether a node of the Swarm has been drained or removed. One that has joined again has a new id.
func (s *survey) retired(name, id string) bool {
	for i := range s.SwarmNodes {
		if n := &s.SwarmNodes[i]; n.ID == id || n.Hostname == name && n.Active {
			return n.Drained
		}
	}
	return id != "" && len(s.SwarmNodes) > 0
}

func (d *Detector) checkGateways(s *survey) {
	shed := map[string]int{}
	for i := range s.Gateways {
		for _, q := range s.Gateways[i].Queues {
			if v := s.services[q.Service]; v != nil {
				shed[q.Service] += max(q.Shed, 0)
			}
		}
	}
	for name, count := range shed {
		if k := (key{service: name, kind: Shedding}); count < leastShed {
			d.relieve(k, s.span, Recovered)
		} else {
			w := d.trouble(k, s.now, s.now, s.span)
			w.Impact.Shed = max(w.Impact.Shed, count)
		}
	}
	// Gateways that report and have no queue for a service have had no request for it.
	for k := range d.watches {
		if _, queued := shed[k.service]; k.kind == Shedding && !queued && len(s.Gateways) > 0 {
			d.relieve(k, s.span, Idle)
		}
	}
}
