package learn

import (
	"time"

	"trimtab/model/heal"
	"trimtab/model/profile"
)

const (
	// previewFor bridges the time from a service's first closed trace to enough of them.
	previewFor = 10 * time.Second
	// previewSpans keeps a preview to a few tens of milliseconds.
	previewSpans = 8000
)

// previewShares gives a service that is new to the profile its share of an SLO from
// traces that are still open, so that it need not wait half a minute for them to close.
// Those traces may yet get more spans, so nothing else is kept of them.
func (p *Profiler) previewShares(cluster cluster) {
	if p.now.Sub(p.lastNewService) >= previewFor {
		return
	}
	learner := profile.NewLearner(p.config.Profiles)
	for trace := range p.assembler.Preview(previewSpans) {
		if !trace.Partial {
			_ = learner.Observe(trace, nil) // a limit is reported when the trace closes
		}
	}
	for service, share := range new(heal.Watcher).Evaluate(p.now, learner.Profile(), cluster).Shares {
		if _, has := p.draft.Shares[service]; !has {
			p.draft.Shares[service] = share
		}
	}
}
