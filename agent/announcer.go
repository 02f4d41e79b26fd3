package agent

import (
	"log/slog"
	"maps"
	"time"

	"trimtab/model"
)

// quietFor is how long a problem must be absent before it is logged as new.
const quietFor = time.Minute

// announcer logs each problem when it appears, not for as long as it lasts.
type announcer struct {
	log  *slog.Logger
	seen map[problemKey]time.Time
}

// problemKey leaves out the message, whose figures change. nth tells several
// problems of one code apart.
type problemKey struct {
	container string
	code      model.ProblemCode
	nth       int
}

func (an *announcer) tell(now time.Time, container string, problems []model.Problem) {
	for _, p := range problems {
		// The one is a limit that is not Trimtab's, doing its job. The other is logged kill by kill.
		if p.Code == model.ProblemThrottled || p.Code == model.ProblemOOMKill {
			continue
		}
		key := problemKey{container: container, code: p.Code}
		for an.seen[key].Equal(now) {
			key.nth++
		}
		switch _, known := an.seen[key]; {
		case known:
		case container == "":
			an.log.Warn(p.Message, "problem", p.Code)
		default:
			an.log.Warn(p.Message, "container", container, "problem", p.Code)
		}
		an.seen[key] = now
	}
}

func (an *announcer) expire(now time.Time) {
	maps.DeleteFunc(an.seen, func(_ problemKey, at time.Time) bool { return now.Sub(at) > quietFor })
}
