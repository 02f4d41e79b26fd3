package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/config"
)

func (c *cli) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume [SERVICE]",
		Short: "Lift a pause",
		Long: `Lift one service's pause, or every pause, wherever it is kept: in this host's state
directory or by the daemon.

It waits up to 5 s for the agents, and names those that have not confirmed. The
exit status is 1 if a pause still holds what was to be resumed.`,
		Example: `  sudo trimtab resume
  sudo trimtab resume web`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error { return c.resume(command.Context(), optional(args)) },
	}
	c.clientFlags(command, forBrake)
	return command
}

func (c *cli) resume(ctx context.Context, name string) error {
	status, unasked := c.glance(ctx)
	result := api.Resumed{Receipt: api.Receipt{Applied: true, Unconfirmed: []string{}}, Lifted: []api.Pause{}, Remaining: []api.Pause{}, Warnings: []string{}}
	local := c.holdsLocalBrake()
	var localErr error
	if local {
		localErr = c.withSudo(c.resumeLocally(status.PauseNames(name), &result))
	}

	var failure error
	switch {
	case status.Nodes != nil: // it answered, if only that no agent reports
		failure = c.resumeAtDaemon(ctx, name, status, &result)
		// A local brake that is out of reach matters only if it holds something.
		if slices.ContainsFunc(result.Remaining, func(p api.Pause) bool { return p.Node != "" }) {
			failure = errors.Join(failure, localErr)
		}
	case localErr != nil:
		return localErr
	case local && (len(result.Lifted) > 0 || c.sources["addr"] == config.FromDefault):
		if len(result.Lifted) > 0 && agent.MayBeRunning(c.stateDir()) {
			result.Receipt = api.Receipt{Unconfirmed: []string{localNode(status)}}
		}
		result.Warnings = append(result.Warnings, fmt.Sprintf("only the local brake was looked at, and a pause set through the API would remain: %v", unasked))
	default:
		return c.withRemedy(unasked)
	}
	if failure != nil && len(result.Lifted) == 0 {
		return failure
	}
	if err := errors.Join(failure, report(c, result, func(p *page, r api.Resumed) { writeResumed(p, r, name) })); err != nil || len(result.Remaining) == 0 {
		return err
	}
	return errReported
}

func (c *cli) resumeLocally(names []string, result *api.Resumed) error {
	for _, name := range names {
		lifted, err := agent.Resume(c.stateDir(), name)
		if err != nil {
			return err
		}
		for _, p := range lifted {
			result.Lifted = append(result.Lifted, api.Pause{Pause: p})
		}
	}
	return nil
}

// holdsLocalBrake reports whether there is a state directory here that belongs
// with the daemon that is meant.
func (c *cli) holdsLocalBrake() bool {
	_, err := os.Stat(c.stateDir())
	return !errors.Is(err, fs.ErrNotExist) && (api.Loopback(c.addr) || c.brakeIsLocal())
}

// resumeAtDaemon adds what the daemon lifts and what remains to the result,
// which so far holds the local pauses that were lifted.
func (c *cli) resumeAtDaemon(ctx context.Context, name string, status api.Status, result *api.Resumed) error {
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
		client, err := c.client()
		if err != nil {
			return err
		}
		answer, err := client.Resume(ctx, api.ResumeRequest{Service: name})
		result.Lifted, result.Warnings = append(result.Lifted, answer.Lifted...), append(result.Warnings, answer.Warnings...)
		if failure = c.withRemedy(err); len(answer.Lifted) > 0 {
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

func writeResumed(p *page, r api.Resumed, name string) {
	format := "Lifted the pause on %s."
	if !r.Applied {
		format = "Ordered the pause on %s lifted."
	}
	for _, pause := range r.Lifted {
		p.line(format, subject(pause))
	}
	writeUnconfirmed(p, r.Receipt)
	switch {
	case len(r.Lifted)+len(r.Remaining) > 0:
	case name == "":
		p.line("There was no pause to lift.")
	default:
		p.line("There was no pause on %s to lift.", name)
	}
	for _, pause := range r.Remaining {
		if pause.Node == "" {
			p.line("Still paused: %s. Lift that with `%s`.", describePause(pause), resumeCommandFor(pause))
		} else {
			p.line("Still paused: %s. Lift that with `sudo %s` on %s, with its daemon's --state-dir.", describePause(pause), resumeCommandFor(pause), pause.Node)
		}
	}
	writeWarnings(p, r.Warnings)
}
