package diagnose

import (
	"slices"

	"trimtab/model"
)

// pooledWindows is how many of the latest windows are counted together, to see a miss that comes in bursts.
const pooledWindows = 3

// diagnoseBorderline finds the causes of the misses that are too slight or too fitful for one window to prove. It diagnoses the
// round again as if they were proven, and keeps a diagnosis only if the kernel or a callee's timing bears it out.
// Such a diagnosis is shown, but is no Trouble, and so moves no limit.
func (r *Round) diagnoseBorderline() {
	if !slices.ContainsFunc(r.Subjects, (*Subject).borderline) {
		return
	}
	assumed := r.undiagnosed()
	for i, s := range r.Subjects {
		if s.borderline() {
			assumed.Subjects[i].Missed = model.Some(true)
		}
	}
	assumed.diagnose(NoModel{})
	for i, s := range assumed.Subjects {
		if d := s.Trouble; d != nil && d.Cause != model.CauseNone && r.Subjects[i].Trouble == nil && assumed.borneOut(s.Affected) {
			d.Trouble, r.Subjects[i].likely = false, d
		}
	}
}

// borderline reports whether a service that is not in trouble has lately had more slow requests than its own SLO allows.
func (s *Subject) borderline() bool {
	l, measured := s.Latency().Get()
	if !measured || l.ShareOf != "" || s.Trouble != nil {
		return false
	}
	lastByteLate := s.significant(model.CauseNetwork, l.SLO) && l.Observed+s.sendTime() > l.SLO.Target
	return lastByteLate || s.over() || tooManySlow(sum(s.Recent[:min(len(s.Recent), pooledWindows)]), l.SLO)
}

// borneOut reports whether a chain of waiting has a cause that is still enough to put the SLO at its start at risk.
func (r *Round) borneOut(start *Subject) bool {
	return slices.ContainsFunc(r.chainFrom(start), func(s *Subject) bool {
		return len(s.significantCauses(start.slo())) > 0 || s.suspicion.callee != "" && breaksAlone(s.bottleneck.Wait, start.slo())
	})
}
