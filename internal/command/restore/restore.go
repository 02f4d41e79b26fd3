// Package restore puts the original limits back from the journal, while no agent runs.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"trimtab/agent"
	"trimtab/agent/journal"
	"trimtab/internal/api"
	"trimtab/internal/connect"
	"trimtab/internal/term"
	"trimtab/model"
)

// Container is what was put back in one container.
type Container struct {
	Name    string       `json:"name"`
	Service string       `json:"service"`
	Actions []api.Action `json:"actions"`
	// Problems say what remains, and why.
	Problems []model.Problem `json:"problems"`
}

// Result is the report of `trimtab restore`.
type Result struct {
	StateDir   string      `json:"state_dir"`
	DryRun     bool        `json:"dry_run"`
	Containers []Container `json:"containers"`
}

// Run puts back every limit in the journal. It may return both a result and an error.
func Run(ctx context.Context, conn *connect.Options, dryRun bool) (*Result, error) {
	results, err := agent.Restore(ctx, agent.RestoreOptions{StateDir: conn.StateDir(), DryRun: dryRun})
	if errors.Is(err, agent.ErrRunning) {
		return nil, fmt.Errorf("%w, or have it put the limits back with `trimtab pause --restore`", err)
	} else if err != nil && len(results) == 0 {
		return nil, conn.WithSudo(err)
	}
	r := &Result{conn.StateDir(), dryRun, Describe(results)}
	return r, cmp.Or(err, Incomplete(r.Containers))
}

// Describe turns the agent's results into those of the report.
func Describe(results []journal.Restoration) []Container {
	described := []Container{}
	for _, r := range results {
		d := Container{r.Name, r.Service, []api.Action{}, api.List(r.Problems)}
		for _, a := range r.Actions {
			d.Actions = append(d.Actions, api.Action{Action: a, Summary: a.String()})
		}
		described = append(described, d)
	}
	return described
}

// Incomplete returns an error if a limit that could safely go back may not have.
func Incomplete(containers []Container) error {
	failed := 0
	for _, r := range containers {
		if slices.ContainsFunc(r.Problems, func(p model.Problem) bool {
			return p.Code == model.ProblemWriteFailed || p.Code == model.ProblemState
		}) {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s could not be restored; run it again, or recreate them", term.Count(failed, "container"))
	}
	return nil
}
