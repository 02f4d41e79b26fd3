package scaler

import (
	"fmt"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
	"trimtab/model/trees"
)

// Steps are in multiples of the limit that was short.
const (
	// leastStep is also the grain of the search for the smallest one.
	leastStep, mostStep = 1.1, 3
	// The evidence rule grows CPU by its throttled share, but at least by this, and memory by this.
	leastCPUStep, memoryStep = 1.25, 1.5
)

const (
	hostFull     = "its host is full, so only another replica or host would help"
	atItsCeiling = "it is at its ceiling of %v; raise trimtab.%s.max, or add a replica"
)

// Step is one rise of a baseline.
type Step struct {
	Time   time.Time                           `json:"time"`
	CPU    model.Optional[Change[model.Cores]] `json:"cpu"`
	Memory model.Optional[Change[model.Bytes]] `json:"memory"`
	// Diagnosis is that of the window which called for it.
	Diagnosis Diagnosis `json:"diagnosis"`
	// Predicted is the chance of a miss after it. It is unknown unless a model sized it.
	Predicted model.Optional[float64] `json:"predicted"`
	Outcome   Outcome                 `json:"outcome"`
	// Result words what then happened.
	Result string `json:"result"`
}

// Change is a limit before and after a step.
type Change[T model.Quantity] struct {
	From T `json:"from"`
	To   T `json:"to"`
}

// String reads like "cpu 0.25 → 0.40".
func (s *Step) String() string {
	var parts []string
	if c, changed := s.CPU.Get(); changed {
		parts = append(parts, fmt.Sprintf("cpu %v → %v", c.From, c.To))
	}
	if c, changed := s.Memory.Get(); changed {
		parts = append(parts, fmt.Sprintf("memory %v → %v", c.From, c.To))
	}
	return strings.Join(parts, " and ")
}

// reason is what the agent gives for the change of limit.
func (s *Step) reason() string {
	if after, sized := s.Predicted.Get(); sized {
		return fmt.Sprintf("%s; the model expects the chance of a miss to fall from %s to %s",
			s.Diagnosis.Reason, percent(s.Diagnosis.Prediction.Probability), percent(after))
	}
	return s.Diagnosis.Reason
}

// heldReason takes over once the step has been judged. A limit that rises to it
// after that is coming back, as after a recalled loan, and the evidence is old.
func (s *Step) heldReason() string {
	return fmt.Sprintf("returns to the step taken at %s UTC, when the evidence was: %s", s.Time.UTC().Format(time.DateTime), s.Diagnosis.Reason)
}

// plan returns the step that a diagnosis calls for, or else any advice.
func (r *round) plan(v *service, s *subject, d Diagnosis) (step *Step, advice string) {
	step = &Step{Time: r.now.UTC(), Diagnosis: d, Outcome: Pending}
	cpu, sizesCPU := cpuRange(s)
	memory, sizesMemory := memoryRange(s)
	switch {
	case !s.host().cpu.value().Known():
		return nil, d.Advice // with no samples of the host, its room is unknown
	case d.Cause == model.CauseCPU && s.contended() && r.room[s.host()].idle <= 0:
		return nil, hostFull
	case d.Cause == model.CauseCPU && s.contended():
		return nil, "more quota would not help: it waits for the CPUs that it may run on, so widen its cpuset or add a replica"
	case d.Cause == model.CauseCPU && sizesCPU && s.quota.Limited():
		from, most := margin.RoundUp(s.quota.Or(0)), r.mostCPU(v, s)
		if !roomToGrow(from, most, cpu.Max) {
			return nil, whyNot(model.KnobCPU, from, most, cpu.Max)
		}
		size := func(factor float64) model.Cores { return min(margin.RoundUp(from*model.Cores(factor)), most) }
		factor, predicted := r.size(v, s, d, max(s.cpuRelief(), leastCPUStep), func(f float64) window { return s.withCPU(size(f)) })
		step.CPU, step.Predicted = model.Some(Change[model.Cores]{from, size(factor)}), predicted
	case d.Cause == model.CauseMemory && !s.thrashing() && s.killedAt > 0 && times(s.killedAt, memoryStep) <= s.memoryLimit.Or(0):
		return nil, d.Advice // the limit that killed has been raised already
	case d.Cause == model.CauseMemory && sizesMemory && s.memoryLimit.Limited():
		from, most := s.memoryLimit.Or(0), mostMemory(s)
		if !roomToGrow(from, most, memory.Max) {
			return nil, whyNot(model.KnobMemory, from, most, memory.Max)
		}
		size := func(factor float64) model.Bytes { return min(times(from, factor), most) }
		factor, predicted := r.size(v, s, d, memoryStep, func(f float64) window { return s.withMemory(size(f)) })
		step.Memory, step.Predicted = model.Some(Change[model.Bytes]{from, size(factor)}), predicted
	default:
		return nil, d.Advice
	}
	return step, ""
}

