// Package fleet makes up the reports of a large cluster, for benchmarks and tests of the coordinator.
//
// Each node runs ten containers. One belongs to a proxy that runs on every node, and nine to services with five replicas each.
// Those form stacks of four: web calls api, which calls db and cache. The proxy calls a web on its node. Proxy, web and api have SLOs.
// Every container is managed, and its packets show 20 requests a second. One stack in ten also sends spans. In one stack in fifty,
// db is throttled and slow, so that its callers miss their SLOs.
package fleet

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
)

// The shape of a fleet.
const (
	ContainersPerNode = 10
	// Step is what the number of nodes must be a multiple of, so that the stacks are whole.
	Step              = 20
	stackedPerNode    = ContainersPerNode - 1
	replicas          = 5
	requestsPerSecond = 20
	tracedEvery       = 10
	troubledEvery     = 50
	port              = 8080
)

// tier is a service's place in its stack.
type tier struct {
	name string
	// median is its usual latency, and slo its target, if it has one.
	median, slo time.Duration
	// calls holds how many places further on in the stack its callees are.
	calls []int
}

var tiers = []tier{
	{"web", 12 * time.Millisecond, 200 * time.Millisecond, []int{1}},
	{"api", 8 * time.Millisecond, 100 * time.Millisecond, []int{1, 2}},
	{"db", 3 * time.Millisecond, 0, nil},
	{"cache", 300 * time.Microsecond, 0, nil},
}

// Fleet is a number of nodes.
type Fleet int

// Services is how many services the fleet runs.
func (f Fleet) Services() int { return f.stacked() + 1 }

func (f Fleet) stacked() int { return int(f) * stackedPerNode / replicas }

// Troubled is how many of its services miss their SLOs.
func (f Fleet) Troubled() int {
	return 2 * ((f.stacked()/len(tiers) + troubledEvery - 1) / troubledEvery)
}

// service is a service's number in the fleet.
type service int

const proxy service = -1

func (s service) tier() tier {
	if s == proxy {
		return tier{"proxy", 13 * time.Millisecond, time.Second, nil}
	}
	return tiers[int(s)%len(tiers)]
}

func (s service) stack() int   { return int(s) / len(tiers) }
func (s service) name() string { return fmt.Sprintf("stack%d_%s", s.stack(), s.tier().name) }

func (s service) troubled() bool {
	return s != proxy && s.stack()%troubledEvery == 0 && s.tier().name != "cache"
}

// latency draws from a log-normal distribution.
func (s service) latency(random *rand.Rand) time.Duration {
	d := time.Duration(float64(s.tier().median) * math.Exp(random.NormFloat64()/2))
	if s.troubled() {
		d += 300 * time.Millisecond
	}
	return d
}

// Node makes one node's reports. It is not safe for concurrent use.
type Node struct {
	fleet      Fleet
	index      int
	random     *rand.Rand
	containers []model.ContainerReport
	spans      int64
}

// Node returns the node with an index from zero. The same seed gives the same reports.
func (f Fleet) Node(index int, seed uint64) *Node {
	n := &Node{fleet: f, index: index, random: rand.New(rand.NewPCG(seed, uint64(index)))}
	for i := range ContainersPerNode {
		n.containers = append(n.containers, n.container(n.slot(i)))
	}
	return n
}

// Name is the node's name in its reports.
func (n *Node) Name() string { return fmt.Sprint("node", n.index) }

// slot numbers a node's ith container within the fleet. The proxy's come after all the others.
func (n *Node) slot(i int) int {
	if i == stackedPerNode {
		return int(n.fleet)*stackedPerNode + n.index
	}
	return n.index*stackedPerNode + i
}

func (n *Node) service(slot int) service {
	if slot >= int(n.fleet)*stackedPerNode {
		return proxy
	}
	return service(slot % n.fleet.stacked())
}

// callees returns the slots that a container calls. Those in a stack may be on the next node.
func (n *Node) callees(slot int) (slots []int) {
	s := n.service(slot)
	if s == proxy {
		return []int{(n.slot(0) + len(tiers) - 1) / len(tiers) * len(tiers)}
	}
	for _, next := range s.tier().calls {
		slots = append(slots, slot+next)
	}
	return slots
}

func address(network byte, number int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, network, byte(number / 250), byte(1 + number%250)})
}

func (n *Node) container(slot int) model.ContainerReport {
	s, id := n.service(slot), fmt.Sprintf("%016x%016x%016x%016x", n.random.Uint64(), n.random.Uint64(), n.random.Uint64(), n.random.Uint64())
	limits := model.Limits{CPU: model.LimitOf[model.Cores](1), Memory: model.LimitOf(512 * model.MiB), Weight: model.Weight{Shares: 100}}
	c := model.ContainerReport{
		ID: id, Name: fmt.Sprintf("%s.%d.%.25s", s.name(), 1+slot/n.fleet.stacked(), id), Service: s.name(), ShortName: s.tier().name,
		Managed: true, Timed: true, Labels: model.Labels{Enable: true, Class: model.Silver}, OwnLabels: model.RawLabels{"trimtab.enable": "true"},
		Declared: model.Declared{CPU: limits.CPU, Memory: limits.Memory}, Limits: limits, Addresses: []model.Address{{IP: address(1, slot), Overlay: true}},
	}
	if target := s.tier().slo; target > 0 {
		c.Labels.SLO, c.OwnLabels["trimtab.slo"] = model.Some(model.SLO{Quantile: 0.99, Target: target}), target.String()
	}
	return c
}

