package scaler

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
)

// round is the scaler's work on one closed frame.
type round struct {
	*Scaler
	*diagnose.Round
	now   time.Time
	frame *frame
	// spareCPU is each host's idle CPU, less what raised baselines may yet take up.
	spareCPU map[*diagnose.Host]model.Cores
	trials   []trial
}

func (s *Scaler) newRound(now time.Time, f *frame, cluster diagnose.Cluster) *round {
	var inputs []diagnose.Input
	for _, name := range slices.Sorted(maps.Keys(f.services)) {
		// Anyone can send spans, so a service needs a sampled container to be diagnosed.
		if t, v := f.services[name], s.services[name]; len(t.Replicas) > 0 {
			in := diagnose.Input{Name: name, Tally: t, Eligible: regulars(v, t)}
			if v != nil {
				in.Recent = v.recent
			}
			inputs = append(inputs, in)
		}
	}
	return &round{Scaler: s, Round: diagnose.NewRound(f.end, s.config.Window, cluster, inputs), now: now, frame: f}
}

// regulars returns the replicas that a baseline applies to. It leaves out one that was changed by `docker update`,
// or is the first of a rollout, unless there is no other. v is nil for a new service.
func regulars(v *service, t *diagnose.Tally) []*diagnose.Replica {
	regular := slices.DeleteFunc(slices.Clone(t.Replicas), func(c *diagnose.Replica) bool {
		return len(c.Latest.Pinned) > 0 || v != nil && v.Declared != declaredOf(c.Latest)
	})
	if len(regular) == 0 {
		return t.Replicas
	}
	return regular
}

// addTrial keeps a subject's window as a training example. One that may or may not have missed is kept only as a near miss.
func (r *round) addTrial(v *service, s *diagnose.Subject) {
	t := v.load.example(&s.Window)
	t.Time, t.Service, t.byEvidence = s.End.UTC(), s.Name, s.ExpectsMiss()
	t.Violation, t.Inconclusive = s.Missed.Or(false), !s.Missed.Known()
	if !t.Inconclusive || t.Lacked != "" {
		r.trials = append(r.trials, t)
	}
}
