package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/model"
	"trimtab/model/advice"
)

const (
	// glanceTime is how long the local brake waits for a daemon, which may be hung.
	glanceTime = 2 * time.Second

	forBrake = "`directory` that holds the local brake and the admin token"
)

type paused struct {
	api.Paused
	// Local is set for a pause that is kept in the state directory.
	Local bool `json:"local"`
	// Restored is what the command itself put back, with no daemon running.
	Restored []restoration `json:"restored"`
}

func (c *cli) pauseCommand() *cobra.Command {
	var request api.PauseRequest
	var lasts time.Duration
	command := &cobra.Command{
		Use:   "pause [SERVICE]",
		Short: "Freeze limits where they are, or put them back",
		Long: `Stop changing the limits of one service, or of all. A pause survives restarts.

Memory no longer grows during a pause, so this names the containers that are near
their limit, or lately were. It waits up to 5 s for the agents to carry the pause
out, and names those that have not. They still do when they hear of it.

As root, or with --state-dir, this sets the local brake: a file in the state
directory, which works whether or not a daemon runs. Otherwise, or with --addr, it
asks the daemon, and needs the admin token. In a cluster, root too asks the acting
coordinator first, since the local brake holds on one host only.`,
		Example: `  # Freeze everything
  sudo trimtab pause

  # Put one service back at its declared limits for two hours
  sudo trimtab pause web --restore --for 2h

  trimtab pause --addr 10.0.0.5:7380 --token-file admin.token`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			request.Service, request.Seconds = optional(args), lasts.Seconds()
			if c.brakeIsLocal() {
				return c.pauseLocally(command.Context(), request)
			}
			return c.pauseAtDaemon(command.Context(), request)
		},
	}
	command.Flags().BoolVar(&request.Restore, "restore", false, "put the original limits back instead of freezing the present ones")
	command.Flags().Var(duration(&lasts, ""), "for", "resume after this long, such as 30m or 2h (default never)")
	c.clientFlags(command, forBrake)
	return command
}

// brakeIsLocal lets the more direct of --addr and --state-dir decide, so that an
// address in the config file cannot put the local brake out of reach.
func (c *cli) brakeIsLocal() bool {
	if c.sources["addr"] == config.FromDefault && c.root {
		return true
	}
	return c.sources["state-dir"] > c.sources["addr"]
}

func (c *cli) pauseAtDaemon(ctx context.Context, request api.PauseRequest, warnings ...string) error {
	return ask(c, func(client api.Client) (paused, error) {
		answer, err := client.Pause(ctx, request)
		answer.Warnings = append(answer.Warnings, warnings...)
		return paused{Paused: answer, Restored: []restoration{}}, err
	}, writePaused)
}

func (c *cli) pauseLocally(ctx context.Context, request api.PauseRequest) error {
	// A brake in a directory that no daemon reads would only seem to hold.
	dir := c.stateDir()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("pause: there is no state directory %s; give the daemon's --state-dir, or its --addr", dir)
	}
	result := paused{Paused: api.Paused{Warnings: []string{}}, Local: true, Restored: []restoration{}}
	status, unasked := c.glance(ctx)
	var elsewhere []string
	if _, keyless := os.Stat(c.keyFile); status.Cluster != nil || unasked != nil && keyless == nil {
		answer, done, err := c.pauseCluster(ctx, request, status)
		if done {
			return err
		}
		result.Warnings, elsewhere = append(result.Warnings, answer.Warnings...), answer.Unconfirmed
	}
	if request.Service != "" && unasked == nil {
		target, err := status.Find(request.Service)
		if err != nil {
			return err
		}
		request.Service = target.Name
	} else if request.Service != "" {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the name %q was not checked: %v", request.Service, unasked))
	}

	result.Pause.Pause = request.Pause(time.Now())
	if err := agent.Pause(dir, result.Pause.Pause); err != nil {
		// A full disk is just when a brake may be needed, and the daemon can hold one in memory.
		if unasked == nil && c.pauseAtDaemon(ctx, request, fmt.Sprintf("the daemon keeps this pause, since the local brake failed: %v", err)) == nil {
			return nil
		}
		return c.withSudo(err)
	}
	var restoreErr error
	if request.Restore {
		// A running agent does this itself when it sees the pause.
		results, err := agent.Restore(ctx, agent.RestoreOptions{StateDir: dir, Service: request.Service})
		if result.Restored = describeRestorations(results); err != nil && !errors.Is(err, agent.ErrRunning) {
			restoreErr = fmt.Errorf("the pause is set, but the limits are not back: %w", err)
		}
	}
	c.confirmLocalPause(ctx, &result, status, unasked)
	failure := errors.Join(restoreErr, incomplete(result.Restored))
	result.Unconfirmed = append(result.Unconfirmed, elsewhere...)
	result.Applied = result.Applied && failure == nil && len(elsewhere) == 0
	return errors.Join(report(c, result, writePaused), failure)
}

