package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/connect"
	"trimtab/model/placement"
)

// ConsolidationProgress is told of a consolidation as it goes on.
type ConsolidationProgress interface {
	Planned(placement.ConsolidationPlan)
	// Reached is called when its stage changes, or what it waits for.
	Reached(*placement.Consolidation)
	Ended(number int, outcome placement.Record)
}

// Consolidate orders a consolidation, and waits for it to end. It returns the plan with the log as it is then, and whether the
// nodes were drained. A plan that drains none has succeeded.
func Consolidate(ctx context.Context, conn *connect.Options, request api.ConsolidateRequest, progress ConsolidationProgress) (plan api.ConsolidationPlan, succeeded bool, err error) {
	plan, err = connect.Call(conn, func(client api.Client) (api.ConsolidationPlan, error) { return client.Consolidate(ctx, request) })
	if err != nil {
		return plan, false, err
	}
	progress.Planned(plan.ConsolidationPlan)
	if len(plan.Drain) == 0 {
		return plan, true, nil
	}
	run, ended, reported := plan.Log.Consolidation, 0, uint64(0)
	if done := plan.Log.Done; len(done) > 0 {
		reported = done[len(done)-1].Number
	}
	progress.Reached(run)
	for heard := time.Now(); run.Running(); time.Sleep(250 * time.Millisecond) {
		log, err := connect.Call(conn, func(client api.Client) (api.Moves, error) { return client.Moves(ctx) })
		if log.Consolidation == nil || !log.Consolidation.Ordered.Equal(run.Ordered) {
			if time.Since(heard) > outageLimit {
				return plan, false, fmt.Errorf("follow the consolidation: %w; it goes on without this command, and `trimtab plan --consolidate` shows how far",
					cmp.Or(err, errors.New("the coordinator no longer knows of it")))
			}
			continue
		}
		for _, r := range log.Done {
			if r.Number > reported {
				ended, reported = ended+1, r.Number
				progress.Ended(ended, r)
			}
		}
		if log.Consolidation.Stage != run.Stage || log.Consolidation.Reason != run.Reason {
			progress.Reached(log.Consolidation)
		}
		heard, run, plan.Log = time.Now(), log.Consolidation, log
	}
	return plan, run.Stage == placement.StageDrained, nil
}
