package coordinator

import (
	"slices"
	"testing"
	"time"

	"trimtab/model"
)

func TestLeanServicesDoNotFloodTheHistory(t *testing.T) {
	var n node
	now := time.Now()
	for _, step := range []struct {
		after   time.Duration
		service string
		quota   model.Cores
		rule    model.Rule
		outcome model.Outcome
		kept    bool
	}{
		{0, "api", 1, model.RuleTrim, model.OutcomeApplied, true},
		{time.Second, "api", 2, model.RuleTopUp, model.OutcomeApplied, false},
		{time.Second, "db", 1, model.RuleTopUp, model.OutcomeApplied, true},
		{time.Second, "api", 1, model.RuleGrow, model.OutcomeApplied, true},
		{time.Second, "api", 1, model.RuleTrim, model.OutcomeFailed, true},
		{time.Minute, "api", 1.1, model.RuleTopUp, model.OutcomeApplied, false},
		{time.Second, "api", 1.3, model.RuleTopUp, model.OutcomeApplied, true},
		{time.Minute, "api", 1, model.RuleTrim, model.OutcomeApplied, true},
		{leanNotedEvery, "api", 1, model.RuleTopUp, model.OutcomeApplied, true},
	} {
		now = now.Add(step.after)
		action := model.Action{Decision: model.Decision{Rule: step.rule, To: model.Limits{CPU: model.LimitOf(step.quota)}}, Time: now, Service: step.service, Outcome: step.outcome}
		report := &model.Report{Actions: []model.Action{action}}
		// The second report is the agent's repeat of the first.
		if got := slices.Concat(n.news(now, report), n.news(now, report)); (len(got) == 1) != step.kept || len(got) > 1 {
			t.Errorf("%+v gave %d records", step, len(got))
		}
	}
}