// confirmLocalPause fills in whether this host's agent has carried a local pause out, and what
// the pause puts at risk. status is the daemon's from before the pause, unless unasked says why not.
func (c *cli) confirmLocalPause(ctx context.Context, result *paused, status api.Status, unasked error) {
	pause, node := result.Pause, localNode(status)
	if unasked == nil {
		result.Applied = c.await(ctx, func(s api.Status) bool {
			status = s
			at := slices.IndexFunc(s.Pauses, pause.Same)
			if at >= 0 {
				node = s.Pauses[at].Node
			}
			return at >= 0 && !s.Pauses[at].Pending || len(model.Pauses{pause.Pause}.Active(time.Now())) == 0
		})
	} else {
		// With no agent nothing moves a limit, and the next one reads the brake before it does.
		result.Applied = !agent.MayBeRunning(c.stateDir())
	}
	switch result.Unconfirmed = []string{}; {
	case !result.Applied && unasked == nil:
		result.Unconfirmed = []string{node}
		result.Warnings = append(result.Warnings, fmt.Sprintf("the daemon at %s has not carried the pause out; see `trimtab status`, and check that %s is its --state-dir", c.addr, c.stateDir()))
	case !result.Applied:
		result.Unconfirmed = []string{node}
		result.Warnings = append(result.Warnings, fmt.Sprintf("an agent runs, but could not be asked: %v", unasked))
	case pause.Restore:
		for _, container := range status.Containers {
			if container.Paused && container.Node == node {
				result.Warnings = append(result.Warnings, api.NotRestored(container.Name, container.Problems)...)
			}
		}
	}

	if result.Applied && unasked == nil {
		request := api.PauseRequest{Service: pause.Service, Restore: pause.Restore}
		if risks, err := fetch(c, func(client api.Client) (api.PauseRisks, error) { return client.PauseRisks(ctx, request, node) }); err == nil {
			result.Warnings = append(result.Warnings, risks.Warnings...)
			return
		}
	}
	result.Warnings = append(result.Warnings, c.readMemoryRisks(ctx, pause.Pause)...)
}

// localNode names this host's agent, as far as a status shows it.
func localNode(status api.Status) string {
	if status.Cluster == nil && len(status.Nodes) == 1 {
		return status.Nodes[0].Name
	}
	host, _ := os.Hostname() // it fails on no system that Trimtab runs on
	return host
}

// readMemoryRisks names the containers that a pause may get OOM-killed, without a daemon's help.
func (c *cli) readMemoryRisks(ctx context.Context, pause model.Pause) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	uses, err := agent.ReadMemoryUse(ctx, c.stateDir())
	if err != nil {
		return []string{fmt.Sprintf("memory limits can no longer grow, and it is unknown which containers are near theirs: %v", err)}
	}
	for i := range uses {
		use := &uses[i]
		_, covered := model.Pauses{pause}.Covering(time.Now(), use.Service, use.ShortName, use.Name)
		if risk := (advice.Freeze{Restore: pause.Restore}).Risk(&use.ContainerReport, use.Peak); covered && risk != "" {
			warnings = append(warnings, risk)
		}
	}
	return warnings
}

