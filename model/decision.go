package model

import (
	"fmt"
	"time"
)

// Cause is the shortage behind a decision or an explanation.
type Cause string

// The causes. CauseNone covers giving back, restoring and following a label.
const (
	CauseCPU        Cause = "cpu"
	CauseMemory     Cause = "memory"
	CauseDisk       Cause = "disk"
	CauseNetwork    Cause = "network"
	CauseDownstream Cause = "downstream"
	CauseNone       Cause = "none"
)

// Rule names the rule that made a decision, for metrics and filters.
type Rule string

// The rules.
const (
	RuleGrow    Rule = "grow"    // demand is close to the limit or past it
	RuleShrink  Rule = "shrink"  // demand has stayed well below the limit
	RuleLend    Rule = "lend"    // a quota or cpuset is raised, using CPU that is idle
	RuleRecall  Rule = "recall"  // a raise is taken back
	RuleStep    Rule = "step"    // the scaler has raised the baseline
	RuleLabel   Rule = "label"   // a label asks for this value
	RulePin     Rule = "pin"     // an operator asks for this value
	RuleRepair  Rule = "repair"  // something else changed the value
	RuleRestore Rule = "restore" // the original value goes back

	RuleReplicas Rule = "replicas" // a service's count of replicas changes, or such a change is judged
	RuleManage   Rule = "manage"   // an operator has set or unset labels
	RuleUnmanage Rule = "unmanage" // an operator has had a service no longer managed

	RuleCap Rule = "cap" // batch work gives up disk bandwidth for a service's SLO

	RuleOOMScore Rule = "oom-score" // the container becomes the OOM killer's first choice, or ceases to be
	RuleRecord   Rule = "record"    // Docker's record of its memory limit follows the kernel's

	RuleStretch   Rule = "stretch"    // resource stretch: a service whose SLO is at stake gets more CPU
	RuleDelaySlot Rule = "delay-slot" // a service gives way to more urgent work, or a waiting request takes a late stage's slot
)

// Decision is a change to one knob of one container, with its reason.
type Decision struct {
	// Container is the container's id.
	Container string `json:"container"`
	Knob      Knob   `json:"knob"`
	// From and To differ only in Knob.
	From   Limits `json:"from"`
	To     Limits `json:"to"`
	Rule   Rule   `json:"rule"`
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
}

// String reads like "cpu 0.25 → 0.60: throttled in 8 of the last 10 periods".
func (d Decision) String() string {
	if d.Knob == "" { // it moves no limit
		return fmt.Sprintf("%s: %s", d.Rule, d.Reason)
	}
	name, from, to := string(d.Knob), d.From.Describe(d.Knob), d.To.Describe(d.Knob)
	if d.Knob == KnobCPU && d.From.CPU == d.To.CPU {
		name, from, to = "burst", d.From.Burst.String(), d.To.Burst.String()
	}
	return fmt.Sprintf("%s %s → %s: %s", name, from, to, d.Reason)
}

// Outcome is what became of a decision.
type Outcome string

// The outcomes.
const (
	OutcomeApplied Outcome = "applied"
	OutcomeDryRun  Outcome = "dry-run"
	OutcomeFailed  Outcome = "failed"
)

// Action is a decision that the agent has tried to apply, with the outcome.
type Action struct {
	Decision
	Time time.Time `json:"time"`
	// Name is the container's name.
	Name    string  `json:"name"`
	Service string  `json:"service"`
	Outcome Outcome `json:"outcome"`
	// Error is set if the outcome is OutcomeFailed.
	Error string `json:"error,omitempty"`
}