// roomToGrow takes a sliver only if it is the last that the labels allow.
func roomToGrow[T model.Quantity](from, most, ceiling T) bool {
	return float64(most) >= leastStep*float64(from) || most == ceiling && float64(most) >= 1.02*float64(from)
}

func whyNot[T model.Quantity](k model.Knob, from, most, ceiling T) string {
	if most < ceiling && leastStep*float64(from) <= float64(ceiling) {
		return hostFull
	}
	return fmt.Sprintf(atItsCeiling, ceiling, k)
}

// size returns the smallest factor at which the model expects no miss. The evidence
// rule's factor stands if it saw no miss to begin with, sees no way out, or would
// only repeat a step that has just fallen short.
func (r *round) size(v *service, s *subject, d Diagnosis, byEvidence float64, after func(factor float64) window) (float64, model.Optional[float64]) {
	fellShort := v.Step != nil && v.Calm == 0 && v.Step.Diagnosis.Cause == d.Cause && (v.Step.Outcome == Eased || v.Step.Outcome == StillShort)
	least := leastStep
	// A model's least step ends at the edge of a miss. While requests are late, falling short costs more than overshooting.
	if cause, _ := s.shortest(); cause == d.Cause && s.answersTo.missed.Or(false) {
		least = byEvidence
	}
	if d.Prediction != nil && d.Prediction.Margin > 0 && !fellShort {
		for factor := least; factor <= max(mostStep, least); factor *= leastStep {
			w := after(factor)
			row := w.row()
			if margin := r.trusted.Margin(row[:]); margin < 0 {
				return factor, model.Some(trees.Probability(margin))
			}
		}
	}
	return byEvidence, model.Optional[float64]{}
}

// cpuRelief guesses at the multiple of its quota that would end a container's
// throttling, which hides its demand.
func (k *kernel) cpuRelief() float64 {
	return max(shareOf(k.busiest, k.quota).Or(1), 1) * (1 + k.throttled)
}

// withCPU imagines the window under a higher quota. Throttling and pressure follow
// from the quota, so they must fade with it, or the model would see no change.
func (w window) withCPU(quota model.Cores) window {
	left := fade(float64(quota/w.quota.Or(quota)), w.cpuRelief())
	w.quota, w.throttled, w.cpuPressure = model.LimitOf(quota), w.throttled*left, scaled(w.cpuPressure, left)
	return w.withoutOwnDelay(left)
}

// withMemory does the same for memory. Reclaim burns CPU, so throttling fades too.
func (w window) withMemory(limit model.Bytes) window {
	left := fade(float64(limit)/float64(w.memoryLimit.Or(limit)), memoryStep)
	w.memoryLimit, w.memoryPressure, w.refaults = model.LimitOf(limit), scaled(w.memoryPressure, left), scaled(w.refaults, left)
	w.throttled, w.cpuPressure = w.throttled*left, scaled(w.cpuPressure, left)
	return w.withoutOwnDelay(left)
}

// withoutOwnDelay shortens the calls, which a stalled caller is slow to see the end of.
func (w window) withoutOwnDelay(left float64) window {
	if waited, calls := w.waited.Get(); calls {
		w.waited = model.Some(time.Duration(float64(waited) * left))
	}
	return w
}

// fade falls from 1 at a factor of 1 to 0 at the factor that gives relief.
func fade(factor, relief float64) float64 { return min(max((relief-factor)/(relief-1), 0), 1) }