// Report returns the report of the second that ends now. The caller fills in what it acknowledges of its policy.
func (n *Node) Report(now time.Time) model.Report {
	r := model.Report{
		Version: model.ExchangeVersion, Node: n.Name(), Time: now, Mode: model.ModeEnforce, Addresses: []netip.Addr{address(0, n.index)},
		Host: model.Host{Cgroups: "v2", CPUs: "0-7", Memory: 32 * model.GiB, MinShares: 1, DefaultShares: 100, MaxShares: 10_000},
		Room: model.Some(model.Room{CPU: 4, Memory: 8 * model.GiB}), Containers: slices.Clone(n.containers),
	}
	for i := range r.Containers {
		c, slot := &r.Containers[i], n.slot(i)
		s := n.service(slot)
		c.Usage, c.Disk.Wait = model.Some(n.usage(s)), model.Some(0.0)
		reading := model.PacketReading{Container: c.ID, Service: c.Service, Time: now}
		reading.Ports = []model.PortTimings{{Port: port, Timings: n.timings(s)}}
		for _, callee := range n.callees(slot) {
			reading.Calls = append(reading.Calls, model.CallTimings{Peer: netip.AddrPortFrom(address(1, callee), port), Timings: n.timings(n.service(callee))})
		}
		r.Packets = append(r.Packets, reading)
		if s.stack()%tracedEvery == 1 && s.tier().name == "web" {
			r.Spans = append(r.Spans, n.traces(now, s)...)
		}
	}
	n.spans += int64(len(r.Spans))
	r.SpanCounts.Accepted = n.spans
	return r
}

func (n *Node) usage(s service) model.Usage {
	cpu, memory := model.Cores(0.1+n.random.Float64()/5), 150*model.MiB+model.Bytes(n.random.Int64N(256))*4*model.KiB
	traffic := func() model.Optional[model.Traffic] {
		return model.Some(model.Traffic{Received: model.Bytes(n.random.Int64N(1e6)), Sent: model.Bytes(n.random.Int64N(1e6))})
	}
	u := model.Usage{
		CPU: cpu, CPUPeak: model.Some(1.5 * cpu), Memory: memory, Unreclaimable: memory / 2, Charged: memory + memory/4,
		CPUPressure: model.Some(n.random.Float64() / 100), MemoryPressure: model.Some(0.0), IOPressure: model.Some(0.0),
		RefaultRate: model.Some[model.Bytes](0), TrafficRate: traffic(), Traffic: traffic(),
		CPUTime: time.Duration(n.random.Int64N(int64(time.Hour))), Periods: n.random.Int64N(1e6), OOMKills: model.Some[int64](0),
	}
	if s.troubled() && s.tier().name == "db" {
		u.CPU, u.CPUPeak, u.Throttled = 1, model.Some[model.Cores](1), 0.9
	}
	return u
}

// timings draws one second's requests, and bins them as finely as the packet filter does.
func (n *Node) timings(s service) model.Timings {
	var all [requestsPerSecond]time.Duration
	for i := range all {
		const binsPerOctave = 16
		fraction, octave := math.Frexp(float64(s.latency(n.random)))
		all[i] = time.Duration(math.Ldexp((math.Floor(2*binsPerOctave*fraction)+0.5)/(2*binsPerOctave), octave))
	}
	slices.Sort(all[:])
	bins := make(model.Histogram, 0, len(all))
	for _, d := range all {
		if len(bins) == 0 || bins[len(bins)-1].Duration != d {
			bins = append(bins, model.Bin{Duration: d})
		}
		bins[len(bins)-1].Count++
	}
	return model.Timings{Succeeded: bins}
}

// traces samples half of web's requests, each with its call to api.
func (n *Node) traces(now time.Time, web service) (spans []model.Span) {
	for range requestsPerSecond / 2 {
		took := web.latency(n.random)
		root := model.Span{Trace: model.TraceID{Low: n.random.Uint64()}, ID: model.SpanID(n.random.Uint64()), Service: web.name(), Name: "get /",
			Kind: model.KindServer, Start: now.Add(-took), Duration: model.Some(took)}
		child := root
		child.ID, child.Parent, child.Service, child.Duration = root.ID+1, root.ID, (web + 1).name(), model.Some(took*2/3)
		spans = append(spans, root, child)
	}
	return spans
}
