// Package pause sets and lifts pauses, with or without a daemon.
//
// The coordinator keeps a pause for the whole cluster. A local pause is a file in one host's
// state directory, so root can set it while the daemon is hung or down.
package pause

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/command/restore"
	"trimtab/internal/config"
	"trimtab/internal/connect"
	"trimtab/model"
	"trimtab/model/advice"
)

// statusTimeout is how long a local pause waits for a daemon, which may be hung.
const statusTimeout = 2 * time.Second

// host is this host's state directory, and the daemon that the options point to.
type host struct{ *connect.Options }

// Result is the report of `trimtab pause`.
type Result struct {
	api.Paused
	// Local is set for a pause that is kept in the state directory.
	Local bool `json:"local"`
	// Restored is what the command itself put back, with no daemon running.
	Restored []restore.Container `json:"restored"`
}

// Set pauses one service or all. It may return both a result and an error.
func Set(ctx context.Context, conn *connect.Options, request api.PauseRequest) (*Result, error) {
	c := host{conn}
	if c.prefersLocal() {
		return c.pauseLocally(ctx, request)
	}
	return c.pauseAtDaemon(ctx, request)
}

// prefersLocal lets the more direct of --addr and --state-dir decide, so that an
// address in the config file cannot put a local pause out of reach.
func (c host) prefersLocal() bool {
	if c.Sources["addr"] == config.FromDefault && c.Root {
		return true
	}
	return c.Sources["state-dir"] > c.Sources["addr"]
}

func (c host) pauseAtDaemon(ctx context.Context, request api.PauseRequest) (*Result, error) {
	answer, err := connect.Call(c.Options, func(client api.Client) (api.Paused, error) { return client.Pause(ctx, request) })
	if err != nil {
		return nil, err
	}
	return &Result{Paused: answer, Restored: []restore.Container{}}, nil
}

func (c host) pauseLocally(ctx context.Context, request api.PauseRequest) (*Result, error) {
	// A pause in a directory that no daemon reads would have no effect.
	dir := c.StateDir()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("pause: there is no state directory %s; give the daemon's --state-dir, or its --addr", dir)
	}
	result := &Result{Paused: api.Paused{Warnings: []string{}}, Local: true, Restored: []restore.Container{}}
	status, statusErr := c.quickStatus(ctx)
	var elsewhere []string
	if _, keyless := os.Stat(c.KeyFile); status.Cluster != nil || statusErr != nil && keyless == nil {
		answer, done := c.pauseCluster(ctx, request, status)
		if done {
			return &Result{Paused: answer, Restored: []restore.Container{}}, nil
		}
		result.Warnings, elsewhere = append(result.Warnings, answer.Warnings...), answer.Unconfirmed
	}
	if request.Service != "" && statusErr == nil {
		target, err := status.Find(request.Service)
		if err != nil {
			return nil, err
		}
		request.Service = target.Name
	} else if request.Service != "" {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the name %q was not checked: %v", request.Service, statusErr))
	}

	result.Pause.Pause = request.Pause(time.Now())
	if err := agent.Pause(dir, result.Pause.Pause); err != nil {
		// A full disk is just when a pause may be needed, and the daemon can hold one in memory.
		if statusErr == nil {
			if kept, refused := c.pauseAtDaemon(ctx, request); refused == nil {
				kept.Warnings = append(kept.Warnings, fmt.Sprintf("the daemon keeps this pause, since the local pause failed: %v", err))
				return kept, nil
			}
		}
		return nil, c.WithSudo(err)
	}
	var restoreErr error
	if request.Restore {
		// A running agent does this itself when it sees the pause.
		results, err := agent.Restore(ctx, agent.RestoreOptions{StateDir: dir, Service: request.Service})
		if result.Restored = restore.Describe(results); err != nil && !errors.Is(err, agent.ErrRunning) {
			restoreErr = fmt.Errorf("the pause is set, but the limits are not back: %w", err)
		}
	}
	c.confirmLocalPause(ctx, result, status, statusErr)
	failure := errors.Join(restoreErr, restore.Incomplete(result.Restored))
	result.Unconfirmed = append(result.Unconfirmed, elsewhere...)
	result.Applied = result.Applied && failure == nil && len(elsewhere) == 0
	return result, failure
}

