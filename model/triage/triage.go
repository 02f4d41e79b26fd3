// Package triage answers an operator's first questions: is anything slow or dying, why, and what should I do next?
//
// It detects nothing by itself. Assess ranks the problems, diagnoses and incidents that other packages have found. codes.go gives
// each problem its severity, and hosts.go describes the nodes. service.go and next.go describe a service in trouble,
// and verdict.go speaks for a cluster that has none.
package triage

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/incident"
	"trimtab/model/slo"
)

// Severity says how urgent a finding is.
type Severity string

// The severities.
const (
	// Critical means that a service is dying, fails requests or keeps missing its SLO, or that Trimtab would not see it if one did.
	Critical Severity = "critical"
	// Warning means that a service is short of something, or that a part of Trimtab does not work.
	Warning Severity = "warning"
	// Unknown means that nothing was found to be slow or dying, but that not everything could be measured.
	Unknown Severity = "unknown"
	// OK means that every service was measured, and that none is slow or dying.
	OK Severity = "ok"
	// Info is about trouble that is over.
	Info Severity = "info"
)

// rank is lowest for the most urgent.
func (s Severity) rank() int {
	return slices.Index([]Severity{Critical, Warning, Unknown, OK, Info}, s)
}

// Finding is one thing that an operator should know, with what to do about it.
type Finding struct {
	Severity Severity `json:"severity"`
	// Code is a problem's code, an incident's kind, or one of the codes in this package.
	Code string `json:"code"`
	// Service and Node say what the finding is about. Both are empty if it is about everything.
	Service string `json:"service"`
	Node    string `json:"node"`
	// What is a sentence with no full stop, as in "shop_api is short of CPU". Why is the evidence.
	What string `json:"what"`
	Why  string `json:"why"`
	Step

	// harm is set if the finding says that something is slow or dying.
	harm bool
	// rate is the service's requests a second.
	rate float64
}

// The codes of findings that rest on neither a problem nor an incident.
const (
	CodeSlow       = "slow"
	CodeStarved    = "starved"
	CodeNoAgent    = "no-agent"
	CodeUnmeasured = "unmeasured"
	CodeHealthy    = "healthy"
	CodeRecent     = "recent-incidents"
)

// Input is what is known of the cluster at one instant.
type Input struct {
	Now      time.Time
	Nodes    []Node
	Services []Service
	// Problems are those of the coordinators and the gateways.
	Problems []model.Problem
	// Incidents are those that are open or ended within Recent, the oldest first.
	Incidents []incident.Incident
	// SuggestSLO returns the objective that a service's past latency suggests. It is costly, so Assess asks about few services.
	SuggestSLO func(*Service) model.Optional[time.Duration]
}

// Node is one host.
type Node struct {
	Name string
	// Silent is how long its agent has been gone, and is unknown while that reports.
	Silent   model.Optional[time.Duration]
	Problems []model.Problem
}

// Service is one service, as the nodes that still report see it.
type Service struct {
	Name string
	// Containers has at least one element. They carry their service's problems.
	Containers []Container
	InSwarm    bool
	Traffic    slo.Traffic
	// Latency is unknown unless the service has an SLO of its own, and that is measured.
	Latency model.Optional[model.Latency]
	// Trouble is the diagnosis of the latest window, or nil if that found no trouble.
	Trouble *diagnose.Diagnosis
}

// Container is one that runs or should run.
type Container struct {
	model.ContainerReport
	Node  string
	State model.RunState
	// WatchOnly is set if its agent cannot enforce limits.
	WatchOnly bool
	// Unmeasured says why its requests, or its SLO, are not measured. It is empty for an idle container with no SLO.
	Unmeasured string
}

// Assess returns at least one finding, the most urgent first. A service has at most one, for the worst of its troubles.
func Assess(in Input) []Finding {
	all := slices.Concat(in.assessNodes(), hostFindings("", in.Problems), in.stillDown())
	for i := range in.Services {
		if f, found := in.assessService(&in.Services[i]); found {
			all = append(all, f)
		}
	}
	if !slices.ContainsFunc(all, func(f Finding) bool { return f.harm || f.Severity == Critical }) {
		all = append(all, in.verdict())
	}
	if f, found := in.recentIncidents(); found {
		all = append(all, f)
	}
	slices.SortStableFunc(all, byUrgency)
	return all
}

// byUrgency puts what hurts a service before a fault of Trimtab's own, and a busy service before an idle one.
func byUrgency(a, b Finding) int {
	weight := func(f Finding) float64 {
		if !f.harm {
			return -1
		}
		return f.rate
	}
	return cmp.Or(cmp.Compare(a.Severity.rank(), b.Severity.rank()), cmp.Compare(weight(b), weight(a)))
}
