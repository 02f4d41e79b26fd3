package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/internal/shell"
)

// diagnosis describes the suspicion of a subject that is in trouble.
func (r *Round) diagnosis(s *Subject) *Diagnosis {
	main := r.factor(s, s.suspicion.cause)
	d := s.Blame(main.Cause, main.Reason, s.suspicion.prediction)
	d.Callee, d.Culprit, d.Also = main.Callee, main.Culprit, r.furtherFactors(s)
	for i, f := range d.Evidence {
		d.Evidence[i].Short = f.Short || f.Cause == main.Cause || slices.Contains(s.suspicion.also, f.Cause)
	}
	switch d.Cause {
	case model.CauseNetwork:
		d.Advice = fmt.Sprintf("bandwidth is a fixed ceiling: raise trimtab.net.%s, or add a replica", s.direction)
	case model.CauseDisk:
		d.Advice = r.adviseOnDisk(s)
	}
	return d
}

func (r *Round) factor(s *Subject, cause model.Cause) Factor {
	if cause == model.CauseDownstream {
		callee, reason := r.describeChain(s)
		return Factor{Cause: cause, Reason: reason, Callee: callee}
	}
	return Factor{Cause: cause, Reason: s.describeCause(cause), Culprit: s.culprit(cause).service}
}

// furtherFactors describes the further causes of a subject, and those of each service that it waits on.
func (r *Round) furtherFactors(s *Subject) (all []Factor) {
	for _, link := range r.chainFrom(s) {
		for _, cause := range link.suspicion.also {
			f := r.factor(link, cause)
			if link != s && cause != model.CauseDownstream {
				f = Factor{Cause: model.CauseDownstream, Reason: fmt.Sprintf("waits on %s (%s)", link.Name, f.Reason), Callee: link.Name}
			}
			if f.Cause != model.CauseNone && f.Callee != s.Name {
				all = append(all, f)
			}
		}
	}
	return all
}

// Blame returns a diagnosis of trouble with this cause. It adds the evidence, and the latency of s.Affected, which must be set.
func (s *Subject) Blame(cause model.Cause, reason string, prediction *Prediction) *Diagnosis {
	d := s.Untroubled()
	d.Trouble, d.Cause, d.Reason, d.Grounds, d.Prediction = true, cause, reason, reason, prediction
	d.Evidence = s.findings(cause == model.CauseDownstream)
	if l, measured := s.Affected.Latency().Get(); measured && s.Affected != s {
		d.Reason += fmt.Sprintf("; %s waits on it, at %v", s.Affected.Name, l)
	} else if measured {
		d.Reason += "; " + l.String()
	}
	return &d
}

// Untroubled returns the diagnosis of a window with no trouble. It has a cause only after a borderline miss.
func (w *Window) Untroubled() Diagnosis {
	if w.likely != nil {
		return *w.likely
	}
	d := Diagnosis{Time: w.End.UTC(), Cause: model.CauseNone, Reason: "no miss was measured or expected", Evidence: w.findings(false)}
	if l, measured := w.Latency().Get(); measured {
		d.Slack, d.Reason = model.Some(l.Slack()), l.String()
	} else if w.Counts.Failing() {
		d.Reason = fmt.Sprintf("%d of %d requests failed", w.Counts.Failed, w.Counts.Total)
	}
	return d
}

func (s *Subject) culprit(cause model.Cause) neighbour { return s.Replica.culprit(&s.Resources, cause) }

func (r *Round) adviseOnDisk(s *Subject) string {
	culprit := r.ByName[s.culprit(model.CauseDisk).service]
	switch {
	case s.atDiskLimit && s.Container.Managed && s.Container.Labels.Class == model.Batch:
		return ""
	case s.atDiskLimit:
		return "raise its own I/O limit"
	case culprit == nil:
		return "more CPU or memory would not help: it needs a faster disk, or fewer reads and writes"
	case culprit.Container.Managed && culprit.Container.Labels.Class == model.Batch:
		return ""
	}
	return fmt.Sprintf("if %s can wait, run `%s class=batch`, so that its I/O is capped for a service with an SLO",
		culprit.Name, shell.Command("trimtab manage", culprit.Name))
}

func (s *Subject) describeCause(cause model.Cause) string {
	switch culprit := s.culprit(cause); {
	case culprit.service != "":
		return fmt.Sprintf("%s, while %s %s", s.Describe(cause), culprit.service, culprit.takes)
	case cause == model.CauseNetwork && !s.linkFull() && s.sendTime() > 0:
		return fmt.Sprintf("%s, where answers queue, since each takes %s to send", s.Describe(cause), model.Milliseconds(s.sendTime()))
	case cause != model.CauseNone:
		return s.Describe(cause)
	case s.Shortage(model.CauseCPU) > 0 && !s.Contended():
		return fmt.Sprintf("slow, and throttling in %s of periods is too little to explain it", model.Percent(s.Throttled))
	}
	return "slow with no shortage of CPU, memory, disk or bandwidth"
}

