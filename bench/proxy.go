package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	// front is where every proxy under test listens, in the engine's network.
	front        = "127.0.0.1:8080"
	proxyClients = 32
	proxyFor     = 10 * time.Second
)

// proxying measures the gateway with nothing to queue.
type proxying struct{}

var proxyArms = []string{"Bare `httputil.ReverseProxy`", "HAProxy", "Trimtab's gateway"}

type proxyRun struct{ PerSecond, PerCPUSecond float64 }

func (proxying) name() string                { return "proxy" }
func (proxying) declareFlags(*pflag.FlagSet) {}

func (proxying) run(ctx context.Context, s settings) (report, error) {
	arms := proxyArms
	runs := make([][]proxyRun, len(arms))
	err := withDisk(ctx, func(r *rig, dir string) error {
		workload, errBuild := testbed.Build(ctx, "trimtab/bench/workload")
		backend, err := r.serve(ctx, "web", []string{"--label=trimtab.http.port=8080", "--label=trimtab.http.host=*", "--label=trimtab.slo=1s"})
		if err := errors.Join(errBuild, err); err != nil {
			return err
		}
		haproxy, err := haproxyCommand(dir, "", "server web "+backend.IP+":8080")
		if err != nil {
			return err
		}
		commands := [][]string{{workload, "proxy", "--listen", front, "--to", backend.IP + ":8080"}, haproxy, {r.trimtab, "gateway", "--config=", "--state-dir", dir, "--gateway-listen", front}}
		for n := range s.repetitions * len(arms) {
			arm, get := (n+n/len(arms))%len(arms), load.Get(r.client, "http://"+front+"/healthz")
			if err := r.withProgram(ctx, commands[arm], func(pid int) error {
				if err := await(ctx, arms[arm]+" answers", func() error { return get(ctx, 0) }); err != nil {
					return err
				}
				before, errBefore := processTime(pid)
				rate, err := closedLoop(ctx, proxyClients, proxyFor, get)
				after, errAfter := processTime(pid)
				runs[arm] = append(runs[arm], proxyRun{rate, rate * proxyFor.Seconds() / (after - before).Seconds()})
				return errors.Join(errBefore, err, errAfter)
			}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return proxyReport(runs), nil
}

// proxyReport takes the repetitions of each of proxyArms.
func proxyReport(runs [][]proxyRun) report {
	rate := func(arm int) series { return seriesOf(runs[arm], func(r proxyRun) float64 { return r.PerSecond }) }
	thrift := func(arm int) series { return seriesOf(runs[arm], func(r proxyRun) float64 { return r.PerCPUSecond }) }
	rows := table{{"Proxy", "Requests a second", "Against bare", "Requests for a second of its own CPU", "Against bare"}}
	for arm, name := range proxyArms {
		rows = append(rows, []string{name, rate(arm).text(0), rate(arm).over(rate(0)).text(2), thrift(arm).text(0), thrift(arm).over(thrift(0)).text(2)})
	}
	ratio := rate(2).over(rate(0))
	return report{
		method: fmt.Sprintf("%d clients fetch an empty page as fast as they can for %v, over HTTP/1.1. The service has an SLO, so each request passes the scheduler. "+
			"Clients, proxy and service share the machine, so the rate for the proxy's own CPU is the stricter figure.", proxyClients, proxyFor),
		tables: []table{rows}, targets: []target{{"0.8 × a bare proxy's throughput", ratio.text(2) + " ×", ratio.median() >= 0.8}}, raw: runs,
	}
}

// closedLoop returns the requests a second that some clients get through.
func closedLoop(ctx context.Context, clients int, lasts time.Duration, request load.Request) (float64, error) {
	var sent atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range clients {
		group.Go(func() (err error) {
			for err == nil && time.Since(began) < lasts {
				err = request(ctx, int(sent.Add(1)))
			}
			return err
		})
	}
	err := group.Wait()
	return float64(sent.Load()) / time.Since(began).Seconds(), err
}

// withProgram runs a command in the engine's network for as long as use takes.
func (r *rig) withProgram(ctx context.Context, command []string, use func(pid int) error) error {
	cmd := r.Command(context.WithoutCancel(ctx), command[0], command[1:]...)
	if err := cmd.Start(); err != nil {
		return err
	}
	err := use(cmd.Process.Pid)
	r.client.CloseIdleConnections()
	err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM))
	_ = cmd.Wait() // HAProxy ends by the signal
	return err
}

// haproxyCommand listens at front, and takes further lines for its one frontend and its one backend.
func haproxyCommand(dir, frontend, backend string) ([]string, error) {
	return haproxyWith(dir, fmt.Sprintf("frontend front\n  bind %s\n  default_backend back\n  %s\nbackend back\n  http-reuse always\n  %s\n", front, frontend, backend))
}

func haproxyWith(dir, sections string) ([]string, error) {
	const defaults = `global
  maxconn 4000
defaults
  mode http
  timeout connect 5s
  timeout client 30s
  timeout server 30s
`
	program, err := exec.LookPath("haproxy")
	if err != nil {
		return nil, fmt.Errorf("%w; install it, since it is a baseline", err)
	}
	file := filepath.Join(dir, "haproxy.cfg")
	return []string{program, "-db", "-f", file}, os.WriteFile(file, []byte(defaults+sections), 0o644)
}
