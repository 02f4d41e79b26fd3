package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

// daemon is a running `trimtab up`.
type daemon struct {
	rig      *rig
	pid      int
	stateDir string
	// end signals it, and waits until it has exited. Only the first call does anything.
	end func(syscall.Signal) error
}

// status is the part of `trimtab status` that the benchmarks check.
type status struct {
	Spans      model.SpanCounts
	Containers []containerStatus
	Nodes      []api.Node
}

type containerStatus struct {
	Name    string
	Managed bool
	Traffic traffic
}

// withTrimtab runs `trimtab up` for as long as use takes, with a new state
// directory, so that no run learns from another.
func (r *rig) withTrimtab(ctx context.Context, use func(context.Context, *daemon) error, flags ...string) error {
	dir, err := os.MkdirTemp("", "trimtab-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return r.withDaemon(ctx, dir, flags, use)
}

// withDaemon keeps the log in dir, and the state in stateIn(dir).
func (r *rig) withDaemon(ctx context.Context, dir string, flags []string, use func(context.Context, *daemon) error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := r.Command(context.WithoutCancel(ctx), r.trimtab, append([]string{"up", "--state-dir", stateIn(dir)}, flags...)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start trimtab up: %w", err)
	}
	running, exited := context.WithCancel(ctx)
	exit := make(chan error, 1)
	go func() {
		exit <- cmd.Wait()
		exited()
	}()

	var ending sync.Once
	end := func(signal syscall.Signal) (err error) {
		ending.Do(func() {
			errSignal := cmd.Process.Signal(signal)
			defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop() // Wait reports it
			if err = <-exit; signal == syscall.SIGKILL {
				err = nil
			}
			err = errors.Join(errSignal, err)
		})
		return err
	}
	errUse := use(running, &daemon{rig: r, pid: cmd.Process.Pid, stateDir: stateIn(dir), end: end})
	if err := errors.Join(errUse, end(syscall.SIGTERM)); err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\nthe log of trimtab up ends:\n%s", err, text[max(0, len(text)-2000):])
	}
	return nil
}

func stateIn(dir string) string { return filepath.Join(dir, "state") }

// explain asks the daemon on a port of the engine's loopback.
func (r *rig) explain(ctx context.Context, port int, service string) (api.Explanation, error) {
	return getJSON[api.Explanation](ctx, r.client, fmt.Sprintf("http://127.0.0.1:%d%s?service=%s", port, api.PathExplain, service))
}

func getJSON[Answer any](ctx context.Context, client *http.Client, url string) (answer Answer, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("get %s: %s", url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

// ask runs a command of trimtab against the daemon, and returns its output.
func (d *daemon) ask(ctx context.Context, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	cmd := d.rig.Command(ctx, d.rig.trimtab, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("trimtab %s: %w: %s", args[0], err, &complaint)
	}
	return out, nil
}

func (d *daemon) status(ctx context.Context) (status, error) {
	var s status
	out, err := d.ask(ctx, "status", "--format", "json")
	if err == nil {
		err = json.Unmarshal(out, &s)
	}
	return s, err
}

// traffic is what `trimtab status` shows of a container's requests. It is zero if they are not measured.
type traffic struct {
	Source    string  `json:"source"`
	Rate      float64 `json:"rate"`
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
	ErrorRate float64 `json:"error_rate"`
}

// fromPackets is the source of traffic that was timed from packets.
const fromPackets = "wire"

// traffic returns every container's, by name.
func (d *daemon) traffic(ctx context.Context) (map[string]traffic, error) {
	s, err := d.status(ctx)
	all := map[string]traffic{}
	for _, c := range s.Containers {
		all[c.Name] = c.Traffic
	}
	return all, err
}

func (d *daemon) checkManaged(ctx context.Context, names ...string) error {
	s, err := d.status(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !slices.ContainsFunc(s.Containers, func(c containerStatus) bool { return c.Name == name && c.Managed }) {
			return fmt.Errorf("container %s is not managed", name)
		}
	}
	return nil
}

func (d *daemon) awaitManaged(ctx context.Context, names ...string) error {
	return await(ctx, "Trimtab manages its containers", func() error { return d.checkManaged(ctx, names...) })
}
