// Package testbed runs private Docker engines for tests and benchmarks. Each
// has its own namespaces, with no route out, and its own cgroup parent, so
// that many can run at once and the machine's own engine is left alone.
package testbed

import (
	"bufio"
	"bytes"
	"context"
	_ "embed" // keeper.sh
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

//go:embed keeper.sh
var keeperScript string

// startPatience allows for a machine that is busy with other tests.
const startPatience = 2 * time.Minute

// Engine is a private dockerd.
type Engine struct {
	dir string
	// swarm is set for an engine of a Lab, since Swarm does not go with live restore.
	swarm bool
	// release is what dockerd said of itself when it last started.
	release Release

	keeper    *exec.Cmd
	keeperLog bytes.Buffer
	// Closing lifeline tells the keeper to remove everything.
	lifeline io.Closer

	dockerd *os.Process
	exited  chan struct{}

	imageMu sync.Mutex
	images  []string

	closeOnce sync.Once
	closeErr  error
}

// StartEngine starts an engine and waits until it answers. It needs root.
func StartEngine(ctx context.Context) (*Engine, error) {
	e, err := newNamespaces()
	if err == nil {
		if err = e.Start(ctx); err != nil {
			err = errors.Join(err, e.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("start a private engine: %w", err)
	}
	return e, nil
}

// newNamespaces returns an engine whose dockerd has yet to start.
func newNamespaces() (*Engine, error) {
	// Not TMPDIR: the path of a socket may be only about 100 bytes long.
	dir, err := os.MkdirTemp("/tmp", "trimtab-")
	if err != nil {
		return nil, err
	}
	e := &Engine{dir: dir}
	if err := errors.Join(e.configureClient(), e.startKeeper()); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Name is the engine's host name, and the name of its cgroup parent.
func (e *Engine) Name() string { return filepath.Base(e.dir) }

// Host is the engine's DOCKER_HOST.
func (e *Engine) Host() string { return "unix://" + e.socket() }

// PID is the process id of dockerd.
func (e *Engine) PID() int { return e.dockerd.Pid }

// Log returns what dockerd has logged since it last started.
func (e *Engine) Log() string {
	text, _ := os.ReadFile(filepath.Join(e.dir, "log"))
	return string(text)
}

func (e *Engine) socket() string { return filepath.Join(e.dir, "docker.sock") }

func (e *Engine) logFile() string { return filepath.Join(e.dir, "log") }

func (e *Engine) keeperPID() string { return strconv.Itoa(e.keeper.Process.Pid) }

func (e *Engine) startKeeper() error {
	keeper := exec.Command("sh", "-c", keeperScript, "testbed-keeper", e.dir, e.Name(), modernSystem())
	keeper.Stderr = &e.keeperLog
	keeper.SysProcAttr = &syscall.SysProcAttr{
		Setsid:       true, // out of reach of a Ctrl-C, which it has to clean up after
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS,
	}
	lifeline, err := keeper.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := keeper.StdoutPipe()
	if err != nil {
		return err
	}
	if err := keeper.Start(); err != nil {
		return fmt.Errorf("make namespaces, which needs root: %w", err)
	}
	e.keeper, e.lifeline = keeper, lifeline
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		_ = e.Close() // ends the log; StartEngine reports the error
		return fmt.Errorf("prepare namespaces: %s", &e.keeperLog)
	}
	return nil
}

// Start starts dockerd again after Stop.
func (e *Engine) Start(ctx context.Context) error {
	log, err := os.Create(e.logFile())
	if err != nil {
		return err
	}
	defer log.Close()
	dockerd := e.enter(context.Background(), []string{"--mount"}, "dockerd", []string{
		"--host", e.Host(), "--cgroup-parent", "/" + e.Name(), "--exec-opt", "native.cgroupdriver=cgroupfs",
		// In memory, since much of a container's start is spent in fsync.
		"--data-root", "/run/data", "--storage-driver", "overlay2",
		"--live-restore=" + strconv.FormatBool(!e.swarm), "--iptables=" + strconv.FormatBool(e.swarm),
		// Otherwise containers would be told of public name servers.
		"--dns", "127.0.0.1",
	})
	// Otherwise Swarm would try to pull each task's image, even one that the engine has.
	dockerd.Env = append(dockerd.Env, "DOCKER_SERVICE_PREFER_OFFLINE_IMAGE=1")
	dockerd.Stdout, dockerd.Stderr = log, log
	dockerd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := dockerd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	e.dockerd, e.exited = dockerd.Process, exited
	go func() {
		_ = dockerd.Wait() // its log says more than its status
		close(exited)
	}()

	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for !e.answers(ctx) {
		select {
		case <-exited:
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("dockerd exited:\n%s", text)
		case <-ctx.Done():
			return fmt.Errorf("wait for dockerd: %w", ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return e.release.check()
}

func (e *Engine) answers(ctx context.Context) bool {
	// dockerd listens long before it serves, so the CLI is run only once or twice.
	conn, err := net.Dial("unix", e.socket())
	if err != nil {
		return false
	}
	conn.Close()
	e.release, err = e.askRelease(ctx)
	return err == nil
}

// Stop stops dockerd. Its containers keep running, except in a Lab.
func (e *Engine) Stop(ctx context.Context) error {
	if err := e.dockerd.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop dockerd: %w", err)
	}
	select {
	case <-e.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("stop dockerd: %w", ctx.Err())
	}
}

// Restart is Stop and then Start.
func (e *Engine) Restart(ctx context.Context) error {
	if err := e.Stop(ctx); err != nil {
		return err
	}
	return e.Start(ctx)
}

// Close kills the engine, its containers and every Command still running, and
// removes their cgroups, namespaces and files.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		if e.keeper == nil {
			e.closeErr = os.RemoveAll(e.dir)
			return
		}
		e.lifeline.Close()
		if err := e.keeper.Wait(); err != nil {
			e.closeErr = fmt.Errorf("remove engine %s: %w: %s", e.Name(), err, &e.keeperLog)
		}
	})
	return e.closeErr
}
