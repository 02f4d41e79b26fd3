// Package memory decides memory limits. It grows a limit ahead of an OOM kill, as far as the host can back it, and
// slowly takes back what has long gone unused. It is part of the fast loop, the agent's pass every 100 ms.
//
// Samples go into a Container and a Host. Decide reads them and returns the changes to make, each with its reason,
// and Applied tells a Container which of them took effect. A Container keeps all of a container's samples, so it also
// supplies the input of packages cpu and bandwidth.
package memory

import (
	"cmp"
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/cpu"
)

// Tick is the period of the fast loop.
const Tick = cpu.Tick

// Decide returns the changes that the containers need now, the most urgent first. It changes none of its arguments.
// Containers that are not Active get no decision, but their use still counts against what the host can back.
func Decide(now time.Time, host *Host, containers []*Container) []model.Decision {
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

// asked returns the justification for moving a limit into its range: the pin if there is one, or else the label.
func (c *Container) asked(label string) why {
	if c.Policy.Pin.Memory.Known() {
		return why{model.RulePin, model.CauseNone, "pinned by trimtab pin"}
	}
	return why{model.RuleLabel, model.CauseNone, label}
}

// unlabelled justifies restoring a limit that no label asks for any more.
var unlabelled = why{model.RuleRestore, model.CauseNone, "no label asks for a limit"}

// set records a decision to take the memory and swap limits from to, unless that changes nothing.
func (p *plan) set(c *Container, to model.Limits, w why) {
	if to = c.Current.With(model.KnobMemory, to); to != c.Current {
		p.decisions = append(p.decisions, model.Decision{
			Container: c.Info.ID, Knob: model.KnobMemory, From: c.Current, To: to,
			Rule: w.rule, Cause: w.cause, Reason: w.reason,
		})
	}
}

// byUrgency is the order in which scarce memory is handed out: least SLO slack first, then most sensitive, then by class. Batch work
// comes last.
func byUrgency(a, b *Container) int {
	return cmp.Or(
		cmp.Compare(a.slack(), b.slack()),
		cmp.Compare(b.Policy.Sensitivity.Or(3), a.Policy.Sensitivity.Or(3)),
		cmp.Compare(a.Labels.Class.Rank(), b.Labels.Class.Rank()),
		cmp.Compare(a.Info.ID, b.Info.ID),
	)
}

// slack returns the share of the SLO left over, or 1 for a service without one.
func (c *Container) slack() float64 {
	if c.Labels.Class == model.Batch {
		return math.Inf(1)
	}
	if l, ok := c.Policy.Latency.Get(); ok {
		return l.Slack()
	}
	return 1
}