// describeChain follows the chain of waiting to the first callee whose main cause is its own, or else to its end, and describes that callee.
func (r *Round) describeChain(s *Subject) (callee, reason string) {
	caller, last, cause := s, s, model.CauseDownstream
	for _, next := range r.chainFrom(s)[1:] {
		if caller, last, cause = last, next, next.suspicion.cause; cause != model.CauseDownstream {
			break
		}
	}
	switch outside := last.suspicion.callee; {
	case cause == model.CauseNone && cmp.Or(caller.bottleneck.Fault, calls.Slow) != calls.Slow:
		callee, reason = last.Name, fmt.Sprintf("waits on %s, which %s", last.Name, caller.bottleneck.Fault.Describe())
	case cause != model.CauseDownstream:
		callee, reason = last.Name, fmt.Sprintf("waits on %s (%s)", last.Name, last.describeCause(cause))
	case last.bottleneck.External:
		callee, reason = outside, fmt.Sprintf("waits on %s, which %s and is no container that Trimtab sees", outside, last.bottleneck.Fault.Describe())
	case last.bottleneck.Callee != "" && r.ByName[outside] == nil:
		callee, reason = outside, fmt.Sprintf("waits on %s, which %s and has no running container on a host that reports", outside, last.bottleneck.Fault.Describe())
	case outside != "" && r.ByName[outside] == nil:
		callee, reason = outside, fmt.Sprintf("waits on %s, which is no container that Trimtab sees", outside)
	case last != s:
		callee, reason = last.Name, fmt.Sprintf("waits on %s, which waits on calls of its own", last.Name)
	default:
		return "", "waits on a callee that spans do not name yet"
	}
	if first := s.suspicion.callee; first != callee {
		reason += ", through " + first
	}
	return callee, reason
}

func (w *Window) findings(downstream bool) []Finding {
	var all []Finding
	for _, cause := range []model.Cause{model.CauseCPU, model.CauseMemory, model.CauseDisk, model.CauseNetwork} {
		all = append(all, Finding{cause, w.Shortage(cause) > 0, w.Describe(cause)})
	}
	return append(all, Finding{model.CauseDownstream, downstream, w.Describe(model.CauseDownstream)})
}

// Describe says what the window showed of one cause.
func (w *Window) Describe(cause model.Cause) string {
	switch {
	case cause == model.CauseCPU:
		return w.describeCPU()
	case cause == model.CauseMemory:
		return w.describeMemory()
	case cause == model.CauseDisk:
		return w.describeDisk()
	case cause == model.CauseNetwork && w.Bandwidth.Known():
		return fmt.Sprintf("%s at %s of its ceiling of %v", w.direction, model.Percent(w.Bandwidth.Or(0)), w.ceiling)
	case cause == model.CauseNetwork:
		return "no bandwidth ceiling is in force"
	case w.bottleneck.Callee != "":
		return w.bottleneck.Evidence
	case w.onCalls().Known():
		return fmt.Sprintf("%s of its %s went on calls", model.Milliseconds(w.onCalls().Or(0)), model.Milliseconds(w.Took.Or(0)))
	}
	return "no calls were timed"
}

func (k *Resources) describeCPU() string {
	use := fmt.Sprintf("used %v of %v cores", k.CPU, k.Quota)
	if !k.Quota.Limited() {
		use = fmt.Sprintf("used %v cores", k.CPU)
	}
	if k.Contended() {
		return fmt.Sprintf("waited for a CPU %s of the time, and %s", model.Percent(k.CPUPressure.Or(0)), use)
	}
	if !k.Quota.Limited() && k.Throttled == 0 {
		return use + ", with no limit"
	}
	return fmt.Sprintf("throttled in %s of periods, and %s", model.Percent(k.Throttled), use)
}

func (k *Resources) describeMemory() string {
	text := fmt.Sprintf("used %v of %v", k.Memory, k.MemoryLimit)
	if !k.MemoryLimit.Limited() {
		text = fmt.Sprintf("used %v, with no limit", k.Memory)
	}
	switch {
	case k.killed && k.KilledAt > 0:
		return "a process was killed for lack of memory at a limit of " + k.KilledAt.String()
	case k.killed:
		return "a process was killed for lack of memory, and it " + text
	case k.rereading():
		text = "full at " + k.MemoryLimit.String()
	}
	if stalled, known := k.MemoryPressure.Get(); known {
		text += fmt.Sprintf(", stalled on memory %s of the time", model.Percent(stalled))
	}
	if refaults := model.Bytes(k.Refaults.Or(0)); refaults >= model.MiB {
		text += fmt.Sprintf(", reading back %v/s of reclaimed pages", refaults)
	}
	return text
}

func (k *Resources) describeDisk() string {
	wait, known := k.diskWait.Get()
	if !known {
		return "its wait for disk is unknown"
	}
	text := fmt.Sprintf("waited for disk %s of the time, at %v/s", model.Percent(wait), k.diskTraffic)
	if k.atDiskLimit {
		text += ", held back by its own limit of " + k.diskLimits.String()
	}
	return text
}
