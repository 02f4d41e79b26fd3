package scaler

import (
	"fmt"

	"trimtab/model"
)

// What the kernel must show for a resource to count as short. All are shares:
// of periods, of time, or of a limit.
const (
	throttledFrom = 0.05
	// contendedFrom is the wait for a CPU or a disk that is enough to slow any service.
	contendedFrom = 0.25
	fullFrom      = 0.9
	stalledFrom   = 0.02
	// refaultingFrom is how much of the limit is read back each second.
	refaultingFrom = 0.05
	// rereadingFrom is what a stalled container reads back each second. Reclaiming cache
	// that is never read again stalls too, and would fill any limit.
	rereadingFrom = float64(256 * model.KiB)
	saturatedFrom = 0.8
	// waitingFrom is how much of a service's latency goes on a callee that can be blamed.
	waitingFrom = 0.5
	// plainFrom is the shortage that counts as trouble where latency is not measured.
	plainFrom = 0.25
)

// ownCauses are in the order in which the evidence rule settles a tie. Memory
// comes first: it kills, where the others only delay.
var ownCauses = [...]model.Cause{model.CauseMemory, model.CauseCPU, model.CauseDisk, model.CauseNetwork}

// shortage rates the kernel's evidence for a cause, from 0 for none to 1.
func (k *kernel) shortage(cause model.Cause) float64 {
	switch {
	case cause == model.CauseMemory && (k.killed || k.thrashing()):
		return 1
	case cause == model.CauseMemory && shareOf(k.unreclaimable, k.memoryLimit).Or(0) >= fullFrom:
		return throttledFrom / 2 // a danger, but seldom what makes it slow
	case cause == model.CauseCPU && k.thrashing():
		return 0 // reclaim burns the quota, and more quota would only reclaim faster
	case cause == model.CauseCPU && k.throttled >= throttledFrom:
		return k.throttled
	case cause == model.CauseCPU && k.contended():
		return k.cpuPressure.Or(0)
	case cause == model.CauseDisk && !k.thrashing() && k.slowedBy(k.diskWait):
		return k.diskWait.Or(0)
	case cause == model.CauseNetwork && k.bandwidth.Or(0) >= saturatedFrom:
		return min(k.bandwidth.Or(0), 1)
	}
	return 0
}

func (k *kernel) thrashing() bool {
	if k.diskTaken { // reading pages back is then slow because of the neighbour
		return false
	}
	stalled := k.memoryPressure.Or(0) >= stalledFrom && k.refaults.Or(rereadingFrom) >= rereadingFrom
	return shareOf(k.charged, k.memoryLimit).Or(0) >= fullFrom && (stalled || k.refaults.Or(0) >= refaultingFrom*float64(k.memoryLimit.Or(0)))
}

func (k *kernel) linkFull() bool { return k.bandwidth.Or(0) >= fullFrom }

func (k *kernel) contended() bool {
	if k.throttled > 0 { // its pressure includes that
		return k.throttled < throttledFrom && k.cpuPressure.Or(0) >= contendedFrom
	}
	return k.slowedBy(k.cpuPressure)
}

// slowedBy reports whether a share of the time spent waiting is enough to explain slow requests. A service that
// has a request in flight for 10% of the time is slowed by a wait of 4%, which would be nothing to a busy one.
func (k *kernel) slowedBy(wait model.Optional[float64]) bool {
	return wait.Or(0) >= min(max(k.inFlight.Or(1)/3, stalledFrom), contendedFrom)
}

// shortest returns the cause with the strongest evidence, or none.
func (k *kernel) shortest() (model.Cause, float64) { return strongest(k.shortage) }

func strongest(rate func(model.Cause) float64) (cause model.Cause, strength float64) {
	cause = model.CauseNone
	for _, c := range ownCauses {
		if s := rate(c); s > strength {
			cause, strength = c, s
		}
	}
	return cause, strength
}

// blame is shortage, less throttling that is too light to account for the late requests.
// A quota that ran out in 1 period of 10 cannot have delayed every request.
func (w *window) blame(cause model.Cause) float64 {
	late := float64(w.counts.Slow)/float64(max(w.counts.Fast+w.counts.Slow, 1)) - (1 - w.slo().Quantile)
	if cause == model.CauseCPU && !w.contended() && w.mostThrottled < plainFrom*late {
		return 0
	}
	return w.shortage(cause)
}

// expectsMiss is the evidence rule as a predictor, which a model has to beat. It
// sees all that a model does.
func (w *window) expectsMiss() bool {
	_, strength := w.shortest()
	return strength >= plainFrom || w.calleeWait().Or(0) > 1
}

// Finding is the evidence for or against one cause.
type Finding struct {
	Cause model.Cause `json:"cause"`
	Short bool        `json:"short"`
	Text  string      `json:"text"`
}

func (w *window) findings(downstream bool) []Finding {
	var all []Finding
	for _, cause := range []model.Cause{model.CauseCPU, model.CauseMemory, model.CauseDisk, model.CauseNetwork} {
		all = append(all, Finding{cause, w.shortage(cause) > 0, w.word(cause)})
	}
	return append(all, Finding{model.CauseDownstream, downstream, w.word(model.CauseDownstream)})
}

// word says what was seen of one cause.
func (w *window) word(cause model.Cause) string {
	switch {
	case cause == model.CauseCPU:
		return w.wordCPU()
	case cause == model.CauseMemory:
		return w.wordMemory()
	case cause == model.CauseDisk:
		return w.wordDisk()
	case cause == model.CauseNetwork && w.bandwidth.Known():
		return fmt.Sprintf("%s at %s of its ceiling of %v", w.direction, percent(w.bandwidth.Or(0)), w.ceiling)
	case cause == model.CauseNetwork:
		return "no bandwidth ceiling is in force"
	case w.holdup.Callee != "":
		return w.holdup.Evidence
	case w.onCalls().Known():
		return fmt.Sprintf("%s of its %s went on calls", model.Milliseconds(w.onCalls().Or(0)), model.Milliseconds(w.took.Or(0)))
	}
	return "no calls were timed"
}

func (k *kernel) wordCPU() string {
	use := fmt.Sprintf("used %v of %v cores", k.cpu, k.quota)
	if k.contended() {
		return fmt.Sprintf("waited for a CPU %s of the time, and %s", percent(k.cpuPressure.Or(0)), use)
	}
	return fmt.Sprintf("throttled in %s of periods, and %s", percent(k.throttled), use)
}

func (k *kernel) wordMemory() string {
	text := fmt.Sprintf("used %v of %v", k.memory, k.memoryLimit)
	switch {
	case k.killed && k.killedAt > 0:
		return "a process was killed for lack of memory at a limit of " + k.killedAt.String()
	case k.killed:
		return "a process was killed for lack of memory, and it " + text
	case k.thrashing():
		text = "full at " + k.memoryLimit.String()
	}
	if stalled, known := k.memoryPressure.Get(); known {
		text += fmt.Sprintf(", stalled on memory %s of the time", percent(stalled))
	}
	if refaults := model.Bytes(k.refaults.Or(0)); refaults >= model.MiB {
		text += fmt.Sprintf(", reading back %v/s of reclaimed pages", refaults)
	}
	return text
}

func (k *kernel) wordDisk() string {
	wait, known := k.diskWait.Get()
	if !known {
		return "its wait for disk is unknown"
	}
	text := fmt.Sprintf("waited for disk %s of the time, at %v/s", percent(wait), k.diskTraffic)
	if k.atDiskLimit {
		text += ", held back by its own limit of " + k.diskLimits.String()
	}
	return text
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