// pauseCluster is for whoever pulls the brake on a cluster's host. They mean all of it,
// unless they name a directory. If the local brake is still due, the answer says why,
// and names only other hosts' agents as unconfirmed.
func (c *cli) pauseCluster(ctx context.Context, request api.PauseRequest, status api.Status) (answer api.Paused, done bool, _ error) {
	if c.sources["state-dir"] == config.FromFlag {
		return api.Paused{Warnings: []string{"this pause holds on this host only; without --state-dir, it holds on the whole cluster"}}, false, nil
	}
	answer, err := fetch(c, func(client api.Client) (api.Paused, error) { return client.Pause(ctx, request) })
	if err != nil {
		return api.Paused{Warnings: []string{fmt.Sprintf("this pause holds on this host only, since no coordinator took it: %v", err)}}, false, nil
	}
	host := localNode(status)
	others := slices.DeleteFunc(slices.Clone(answer.Unconfirmed), func(node string) bool { return node == host })
	if len(others) > 0 {
		answer.Warnings = append(answer.Warnings, fmt.Sprintf("to pause an agent that has not confirmed, run this on its node: %s", strings.Join(others, ", ")))
	}
	reports := slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == host && n.State == api.NodeAlive })
	if !reports || len(others) < len(answer.Unconfirmed) {
		answer.Unconfirmed = others
		answer.Warnings = append(answer.Warnings, "the cluster has the pause, and so has this host's local brake, since its agent may not hear of that")
		return answer, false, nil
	}
	return answer, true, report(c, paused{Paused: answer, Restored: []restoration{}}, writePaused)
}

// glance asks the daemon for its status, if one is there to give it at once.
func (c *cli) glance(ctx context.Context) (api.Status, error) {
	client, err := c.client()
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	status, err := client.Status(ctx)
	if err == nil && !slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.State == api.NodeAlive }) {
		return status, fmt.Errorf("no agent reports to the daemon at %s", c.addr)
	}
	return status, err
}

// await reports whether the daemon's status came to pass a test in good time.
func (c *cli) await(ctx context.Context, test func(api.Status) bool) bool {
	for deadline := time.Now().Add(api.ConfirmWait); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if status, err := c.glance(ctx); err == nil && test(status) {
			return true
		}
	}
	return false
}

func writePaused(p *page, r paused) {
	verb := "Paused"
	if !r.Applied {
		verb = "Ordered a pause of"
	}
	p.line("%s %s. Lift it with `%s`.", verb, describePause(r.Pause), resumeCommandFor(r.Pause))
	writeUnconfirmed(p, r.Receipt)
	writeRestorations(p, r.Restored, false)
	writeWarnings(p, r.Warnings)
}

// writeUnconfirmed names the agents that have not carried an order out.
func writeUnconfirmed(p *page, r api.Receipt) {
	if len(r.Unconfirmed) > 0 {
		p.line("Not confirmed by the agent on %s. The order stands.", strings.Join(r.Unconfirmed, ", "))
	}
}

// writeWarnings prints each warning once.
func writeWarnings(p *page, warnings []string) {
	p.gap()
	for i, warning := range warnings {
		if !slices.Contains(warnings[:i], warning) {
			p.line("Warning: %s", warning)
		}
	}
}

func describePause(p api.Pause) string {
	text := subject(p) + " with limits frozen"
	if p.Restore {
		text = subject(p) + " at the original limits"
	}
	if until, ends := p.Until.Get(); ends {
		text += ", until " + clock(until)
	}
	return text
}

func subject(p api.Pause) string { return cmp.Or(p.Service, "every service") }

func resumeCommandFor(p api.Pause) string {
	if p.Service == "" {
		return "trimtab resume"
	}
	return "trimtab resume " + p.Service
}
