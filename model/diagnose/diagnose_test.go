package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/slo"
)

const (
	ms           = time.Millisecond
	windowLength = 5 * time.Second
)

var frontSLO = model.SLO{Quantile: 0.95, Target: 100 * ms}

// service is what the kernel and packets show of one service.
type service struct {
	throttled, cpuWait, diskWait, link float64
	cores                              model.Cores
	reads, rereads                     model.Bytes
	// Of each 100 requests, slow take this long, and the others 5 ms.
	slow int
	took time.Duration
	// rate is its requests a second, and wait how long its slowest calls take.
	rate      int
	wait, own time.Duration
}

// chain is front, which has an SLO and calls mid, which calls back. The job runs beside them.
type chain struct{ front, mid, back, job service }

var serviceNames = []string{"front", "mid", "back", "job"}

func (c *chain) services() []*service { return []*service{&c.front, &c.mid, &c.back, &c.job} }

// slows adds to the time of the slow requests of one service, and of those that wait on it.
func (c *chain) slows(victim *service, slow int, by time.Duration) {
	for _, s := range c.services() {
		if s.slow, s.took = max(s.slow, slow), s.took+by; s == victim {
			return
		}
		s.wait += by
	}
}

func (*chain) Service(string) (string, bool)              { return "", false }
func (*chain) Share(string) model.Optional[model.Latency] { return model.Optional[model.Latency]{} }
func (*chain) Callees(string) []string                    { return nil }

func (c *chain) Bottleneck(name string, _ model.SLO) (calls.Bottleneck, bool) {
	at := slices.Index(serviceNames, name)
	s := c.services()[at]
	if s.wait == 0 {
		return calls.Bottleneck{}, false
	}
	share := float64(s.wait) / float64(s.took)
	return calls.Bottleneck{Callee: serviceNames[at+1], Fault: calls.Slow, Direct: true, Share: share, Wait: s.wait, Own: s.own}, share >= 0.5
}

func (c *chain) WaitShare(name string, objective model.SLO) model.Optional[float64] {
	h, _ := c.Bottleneck(name, objective)
	return model.Some(h.Share)
}

func (s *service) tally(host *Host, name string) *Tally {
	const limit = 32 * model.MiB
	report := &model.ContainerReport{ID: name, Service: name, Limits: model.Limits{Memory: model.LimitOf(limit), Egress: model.LimitOf[model.Bitrate](8e6)}}
	report.Disk = model.DiskUse{Wait: model.Some(s.diskWait), Devices: map[model.Device]model.IO{"8:0": {ReadBytes: s.reads + s.rereads}}}
	if name == "front" {
		report.Labels.SLO = model.Some(frontSLO)
	}
	t := NewTally()
	t.AddSample(host, report, model.Usage{
		CPU: s.cores, Throttled: s.throttled, CPUPressure: model.Some(s.cpuWait), Charged: limit,
		RefaultRate: model.Some(s.rereads), TrafficRate: model.Some(model.Traffic{Sent: model.Bytes(s.link * 1e6)}),
	})
	var reading slo.Reading
	all := cmp.Or(s.rate, 20) * int(windowLength.Seconds())
	slow := all * s.slow / 100
	bins := slices.DeleteFunc(model.Histogram{{Duration: 5 * ms, Count: all - slow}, {Duration: s.took, Count: slow}}, func(b model.Bin) bool { return b.Count == 0 })
	reading.Ports = []model.PortTimings{{Timings: model.Timings{Succeeded: bins}}}
	t.AddReading(reading)
	return t
}

// diagnose returns the round of one window. before is front's earlier windows.
func (c *chain) diagnose(predictor Predictor, before ...slo.Requests) *Round {
	var inputs []Input
	host := &Host{CPUs: "0"}
	for i, s := range c.services() {
		t := s.tally(host, serviceNames[i])
		inputs = append(inputs, Input{Name: serviceNames[i], Tally: t, Eligible: t.Replicas})
	}
	inputs[0].Recent = before
	r := NewRound(now, windowLength, c, inputs)
	r.Diagnose(predictor)
	return r
}

