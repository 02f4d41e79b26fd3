package diagnose

import "trimtab/model"

// These thresholds say what the kernel must show for a resource to count as short. Most are shares of periods, of time or of a
// limit.
const (
	throttledFrom = 0.05
	// contendedFrom is the wait for a CPU or a disk that is enough to slow any service.
	contendedFrom = 0.25
	fullFrom      = 0.9
	stalledFrom   = 0.02
	// refaultingFrom is how much of the limit is read back each second.
	refaultingFrom = 0.05
	// rereadingFrom is the bytes a second that a stalled container must read back to count as thrashing. Reclaiming cache that is
	// never read again stalls too, and would fill any limit.
	rereadingFrom = float64(256 * model.KiB)
	saturatedFrom = 0.8
	// waitingFrom is the share of a service's latency that must go on a callee for it to be blamed.
	waitingFrom = 0.5
	// SevereFrom is the shortage that counts as trouble by itself, where latency is not measured.
	SevereFrom = 0.25
)

// ownCauses lists the resources that a service can lack, in the order that settles a tie. Memory comes first, since a lack of it
// kills and the others only delay.
var ownCauses = [...]model.Cause{model.CauseMemory, model.CauseCPU, model.CauseDisk, model.CauseNetwork}

// Shortage rates the kernel's evidence that a resource is short, from 0 for none to 1.
func (k *Resources) Shortage(cause model.Cause) float64 {
	switch {
	case cause == model.CauseMemory && (k.killed || k.Thrashing()):
		return 1
	case cause == model.CauseMemory && k.MemoryLimit.Fraction(k.unreclaimable).Or(0) >= fullFrom:
		return throttledFrom / 2 // a danger, but seldom what makes it slow
	case cause == model.CauseCPU && k.Thrashing():
		return 0 // reclaim burns the quota, and more quota would only reclaim faster
	case cause == model.CauseCPU && k.Contended():
		return k.CPUPressure.Or(0)
	case cause == model.CauseCPU && k.Throttled >= throttledFrom:
		return k.Throttled
	case cause == model.CauseDisk && !k.Thrashing() && k.slowedBy(k.diskWait):
		return k.diskWait.Or(0)
	case cause == model.CauseNetwork && k.Bandwidth.Or(0) >= saturatedFrom:
		return min(k.Bandwidth.Or(0), 1)
	}
	return 0
}

// Thrashing reports whether the container is slowed by rereading. On a disk that a neighbour has taken, that is put down to the disk.
func (k *Resources) Thrashing() bool { return k.rereading() && !k.diskTaken }

// rereading reports whether the container is at its memory limit, and keeps reading back pages that were reclaimed.
func (k *Resources) rereading() bool {
	stalled := k.MemoryPressure.Or(0) >= stalledFrom && k.Refaults.Or(rereadingFrom) >= rereadingFrom
	return k.MemoryLimit.Fraction(k.Charged).Or(0) >= fullFrom && (stalled || k.Refaults.Or(0) >= refaultingFrom*float64(k.MemoryLimit.Or(0)))
}

func (k *Resources) linkFull() bool { return k.Bandwidth.Or(0) >= fullFrom }

// Contended reports whether the container waits for a CPU because others use it, and not because of its quota.
func (k *Resources) Contended() bool {
	if k.Throttled > 0 { // CPU pressure includes the time spent throttled
		return k.CPUPressure.Or(0) >= max(contendedFrom, 3*k.Throttled)
	}
	return k.slowedBy(k.CPUPressure)
}

// slowedBy reports whether a share of the time spent waiting is enough to explain slow requests. A service that
// has a request in flight for 10% of the time is slowed by a wait of 4%, which would be nothing to a busy one.
func (k *Resources) slowedBy(wait model.Optional[float64]) bool {
	return wait.Or(0) >= min(max(k.inFlight.Or(1)/3, stalledFrom), contendedFrom)
}

// WorstShortage returns the resource with the strongest evidence of a shortage, or none, and that strength.
func (k *Resources) WorstShortage() (model.Cause, float64) { return strongest(k.Shortage) }

func strongest(rate func(model.Cause) float64) (cause model.Cause, strength float64) {
	cause = model.CauseNone
	for _, c := range ownCauses {
		if s := rate(c); s > strength {
			cause, strength = c, s
		}
	}
	return cause, strength
}

// ExpectsMiss predicts a miss from the kernel's evidence alone. This is the "evidence rule", which a model must beat to be trusted.
func (w *Window) ExpectsMiss() bool {
	_, strength := w.WorstShortage()
	return strength >= SevereFrom || w.CalleeWait().Or(0) > 1
}
