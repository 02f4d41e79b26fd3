package pause

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/internal/connect"
)

// Lift lifts the pauses on one service, or all if name is empty, wherever they are kept.
// It may return both a result and an error.
func Lift(ctx context.Context, conn *connect.Options, name string) (*api.Resumed, error) {
	c := host{conn}
	status, statusErr := c.quickStatus(ctx)
	result := &api.Resumed{Receipt: api.Receipt{Applied: true, Unconfirmed: []string{}}, Lifted: []api.Pause{}, Remaining: []api.Pause{}, Warnings: []string{}}
	local := c.hasLocalPauses()
	var localErr error
	if local {
		localErr = c.WithSudo(c.resumeLocally(status.PauseNames(name), result))
	}

	var failure error
	switch {
	case status.Nodes != nil: // it answered, if only that no agent reports
		failure = c.resumeAtDaemon(ctx, name, status, result)
		// A failure to edit the local pauses matters only if one of them remains.
		if slices.ContainsFunc(result.Remaining, func(p api.Pause) bool { return p.Node != "" }) {
			failure = errors.Join(failure, localErr)
		}
	case localErr != nil:
		return nil, localErr
	case local && (len(result.Lifted) > 0 || c.Sources["addr"] == config.FromDefault):
		if len(result.Lifted) > 0 && agent.MayBeRunning(c.StateDir()) {
			result.Receipt = api.Receipt{Unconfirmed: []string{localNode(status)}}
		}
		result.Warnings = append(result.Warnings, fmt.Sprintf("only local pauses were looked at, and a pause set through the API would remain: %v", statusErr))
	default:
		return nil, c.WithRemedy(statusErr)
	}
	if failure != nil && len(result.Lifted) == 0 {
		return nil, failure
	}
	return result, failure
}

func (c host) resumeLocally(names []string, result *api.Resumed) error {
	for _, name := range names {
		lifted, err := agent.Resume(c.StateDir(), name)
		if err != nil {
			return err
		}
		for _, p := range lifted {
			result.Lifted = append(result.Lifted, api.Pause{Pause: p})
		}
	}
	return nil
}

// hasLocalPauses reports whether this host has a state directory that belongs to the daemon at Addr.
func (c host) hasLocalPauses() bool {
	_, err := os.Stat(c.StateDir())
	return !errors.Is(err, fs.ErrNotExist) && (api.Loopback(c.Addr) || c.prefersLocal())
}

// resumeAtDaemon adds what the daemon lifts and what remains to the result,
// which so far holds the local pauses that were lifted.
func (c host) resumeAtDaemon(ctx context.Context, name string, status api.Status, result *api.Resumed) error {
	wasLifted := func(p api.Pause) bool { return slices.ContainsFunc(result.Lifted, p.Same) }
	holding := status.Holding(name)
	if _, err := status.Find(name); err != nil && name != "" && len(result.Lifted) == 0 &&
		!slices.ContainsFunc(holding, func(p api.Pause) bool { return p.Service == name }) {
		return err
	}
	liftedHere := len(result.Lifted) > 0
	var failure error
	// With nothing for the coordinator to lift, no token is needed.
	if slices.ContainsFunc(holding, func(p api.Pause) bool { return p.Node == "" }) {
		client, err := c.Client()
		if err != nil {
			return err
		}
		answer, err := client.Resume(ctx, api.ResumeRequest{Service: name})
		result.Lifted, result.Warnings = append(result.Lifted, answer.Lifted...), append(result.Warnings, answer.Warnings...)
		if failure = c.WithRemedy(err); len(answer.Lifted) > 0 {
			result.Receipt = api.Receipt{Applied: answer.Applied, Unconfirmed: api.List(answer.Unconfirmed)}
		}
	}
	result.Remaining = slices.DeleteFunc(holding, wasLifted)
	if liftedHere && !c.await(ctx, func(s api.Status) bool { return !slices.ContainsFunc(s.Pauses, wasLifted) }) {
		result.Applied = false
		if node := localNode(status); !slices.Contains(result.Unconfirmed, node) {
			result.Unconfirmed = append(result.Unconfirmed, node)
		}
	}
	return failure
}
