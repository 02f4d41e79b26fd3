package coordinator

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
// traces that are still open, which saves it half a minute of being sized blind.
// They may yet get more spans, so nothing is kept of them.
func (l *learning) previewShares(cluster cluster) {
	if l.now.Sub(l.lastNewcomer) >= previewFor {
		return
	}
	learner := profile.NewLearner(l.limits)
	for trace := range l.assembler.Preview(previewSpans) {
		if !trace.Partial {
			_ = learner.Observe(trace, nil) // a limit is reported when the trace closes
		}
	}
	for service, share := range new(heal.Watcher).Look(l.now, learner.Profile(), cluster).Shares {
		if _, has := l.lessons.Shares[service]; !has {
			l.lessons.Shares[service] = share
		}
	}
}
