package scaler

import (
	"fmt"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/internal/margin"
	"trimtab/model/trees"
)

// Steps are in multiples of the limit that was short.
const (
	// The search for the smallest step that is enough goes from leastStep to mostStep, by factors of leastStep.
	leastStep, mostStep = 1.1, 3
	// With no model, a quota grows by its throttled share but at least by leastCPUStep, and a memory limit by memoryStep.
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
	Diagnosis diagnose.Diagnosis `json:"diagnosis"`
	// Predicted is the chance of a miss after it. It is unknown unless a model sized it.
	Predicted model.Optional[float64] `json:"predicted"`
	Outcome   Outcome                 `json:"outcome"`
	// Result describes what happened after the step.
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
			s.Diagnosis.Reason, model.Percent(s.Diagnosis.Prediction.Probability), model.Percent(after))
	}
	return s.Diagnosis.Reason
}

// heldReason replaces reason once the step has been judged. If the limit rises to the step after that, it is returning from a cut,
// and the evidence is old.
func (s *Step) heldReason() string {
	return fmt.Sprintf("returns to the step taken at %s UTC, when the evidence was: %s", s.Time.UTC().Format(time.DateTime), s.Diagnosis.Reason)
}

// plan returns the step that a diagnosis calls for, or else any advice.
func (r *round) plan(v *service, s *diagnose.Subject, d diagnose.Diagnosis) (step *Step, advice string) {
	step = &Step{Time: r.now.UTC(), Diagnosis: d, Outcome: Pending}
	cpu, sizesCPU := cpuRange(s)
	memory, sizesMemory := memoryRange(s)
	switch {
	case !s.Replica.Host.SpareCPU.Value().Known():
		return nil, d.Advice // with no samples of the host, its room is unknown
	case d.Cause == model.CauseCPU && s.Contended() && r.spareCPU[s.Replica.Host] <= 0:
		return nil, hostFull
	case d.Cause == model.CauseCPU && s.Contended():
		return nil, "more quota would not help: it waits for the CPUs that it may run on, so widen its cpuset or add a replica"
	case d.Cause == model.CauseCPU && sizesCPU && s.Quota.Limited():
		from, most := margin.RoundUp(s.Quota.Or(0)), r.mostCPU(v, s)
		if !roomToGrow(from, most, cpu.Max) {
			return nil, whyNot(model.KnobCPU, from, most, cpu.Max)
		}
		size := func(factor float64) model.Cores { return min(margin.RoundUp(from*model.Cores(factor)), most) }
		factor, predicted := r.size(v, s, d, max(cpuRelief(&s.Resources), leastCPUStep), func(f float64) diagnose.Window { return withCPU(s.Window, size(f)) })
		step.CPU, step.Predicted = model.Some(Change[model.Cores]{from, size(factor)}), predicted
	case d.Cause == model.CauseMemory && !s.Thrashing() && s.KilledAt > 0 && s.KilledAt.Times(memoryStep).CeilMiB() <= s.MemoryLimit.Or(0):
		return nil, d.Advice // the limit that killed has been raised already
	case d.Cause == model.CauseMemory && sizesMemory && s.MemoryLimit.Limited():
		from, most := s.MemoryLimit.Or(0), mostMemory(s)
		if !roomToGrow(from, most, memory.Max) {
			return nil, whyNot(model.KnobMemory, from, most, memory.Max)
		}
		size := func(factor float64) model.Bytes { return min(from.Times(factor).CeilMiB(), most) }
		factor, predicted := r.size(v, s, d, memoryStep, func(f float64) diagnose.Window { return withMemory(s.Window, size(f)) })
		step.Memory, step.Predicted = model.Some(Change[model.Bytes]{from, size(factor)}), predicted
	default:
		return nil, d.Advice
	}
	return step, ""
}

// roomToGrow reports whether a step is worth taking: it adds 10%, or adds 2% and reaches the labels' ceiling.
func roomToGrow[T model.Quantity](from, most, ceiling T) bool {
	return float64(most) >= leastStep*float64(from) || most == ceiling && float64(most) >= 1.02*float64(from)
}

func whyNot[T model.Quantity](k model.Knob, from, most, ceiling T) string {
	if most < ceiling && leastStep*float64(from) <= float64(ceiling) {
		return hostFull
	}
	return fmt.Sprintf(atItsCeiling, ceiling, k)
}

// size returns the smallest factor at which the model expects no miss, and the chance of a miss there. It returns evidenceFactor if
// the model expected no miss to begin with, finds no such factor, or has just sized a step that fell short.
func (r *round) size(v *service, s *diagnose.Subject, d diagnose.Diagnosis, evidenceFactor float64, after func(factor float64) diagnose.Window) (float64, model.Optional[float64]) {
	fellShort := v.Step != nil && v.Calm == 0 && v.Step.Diagnosis.Cause == d.Cause && (v.Step.Outcome == Eased || v.Step.Outcome == StillShort)
	least := leastStep
	// The model's smallest step ends at the edge of a miss. While requests are late, too small a step costs more than too large a
	// one.
	if cause, _ := s.WorstShortage(); cause == d.Cause && s.Affected.Missed.Or(false) {
		least = evidenceFactor
	}
	if d.Prediction != nil && d.Prediction.Margin > 0 && !fellShort {
		for factor := least; factor <= max(mostStep, least); factor *= leastStep {
			w := after(factor)
			row := rowOf(&w)
			if margin := r.learner.Trusted.Trees.Margin(row[:]); margin < 0 {
				return factor, model.Some(trees.Probability(margin))
			}
		}
	}
	return evidenceFactor, model.Optional[float64]{}
}

// cpuRelief guesses at the multiple of its quota that would end a container's
// throttling, which hides its demand.
func cpuRelief(k *diagnose.Resources) float64 {
	return max(k.Quota.Fraction(k.PeakCPU).Or(1), 1) * (1 + k.Throttled)
}

// withCPU returns the window as it would be under a higher quota. Throttling and pressure follow from the quota, so they must fade
// as it rises, or the model would see no change.
func withCPU(w diagnose.Window, quota model.Cores) diagnose.Window {
	left := fade(float64(quota/w.Quota.Or(quota)), cpuRelief(&w.Resources))
	w.Quota, w.Throttled, w.CPUPressure = model.LimitOf(quota), w.Throttled*left, scaled(w.CPUPressure, left)
	return withoutOwnDelay(w, left)
}

// withMemory does the same for memory. Reclaim burns CPU, so throttling fades too.
func withMemory(w diagnose.Window, limit model.Bytes) diagnose.Window {
	left := fade(float64(limit)/float64(w.MemoryLimit.Or(limit)), memoryStep)
	w.MemoryLimit, w.MemoryPressure, w.Refaults = model.LimitOf(limit), scaled(w.MemoryPressure, left), scaled(w.Refaults, left)
	w.Throttled, w.CPUPressure = w.Throttled*left, scaled(w.CPUPressure, left)
	return withoutOwnDelay(w, left)
}

// withoutOwnDelay scales down the time on calls too, since a stalled caller is late to read their answers.
func withoutOwnDelay(w diagnose.Window, left float64) diagnose.Window {
	if waited, calls := w.Waited.Get(); calls {
		w.Waited = model.Some(time.Duration(float64(waited) * left))
	}
	return w
}

// fade falls from 1 at a factor of 1 to 0 at the factor that gives relief.
func fade(factor, relief float64) float64 { return min(max((relief-factor)/(relief-1), 0), 1) }
