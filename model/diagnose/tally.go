package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/slo"
)

// Anyone may send a span, so little is kept of the peers that they name.
const (
	maxPeers    = 8
	maxPeerName = 100
)

// justKilled is the age up to which an OOM kill belongs to the window of the report that lists it.
const justKilled = 2 * time.Second

// Tally sums up one service's samples and requests in one window.
type Tally struct {
	Replicas []*Replica
	byID     map[string]*Replica
	// served holds the requests that entered the service, and calls those that it made.
	served slo.Served
	calls  slo.Durations
	peers  []peer
	// overdue holds each container's unanswered requests, as of its last reading in the window.
	overdue map[string]slo.Overdue
	// killed is set if a process of any of its containers was OOM-killed in the window.
	killed bool
	// killedAt is the highest memory limit at which agents report a recent kill, or zero.
	killedAt model.Bytes
}

// NewTally returns an empty Tally.
func NewTally() *Tally {
	return &Tally{byID: map[string]*Replica{}, overdue: map[string]slo.Overdue{}}
}

// peer is a name in client spans. Its weight is the sum of the calls' squared durations, since slow calls make the tail.
type peer struct {
	name   string
	weight float64
}

// AddSample adds one second of a container that runs on host.
func (t *Tally) AddSample(host *Host, c *model.ContainerReport, usage model.Usage) {
	r := t.byID[c.ID]
	if r == nil {
		r = &Replica{Host: host}
		t.byID[c.ID], t.Replicas, host.replicas = r, append(t.Replicas, r), append(host.replicas, r)
	}
	r.add(c, usage)
}

// AddKills adds the OOM kills in a report that its agent dated reported.
func (t *Tally) AddKills(reported time.Time, kills model.OOMKills) {
	t.killed = t.killed || reported.Sub(kills.Last) < justKilled
	t.killedAt = max(t.killedAt, kills.Limit.Or(0))
}

// AddReading adds the requests that one container's packets showed.
func (t *Tally) AddReading(reading slo.Reading) {
	for i := range reading.Ports {
		t.served.AddTimings(&reading.Ports[i].Timings)
	}
	t.overdue[reading.Container] = reading.Overdue
}

// AddSpan adds a span, if it is a request to the service or a call that the service waited for.
func (t *Tally) AddSpan(s slo.Credited) {
	switch {
	case s.Enters:
		t.served.Add(s.Span)
	case s.Span.Kind == model.KindClient && !s.Span.Detached:
		t.addCall(s.Span)
	}
}

// Close ends the window. It counts the requests that are still overdue as failures.
func (t *Tally) Close() {
	for _, o := range t.overdue {
		t.served.AddOverdue(o)
	}
}

func (t *Tally) addCall(span *model.Span) {
	d, name := span.Duration.Or(0), span.Peer[:min(len(span.Peer), maxPeerName)]
	t.calls.Add(d)
	at := slices.IndexFunc(t.peers, func(p peer) bool { return p.name == name })
	switch weight := d.Seconds() * d.Seconds(); {
	case at >= 0:
		t.peers[at].weight += weight
	case len(t.peers) < maxPeers:
		t.peers = append(t.peers, peer{strings.Clone(name), weight})
	default:
		if lightest := slices.MinFunc(t.peers, byWeight); lightest.weight < weight {
			t.peers[slices.Index(t.peers, lightest)] = peer{strings.Clone(name), weight}
		}
	}
}

func byWeight(a, b peer) int { return cmp.Compare(a.weight, b.weight) }
