// Package sizing decides containers' memory and bandwidth limits; package cpu does the same for CPU. Samples go into a
// Container and a Host; Decide reads them and returns the changes to make, each
// with its reason; Applied tells a Container which of them took effect.
package sizing

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/cpu"
)

// Tick is the pace of the fast loop.
const Tick = cpu.Tick

// Decide returns the changes that the containers need now, the most urgent
// first. It changes none of its arguments. Containers that are not Active get
// no decision, but their use still counts against what can be backed.
func Decide(now time.Time, host *Host, containers []*Container) []model.Decision {
	active := make([]*Container, 0, len(containers))
	for _, c := range containers {
		if c.Active && !c.Stopped {
			active = append(active, c)
		}
	}
	p := plan{now: now, host: host}
	p.sizeMemory(containers)
	p.setBandwidth(active)
	return p.decisions
}

// DecideMemory is the part of Decide that cannot wait for the next tick when a container starts or is killed.
func DecideMemory(now time.Time, host *Host, containers []*Container) []model.Decision {
	p := plan{now: now, host: host}
	p.sizeMemory(containers)
	return p.decisions
}

// plan collects the decisions of one tick.
type plan struct {
	now       time.Time
	host      *Host
	decisions []model.Decision
}

// why is a decision's justification.
type why struct {
	rule   model.Rule
	cause  model.Cause
	reason string
}

func byLabel(reason string) why { return why{model.RuleLabel, model.CauseNone, reason} }

// asked is why a knob moves into its range: a pin, or else what a label says.
func (c *Container) asked(k model.Knob, label string) why {
	if slices.Contains(c.Policy.Pin.Knobs(), k) {
		return why{model.RulePin, model.CauseNone, "pinned by trimtab pin"}
	}
	return byLabel(label)
}

// unlabelled is why a knob goes back when no label governs it any more.
var unlabelled = why{model.RuleRestore, model.CauseNone, "no label asks for a limit"}

// set records a decision to take knob k from to, unless that changes nothing.
func (p *plan) set(c *Container, k model.Knob, to model.Limits, w why) {
	if to = c.Current.With(k, to); to != c.Current {
		p.decisions = append(p.decisions, model.Decision{
			Container: c.Info.ID, Knob: k, From: c.Current, To: to,
			Rule: w.rule, Cause: w.cause, Reason: w.reason,
		})
	}
}

// byUrgency is the order in which scarce memory is handed out: least SLO
// slack first, then most sensitive, then by class. Batch work comes last.
func byUrgency(a, b *Container) int {
	return cmp.Or(
		cmp.Compare(a.slack(), b.slack()),
		cmp.Compare(b.Policy.Sensitivity.Or(3), a.Policy.Sensitivity.Or(3)),
		cmp.Compare(classRank(a.Labels.Class), classRank(b.Labels.Class)),
		cmp.Compare(a.Info.ID, b.Info.ID),
	)
}

// slack is the share of the SLO left over. With no objective there is no
// deadline to miss.
func (c *Container) slack() float64 {
	if c.Labels.Class == model.Batch {
		return math.Inf(1)
	}
	if latency, ok := c.Policy.Latency.Get(); ok {
		return latency.Slack()
	}
	return 1
}

// classRank counts from 1, for gold.
func classRank(c model.Class) int {
	return 1 + slices.Index([]model.Class{model.Gold, model.Silver, model.Bronze, model.Batch}, c)
}
