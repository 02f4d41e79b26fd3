package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/route"
)

const (
	maxGateways = 256
	// GatewayGoneAfter is the silence after which a gateway's share of the capacity goes to the others.
	GatewayGoneAfter = 5 * time.Second
	// stretchLasts is longer than the second that an agent may take to hear of a resource stretch.
	stretchLasts = 3 * time.Second
	// recordHealingEvery keeps a busy gateway from flooding the history.
	recordHealingEvery = 10 * time.Second
)

type gateway struct {
	route.Report
	heard time.Time
}

type healingKey struct {
	rule          model.Rule
	service, node string
}

// healing is the latest resource stretch or delay slot that a gateway has reported for a service on a node.
type healing struct {
	model.Healing
	heard, recorded time.Time
}

// ObserveGateway takes in a gateway's report. It returns the reports of all live gateways,
// this one included, and the records that are due in the history.
func (s *State) ObserveGateway(now time.Time, report route.Report) (live []route.Report, records []Record, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.gateways, func(id string, g gateway) bool { return id == report.ID || now.Sub(g.heard) >= GatewayGoneAfter })
	if len(s.gateways) >= maxGateways {
		return nil, nil, fmt.Errorf("the limit is %d gateways", maxGateways)
	}
	records = s.observeHealings(now, report.Healings)
	report.Healings = nil
	s.gateways[report.ID] = gateway{report, now}
	return s.liveGateways(now), records, nil
}

// observeHealings ignores a healing whose service does not run on the node that it names.
func (s *State) observeHealings(now time.Time, healings []route.Healing) (records []Record) {
	maps.DeleteFunc(s.healings, func(_ healingKey, h healing) bool { return now.Sub(h.heard) >= recordHealingEvery })
	for _, h := range healings {
		n := s.nodes[h.Node]
		at := slices.IndexFunc(n.Containers, func(c model.ContainerReport) bool { return c.Service == h.Service })
		if at < 0 || n.Gone(now) || h.Rule != model.RuleStretch && h.Rule != model.RuleDelaySlot {
			continue
		}
		key := healingKey{h.Rule, h.Service, h.Node}
		next := healing{model.Healing{Rule: h.Rule, Cores: max(h.Cores, 0), Reason: fmt.Sprintf("%.400s", h.Reason)}, now, s.healings[key].recorded}
		if now.Sub(next.recorded) >= recordHealingEvery {
			next.recorded = now
			records = append(records, Record{model.Action{
				Decision: model.Decision{Container: n.Containers[at].ID, Rule: h.Rule, Cause: model.CauseNone, Reason: next.Reason},
				Time:     now, Name: n.Containers[at].Name, Service: h.Service, Outcome: model.OutcomeApplied,
			}, h.Node})
		}
		s.healings[key] = next
	}
	return records
}

// stretch returns the resource stretch that a gateway has just asked for, or zero.
func (s *State) stretch(now time.Time, node, service string) model.Healing {
	if h := s.healings[healingKey{model.RuleStretch, service, node}]; now.Sub(h.heard) < stretchLasts && h.Cores > 0 {
		return h.Healing
	}
	return model.Healing{}
}

// Gateways returns the latest report of each live gateway.
func (s *State) Gateways() []route.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.liveGateways(time.Now())
}

func (s *State) liveGateways(now time.Time) (reports []route.Report) {
	for _, g := range s.gateways {
		if now.Sub(g.heard) < GatewayGoneAfter {
			reports = append(reports, g.Report)
		}
	}
	slices.SortFunc(reports, func(a, b route.Report) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return reports
}