func diagnosisOf(s *Subject) *Diagnosis { return cmp.Or(s.Trouble, new(s.Untroubled())) }

// named lists every cause that the services of the chain have, as in "front downstream mid, mid cpu job".
func named(r *Round) string {
	var all []string
	for _, s := range r.Subjects[:3] {
		d := diagnosisOf(s)
		for _, f := range append([]Factor{{Cause: d.Cause, Callee: d.Callee, Culprit: d.Culprit}}, d.Also...) {
			if f.Cause != model.CauseNone {
				all = append(all, strings.TrimSpace(s.Name+" "+string(f.Cause)+" "+f.Callee+f.Culprit))
			}
		}
	}
	return strings.Join(all, ", ")
}

// A fault makes one service of a chain slow enough to miss the SLO.
type fault func(*chain, *service)

func cpuLimit(c *chain, s *service)       { s.throttled, s.cpuWait = 0.4, 0.35; c.slows(s, 30, 150*ms) }
func noisyNeighbour(c *chain, s *service) { s.cpuWait, c.job.cores = 0.6, 0.9; c.slows(s, 30, 150*ms) }
func smallMemory(c *chain, s *service) {
	s.rereads, s.throttled = 8*model.MiB, 0.5
	c.slows(s, 30, 150*ms)
}
func busyDisk(c *chain, s *service) { s.diskWait, c.job.reads = 0.6, model.GiB; c.slows(s, 30, 150*ms) }
func busyLink(c *chain, s *service) { s.link = 0.6; c.slows(s, 30, 150*ms) }
func sleep(c *chain, s *service)    { s.own = 150 * ms; c.slows(s, 100, s.own) }

