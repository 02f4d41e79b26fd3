// Package plan is the client's side of placement. It orders moves and follows them to
// their end, and asks for a new stack's first placement.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/compose"
	"trimtab/internal/connect"
	"trimtab/model/placement"
)

// outageLimit is how long Apply follows its moves through a failover.
const outageLimit = 2 * time.Minute

// Progress is told of the moves as they happen.
type Progress interface {
	Ordered(placement.Plan)
	// Ended takes the move's number in the plan, from 1.
	Ended(number int, outcome placement.Record)
}

// Apply orders at most limit moves, and waits for each to end. It returns the plan with
// their outcomes, and whether all succeeded.
func Apply(ctx context.Context, conn *connect.Options, limit int, progress Progress) (plan api.Plan, succeeded bool, err error) {
	plan, err = connect.Call(conn, func(client api.Client) (api.Plan, error) { return client.Apply(ctx, api.ApplyRequest{Limit: limit}) })
	if err != nil {
		return plan, false, err
	}
	progress.Ordered(plan.Plan)
	succeeded = true
	for i, ordered := range plan.Log.Waiting {
		var ended placement.Record
		if plan.Log, ended, err = awaitMove(ctx, conn, ordered.Number); err != nil {
			return plan, false, fmt.Errorf("follow the moves: %w; they go on without this command, and `trimtab plan` shows how far", err)
		}
		progress.Ended(i+1, ended)
		succeeded = succeeded && ended.Outcome == placement.Moved
	}
	return plan, succeeded, nil
}

func awaitMove(ctx context.Context, conn *connect.Options, number uint64) (api.Moves, placement.Record, error) {
	ours := func(r placement.Record) bool { return r.Number == number }
	for heard := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		moves, err := connect.Call(conn, func(client api.Client) (api.Moves, error) { return client.Moves(ctx) })
		if at := slices.IndexFunc(moves.Done, ours); at >= 0 {
			return moves, moves.Done[at], nil
		}
		if slices.ContainsFunc(moves.Waiting, ours) || moves.Current != nil && ours(moves.Current.Record) {
			heard = time.Now()
		} else if time.Since(heard) > outageLimit {
			return moves, placement.Record{}, cmp.Or(err, errors.New("the coordinator no longer knows of them"))
		}
	}
}

// First asks where the services of a stack should start, if it is deployed under name.
func First(ctx context.Context, conn *connect.Options, stack compose.Stack, name string) (placement.Initial, error) {
	specs, err := stack.Specs(name)
	if err != nil {
		return placement.Initial{}, err
	}
	return connect.Call(conn, func(client api.Client) (placement.Initial, error) {
		return client.First(ctx, api.FirstRequest{Services: specs})
	})
}
