package model

import (
	"fmt"
	"slices"
	"time"
)

// SLO is a latency objective: Quantile of the requests take at most Target.
type SLO struct {
	Quantile float64       `json:"quantile"`
	Target   time.Duration `json:"target"`
}

// Percentile names the quantile, as in "p99".
func (s SLO) Percentile() string { return fmt.Sprintf("p%.6g", s.Quantile*100) }

// Latency is a service's recent latency at the quantile of its SLO.
type Latency struct {
	SLO      SLO           `json:"slo"`
	Observed time.Duration `json:"observed"`
	// ShareOf is set if the service has no SLO of its own, and SLO is its budget within that of the named entry service.
	ShareOf string `json:"share_of,omitempty"`
	// Inconclusive is set if Observed is over the target, but too few requests were slow to rule out chance.
	Inconclusive bool `json:"inconclusive,omitzero"`
}

// Slack is the share of the objective left over. It is negative only on a miss.
func (l Latency) Slack() float64 {
	if l.Inconclusive {
		return 0
	}
	return 1 - float64(l.Observed)/float64(l.SLO.Target)
}

// String reads like "p99 310 ms against 200 ms".
func (l Latency) String() string {
	s := fmt.Sprintf("%s %s against %s", l.SLO.Percentile(), Milliseconds(l.Observed), Milliseconds(l.SLO.Target))
	if l.ShareOf != "" {
		s += ", its share of the SLO of " + l.ShareOf
	}
	if l.Inconclusive {
		s += ", on too few requests to call a miss"
	}
	return s
}

// Class is a service's rank when CPU is contended.
type Class string

// The classes.
const (
	Gold   Class = "gold"
	Silver Class = "silver"
	Bronze Class = "bronze"
	Batch  Class = "batch"
)

// Rank counts from 1 for gold to 4 for batch.
func (c Class) Rank() int { return 1 + slices.Index([]Class{Gold, Silver, Bronze, Batch}, c) }