func TestEveryCauseIsNamedAndNoOther(t *testing.T) {
	type on = [3][]fault
	lightly := func(change func(*service)) fault { return func(_ *chain, s *service) { change(s) } }
	for name, test := range map[string]struct {
		faults on
		want   string
	}{
		"healthy":         {on{}, ""},
		"a CPU limit":     {on{{cpuLimit}}, "front cpu"},
		"a neighbour":     {on{1: {noisyNeighbour}}, "front downstream mid, mid cpu job"},
		"memory":          {on{1: {smallMemory}}, "front downstream mid, mid memory"},
		"a disk":          {on{2: {busyDisk}}, "front downstream back, mid downstream back, back disk job"},
		"a link not full": {on{1: {busyLink}}, "front downstream mid, mid network"},
		"a slow callee":   {on{1: {sleep}}, "front downstream mid"},

		"a neighbour, and a little throttling":   {on{{noisyNeighbour, lightly(func(s *service) { s.throttled = 0.09 })}}, "front cpu job"},
		"a link, and a little throttling":        {on{{busyLink, lightly(func(s *service) { s.throttled = 0.07 })}}, "front network"},
		"a slow callee that is a bit throttled":  {on{1: {sleep, lightly(func(s *service) { s.throttled = 0.15 })}}, "front downstream mid"},
		"a slow callee with many small answers":  {on{1: {sleep, lightly(func(s *service) { s.link, s.rate = 0.6, 2000 })}}, "front downstream mid"},
		"a slow callee of a caller that rereads": {on{{lightly(func(s *service) { s.rereads = 2 * model.MiB })}, {sleep}}, "front downstream mid"},
		"a stall, and a slight wait for a CPU":   {on{1: {func(c *chain, s *service) { s.cpuWait, s.rate = 0.03, 4; c.slows(s, 5, 110*ms); c.front.slow = 20 }}}, "front downstream mid"},

		"a limit and a disk":            {on{{cpuLimit, busyDisk}}, "front disk job, front cpu"},
		"memory and a link":             {on{{smallMemory, busyLink}}, "front memory, front network"},
		"memory on a busy disk":         {on{{smallMemory, busyDisk}}, "front disk job, front memory"},
		"memory and a neighbour":        {on{{smallMemory, noisyNeighbour, lightly(func(s *service) { s.throttled = 0 })}}, "front memory, front cpu job"},
		"a disk and a slow callee":      {on{{busyDisk}, {sleep}}, "front downstream mid, front disk job"},
		"mostly its own, and a callee":  {on{{cpuLimit, cpuLimit}, 2: {sleep}}, "front cpu, front downstream back, mid downstream back"},
		"two callees":                   {on{1: {cpuLimit}, 2: {busyLink}}, "front downstream back, front downstream mid, mid downstream back, mid cpu, back network"},
		"a slow callee that also waits": {on{1: {sleep}, 2: {cpuLimit}}, "front downstream back, front downstream mid, mid downstream back, back cpu"},
		"slow by itself, and a callee":  {on{{sleep, sleep}, {cpuLimit}}, "front downstream mid, mid cpu"},
		"a link that hides in its caller's time": {
			on{{func(c *chain, s *service) { c.slows(s, 30, 70*ms) }}, {func(c *chain, s *service) { s.link = 0.6; c.slows(s, 30, 60*ms) }}},
			"front downstream mid, mid network"},
	} {
		var c chain
		for i, faults := range test.faults {
			for _, inject := range faults {
				inject(&c, c.services()[i])
			}
		}
		if got := named(c.diagnose(NoModel{})); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestABorderlineMissHasACauseButIsNoTrouble(t *testing.T) {
	burst, calm := slo.Requests{Fast: 75, Slow: 25}, slo.Requests{Fast: 100}
	for name, test := range map[string]struct {
		front  service
		before []slo.Requests
		want   string
	}{
		"over by chance, and throttled":    {service{throttled: 0.15, cpuWait: 0.2, slow: 7, took: 130 * ms}, nil, "front cpu"},
		"over by chance alone":             {service{slow: 7, took: 130 * ms}, nil, ""},
		"between bursts":                   {service{throttled: 0.2, cpuWait: 0.2, slow: 20, took: 70 * ms}, []slo.Requests{calm, burst}, "front cpu"},
		"long after a burst":               {service{throttled: 0.2, cpuWait: 0.2, slow: 20, took: 70 * ms}, []slo.Requests{calm, calm, burst}, ""},
		"after a shortage that has ended":  {service{}, []slo.Requests{burst}, ""},
		"late only in the answer's body":   {service{link: 0.6, slow: 20, took: 85 * ms}, nil, "front network"},
		"a link filled by something else":  {service{link: 0.6, rate: 1}, nil, ""},
		"throttled, and inside throughout": {service{throttled: 0.4, cpuWait: 0.4, slow: 20, took: 70 * ms}, []slo.Requests{calm}, ""},
	} {
		c := chain{front: test.front}
		if r := c.diagnose(NoModel{}, test.before...); named(r) != test.want || diagnosisOf(r.Subjects[0]).Trouble {
			t.Errorf("%s: got %+v", name, diagnosisOf(r.Subjects[0]))
		}
	}
}

// blames is a model that always puts a miss down to one cause.
type blames model.Cause

func (blames) PredictsMiss(*Window) bool { return true }

func (b blames) Predict(*Window) *Prediction {
	return &Prediction{Margin: 1, Contributions: []Contribution{{Cause: model.Cause(b), SHAP: 1}}}
}

func TestAModelOnlyOrdersTheCauses(t *testing.T) {
	faults := []fault{cpuLimit, noisyNeighbour, smallMemory, busyDisk, busyLink}
	rapid.Check(t, func(t *rapid.T) {
		c := chain{front: service{throttled: rapid.Float64Range(0, 0.09).Draw(t, "throttled")}}
		for range rapid.IntRange(1, 2).Draw(t, "faults") {
			faults[rapid.IntRange(0, len(faults)-1).Draw(t, "kind")](&c, c.services()[rapid.IntRange(0, 2).Draw(t, "victim")])
		}
		causes := func(predictor Predictor) []string {
			return slices.Sorted(slices.Values(strings.Split(named(c.diagnose(predictor)), ", ")))
		}
		favourite := rapid.SampledFrom(append(ownCauses[:], model.CauseDownstream)).Draw(t, "favourite")
		if with, without := causes(blames(favourite)), causes(NoModel{}); !slices.Equal(with, without) {
			t.Fatalf("a model that blames %s names %v, and the evidence %v", favourite, with, without)
		}
	})
}
