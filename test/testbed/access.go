package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netns"
)

// Command returns a command that runs in the engine's network namespace with
// DOCKER_HOST set. The process is the program itself, so signals reach it.
func (e *Engine) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return e.enter(ctx, nil, name, args)
}

// CommandAs is Command for a user other than root, who is given the socket
// until dockerd next stops.
func (e *Engine) CommandAs(ctx context.Context, uid int, name string, args ...string) *exec.Cmd {
	id := strconv.Itoa(uid)
	cmd := e.enter(ctx, []string{"--setuid", id, "--setgid", id}, name, args)
	cmd.Err = errors.Join(cmd.Err, os.Chmod(e.dir, 0o711), os.Chown(e.socket(), uid, -1))
	return cmd
}

func (e *Engine) enter(ctx context.Context, options []string, name string, args []string) *exec.Cmd {
	// The keeper knows what to kill by the UTS namespace.
	target := []string{"--target", e.keeperPID(), "--net", "--uts"}
	cmd := exec.CommandContext(ctx, "nsenter", slices.Concat(target, options, []string{"--", name}, args)...)
	// A DOCKER_CONTEXT of the user's would lead to another engine, and a proxy to a registry.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasPrefix(name, "DOCKER_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY")
	})
	cmd.Env = slices.Concat(cmd.Env, e.clientEnv(), []string{"DOCKER_HOST=" + e.Host()})
	return cmd
}

// Docker runs the docker CLI and returns its output, trimmed.
func (e *Engine) Docker(ctx context.Context, args ...string) (string, error) {
	return e.docker(ctx, nil, args...)
}

func (e *Engine) docker(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := e.Command(ctx, "docker", args...)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("docker %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), err
}

// HTTP returns a client that dials from inside the engine's network namespace,
// where it reaches containers by address and Commands on loopback.
func (e *Engine) HTTP() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: e.dial, MaxIdleConnsPerHost: 256}}
}

func (e *Engine) dial(ctx context.Context, network, address string) (net.Conn, error) {
	// A name would be resolved, and perhaps dialled, on threads outside.
	if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
		return nil, fmt.Errorf("dial %s in engine %s: use an IP address", address, e.Name())
	}
	return inNetwork(e, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// inNetwork opens a socket in the engine's network namespace, where it then stays.
func inNetwork[Socket any](e *Engine, open func() (Socket, error)) (Socket, error) {
	var none Socket
	inside, err := netns.GetFromPid(e.keeper.Process.Pid)
	if err != nil {
		return none, fmt.Errorf("open the network of engine %s: %w", e.Name(), err)
	}
	defer inside.Close()

	runtime.LockOSThread()
	outside, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return none, err
	}
	defer outside.Close()
	defer func() {
		// A thread that cannot return stays locked, and so ends with its goroutine.
		if netns.Set(outside) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := netns.Set(inside); err != nil {
		return none, fmt.Errorf("enter the network of engine %s: %w", e.Name(), err)
	}
	return open()
}
