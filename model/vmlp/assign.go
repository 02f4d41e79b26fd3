package vmlp

import (
	"math"
	"time"

	"trimtab/model/admission"
)

// assign gives a stage that has been called its machine, and moves its reservation there.
func (p *Planner) assign(now time.Duration, v *visit) {
	v.release()
	if p.config.Form.ByTimeline || v.service == nil || len(v.service.machines) == 0 {
		p.place(v, now, admission.Never)
		return
	}
	v.machine = v.leastBusy()
	v.reserveAgain(now, v.length)
}

// leastBusy returns the caller's machine if it has room now, and otherwise the one whose fullest resource stays emptiest.
func (v *visit) leastBusy() (best *machine) {
	if m := v.plan.visits[v.Caller].machine; v.index > 0 && m != nil && m.hosts[v.service] && m.loadWith(v) <= whole {
		return m
	}
	least := int64(math.MaxInt64)
	for range min(choices, len(v.service.machines)) {
		m := v.service.nextMachine()
		if load := m.loadWith(v); load < least {
			best, least = m, load
		}
	}
	return best
}

// loadWith returns the share of its fullest resource that a machine's stages would ask for, with one more.
func (m *machine) loadWith(v *visit) int64 {
	need := m.reservation(0, 0, v.Need, v.service.intensity).shares
	return max(m.load[0]+int64(need[0]), m.load[1]+int64(need[1]), m.load[2]+int64(need[2]))
}

func (m *machine) addLoad(need shares, sign int64) {
	for i, share := range need {
		m.load[i] += sign * int64(share)
	}
}
