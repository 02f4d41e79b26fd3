package agent

import (
	"errors"
	"fmt"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// rescoreEvery is how often a first choice is searched for processes that `docker exec` has added.
const rescoreEvery = 500 * time.Millisecond

// setOOMScore makes a container the OOM killer's first choice for as long as it lives on growth.
// A pause does not stop that, since it moves no limit and only protects the neighbours.
func (a *Agent) setOOMScore(now time.Time, t *tracked) {
	if a.mode != model.ModeEnforce || t.group == nil || t.record == nil || !t.record.covers() {
		return
	}
	due := t.FirstChoice(now)
	news, repeat := due != t.firstChoice && t.scoreErr == nil, due || t.scoreErr != nil
	if !news && (!repeat || now.Sub(t.scoredAt) < rescoreEvery) {
		return
	}
	var reason string
	t.scoredAt = now
	if due {
		t.scoreErr = t.group.MakeFirstChoice()
		reason = fmt.Sprintf("it needs more than its declared %v, so the OOM killer takes it before any neighbour", t.Info.Declared.Memory)
	} else {
		t.scoreErr = t.group.EndFirstChoice(t.Info.OOMScoreAdj)
		reason = fmt.Sprintf("it is back inside its declared %v, and has its declared score again", t.Info.Declared.Memory)
	}
	if errors.Is(t.scoreErr, cgroupctl.ErrGone) {
		t.scoreErr = nil
	} else if t.scoreErr == nil && due != t.firstChoice {
		t.firstChoice = due
		a.log.Info(reason, "container", t.Info.Name, "rule", model.RuleOOMScore, "outcome", model.OutcomeApplied)
	}
}
