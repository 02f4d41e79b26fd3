package testbed

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"trimtab/internal/api"
)

// Process is an agent, a coordinator or a gateway on a Lab's node.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// StartTrimtab starts an agent on each node, and a coordinator with these flags on each manager.
func (l *Lab) StartTrimtab(coordinatorFlags ...string) (err error) {
	for _, n := range l.Nodes {
		if n.Manager {
			err = errors.Join(err, n.StartCoordinator(coordinatorFlags...))
		}
		err = errors.Join(err, n.StartAgent())
	}
	return err
}

// StartAgent replaces n.Agent, which must have ended.
func (n *Node) StartAgent(flags ...string) (err error) {
	n.Agent, err = n.launch("agent", flags)
	return err
}

// StartCoordinator replaces n.Coordinator, which must have ended.
func (n *Node) StartCoordinator(flags ...string) (err error) {
	n.Coordinator, err = n.launch("coordinator", flags)
	return err
}

// StartGateway replaces n.Gateway, which must have ended. It runs on the host, so it reaches no overlay.
func (n *Node) StartGateway(flags ...string) (err error) {
	n.Gateway, err = n.launch("gateway", flags)
	return err
}

// StartUp runs `trimtab up` as the node's Agent.
func (n *Node) StartUp() (err error) {
	n.Agent, err = n.launch("up", nil)
	return err
}

// StateDir returns the state directory that all of the node's processes share.
func (n *Node) StateDir() string { return filepath.Join(n.dir, "state") }

func (n *Node) launch(role string, flags []string) (*Process, error) {
	// The node's own /run takes the agent's lock with it when it goes.
	args := slices.Concat([]string{role, "--config="}, flags)
	p := &Process{n.enter(context.Background(), []string{"--mount"}, n.lab.Binary, args), filepath.Join(n.dir, role+".log"), make(chan struct{})}
	log, err := os.OpenFile(p.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// The lab's stacks send spans. Unlike a flag, the variable also suits a release that has no --spans.
	p.cmd.Env = append(p.cmd.Env, "TRIMTAB_SPANS=true", "TRIMTAB_NOTIFY="+n.NotifyURL)
	p.cmd.Env, p.cmd.Stderr, p.cmd.SysProcAttr = append(p.cmd.Env, n.Env()...), log, &syscall.SysProcAttr{Setsid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the %s on %s: %w", role, n.Hostname, err)
	}
	go func() {
		_ = p.cmd.Wait() // its log says more than its status
		close(p.exited)
	}()
	return p, nil
}

// Stop sends a signal, and waits for the process to end.
func (p *Process) Stop(signal syscall.Signal) {
	p.Signal(signal)
	<-p.exited
}

// Signal does nothing to a process that has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Shell runs a script that sees the node's mounts, as its agent does, with the binary in $1.
func (n *Node) Shell(ctx context.Context, script string) (string, error) {
	cmd := n.enter(ctx, []string{"--mount"}, "sh", []string{"-ec", script, "sh", n.lab.Binary})
	cmd.Env = append(cmd.Env, n.Env()...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", script, n.Hostname, err, out)
	}
	return string(out), err
}

// Log returns what all processes of this role on this node have logged.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logFile)
	return string(text)
}

// Logs returns the end of every process's log.
func (l *Lab) Logs() string {
	var all strings.Builder
	add := func(name string, n *Node, text string) {
		fmt.Fprintf(&all, "== %s on %s\n%s", name, n.Hostname, text[max(len(text)-3000, 0):])
	}
	for _, n := range l.Nodes {
		for _, p := range []*Process{n.Coordinator, n.Agent, n.Gateway} {
			if p != nil {
				add(filepath.Base(p.logFile), n, p.Log())
			}
		}
		if text, err := os.ReadFile(n.logFile()); err == nil {
			add("dockerd", n, string(text))
		}
	}
	return all.String()
}

// Env is what the command line needs, beside DOCKER_HOST, to work on the node as on a real host.
func (n *Node) Env() []string {
	return []string{"TRIMTAB_STATE_DIR=" + n.StateDir(), "TRIMTAB_KEY_FILE=" + n.lab.KeyFile}
}

// Trimtab runs a command on the node, and returns its output.
func (n *Node) Trimtab(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := n.Command(ctx, n.lab.Binary, append(slices.Clip(args), "--config=")...)
	cmd.Env, cmd.Stderr = append(cmd.Env, n.Env()...), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("trimtab %s on %s: %w: %s%s", strings.Join(args, " "), n.Hostname, err, out, &stderr)
	}
	return string(out), err
}

// Ask runs a command on a node with --format json.
func Ask[Answer any](ctx context.Context, n *Node, args ...string) (answer Answer, err error) {
	out, err := n.Trimtab(ctx, append(slices.Clip(args), "--format", "json")...)
	if err == nil {
		err = json.Unmarshal([]byte(out), &answer)
	}
	return answer, err
}

// Settled returns the status that this node gives, with an error unless one coordinator
// acts and the agents of all these nodes have acknowledged its policy.
func (n *Node) Settled(ctx context.Context, nodes ...*Node) (api.Status, error) {
	s, err := Ask[api.Status](ctx, n, "status")
	if err != nil {
		return s, err
	}
	if s.Cluster == nil || s.Cluster.Acting == "" {
		return s, fmt.Errorf("no coordinator acts: %v", s.Problems)
	}
	for _, want := range nodes {
		if !slices.ContainsFunc(s.Nodes, func(got api.Node) bool {
			return got.Name == want.Hostname && got.State == api.NodeAlive && got.Epoch == s.Cluster.Epoch && got.Revision == s.Cluster.Revision
		}) {
			return s, fmt.Errorf("%s has not acknowledged epoch %d, revision %d of %s", want.Hostname, s.Cluster.Epoch, s.Cluster.Revision, s.Cluster.Acting)
		}
	}
	return s, nil
}