// confirmLocalPause fills in whether this host's agent has carried a local pause out, and what
// the pause puts at risk. status is the daemon's from before the pause, unless statusErr is set.
func (c host) confirmLocalPause(ctx context.Context, result *Result, status api.Status, statusErr error) {
	pause, node := result.Pause, localNode(status)
	if statusErr == nil {
		result.Applied = c.await(ctx, func(s api.Status) bool {
			status = s
			at := slices.IndexFunc(s.Pauses, pause.Same)
			if at >= 0 {
				node = s.Pauses[at].Node
			}
			return at >= 0 && !s.Pauses[at].Pending || len(model.Pauses{pause.Pause}.Active(time.Now())) == 0
		})
	} else {
		// With no agent nothing moves a limit, and the next one reads the pause before it does.
		result.Applied = !agent.MayBeRunning(c.StateDir())
	}
	switch result.Unconfirmed = []string{}; {
	case !result.Applied && statusErr == nil:
		result.Unconfirmed = []string{node}
		result.Warnings = append(result.Warnings, fmt.Sprintf("the daemon at %s has not carried the pause out; see `trimtab status`, and check that %s is its --state-dir", c.Addr, c.StateDir()))
	case !result.Applied:
		result.Unconfirmed = []string{node}
		result.Warnings = append(result.Warnings, fmt.Sprintf("an agent runs, but could not be asked: %v", statusErr))
	case pause.Restore:
		for _, container := range status.Containers {
			if container.Paused && container.Node == node {
				result.Warnings = append(result.Warnings, api.NotRestored(container.Name, container.Problems)...)
			}
		}
	}

	if result.Applied && statusErr == nil {
		request := api.PauseRequest{Service: pause.Service, Restore: pause.Restore}
		if risks, err := connect.Call(c.Options, func(client api.Client) (api.PauseRisks, error) { return client.PauseRisks(ctx, request, node) }); err == nil {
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
	name, _ := os.Hostname() // it fails on no system that Trimtab runs on
	return name
}

// readMemoryRisks names the containers that a pause may get OOM-killed, without a daemon's help.
func (c host) readMemoryRisks(ctx context.Context, pause model.Pause) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	uses, err := agent.ReadMemoryUse(ctx, c.StateDir())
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

// pauseCluster asks the coordinator for the pause, since root on a cluster's host means the whole
// cluster unless --state-dir is given. done is false if a local pause is needed too. The answer's
// warnings then say why, and it names only other hosts' agents as unconfirmed.
func (c host) pauseCluster(ctx context.Context, request api.PauseRequest, status api.Status) (answer api.Paused, done bool) {
	if c.Sources["state-dir"] == config.FromFlag {
		return api.Paused{Warnings: []string{"this pause holds on this host only; without --state-dir, it holds on the whole cluster"}}, false
	}
	answer, err := connect.Call(c.Options, func(client api.Client) (api.Paused, error) { return client.Pause(ctx, request) })
	if err != nil {
		return api.Paused{Warnings: []string{fmt.Sprintf("this pause holds on this host only, since no coordinator took it: %v", err)}}, false
	}
	self := localNode(status)
	others := slices.DeleteFunc(slices.Clone(answer.Unconfirmed), func(node string) bool { return node == self })
	if len(others) > 0 {
		answer.Warnings = append(answer.Warnings, fmt.Sprintf("to pause an agent that has not confirmed, run this on its node: %s", strings.Join(others, ", ")))
	}
	reports := slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == self && n.State == api.NodeAlive })
	if !reports || len(others) < len(answer.Unconfirmed) {
		answer.Unconfirmed = others
		answer.Warnings = append(answer.Warnings, "the cluster has the pause, and this host has a local pause too, since its agent may not hear of that")
		return answer, false
	}
	return answer, true
}

// quickStatus asks the daemon for its status. It fails after 2 s, or if no agent reports.
func (c host) quickStatus(ctx context.Context) (api.Status, error) {
	client, err := c.Client()
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := client.Status(ctx)
	if err == nil && !slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.State == api.NodeAlive }) {
		return status, fmt.Errorf("no agent reports to the daemon at %s", c.Addr)
	}
	return status, err
}

// await reports whether the daemon's status passes a test within 5 s.
func (c host) await(ctx context.Context, test func(api.Status) bool) bool {
	for deadline := time.Now().Add(api.ConfirmWait); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if status, err := c.quickStatus(ctx); err == nil && test(status) {
			return true
		}
	}
	return false
}
