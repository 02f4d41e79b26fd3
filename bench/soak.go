package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	soakServices   = 20
	soakChurnEvery = 2 * time.Second
	// soakTroubleEvery is long enough for each kill to open an incident before its container is removed.
	soakTroubleEvery = 30 * time.Second
	soakReadEvery    = 5 * time.Second
	soakAPI          = "http://" + api.DefaultAddr
)

// soak looks for leaks in a daemon whose containers and incidents come and go.
type soak struct{ minutes int }

type soakRun struct {
	Minutes int
	// Replaced counts the containers that came and went, and Timed the readings in which packets measured one of those.
	Replaced, Timed     int
	Incidents, Messages int
	// Readings holds each gauge's, by its title, one every soakReadEvery.
	Readings map[string]series
}

func (*soak) name() string { return "soak" }

func (b *soak) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.minutes, "soak-minutes", 30, "length of the one run")
}

func (*soak) replay(m json.RawMessage) (report, error) { return reportOn(m, soakReport) }

func (b *soak) run(ctx context.Context, _ settings) (report, error) {
	run := soakRun{Minutes: b.minutes, Readings: map[string]series{}}
	var inbox testbed.Inbox
	err := withDisk(ctx, func(r *rig, dir string) error {
		receiver, stop, err := inbox.Listen(r.Engine)
		if err != nil {
			return err
		}
		defer stop()
		return r.withDaemon(ctx, dir, []string{"--spans", "--gateway-listen=8080", "--notify=" + receiver}, run.measure)
	})
	if err != nil {
		return report{}, err
	}
	run.Messages = len(inbox.All())
	return soakReport(run), nil
}

func (run *soakRun) measure(ctx context.Context, d *daemon) error {
	const traced = "--zipkin=http://10.7.0.1:9411/api/v2/spans"
	r, flags := d.rig, strings.Fields("--network=traced --cpus=0.3 --memory=64m "+enable)
	back, errBack := r.serve(ctx, "back", flags, "--name=back", "--work=500us", traced)
	_, errFront := r.serve(ctx, "front", append(flags, "-l=trimtab.slo=100ms", "-l=trimtab.http.port=8080"), "--name=front", "--work=500us", "--call=http://back:8080/", traced)
	if err := errors.Join(errBack, errFront, d.awaitManaged(ctx, "back", "front")); err != nil {
		return err
	}
	end := time.Now().Add(time.Duration(run.Minutes) * time.Minute)
	group, ctx := errgroup.WithContext(ctx)
	every := func(pause time.Duration, step func(n int) error) {
		group.Go(func() (err error) {
			for n, due := 1, time.Now(); err == nil && time.Now().Before(end); n, due = n+1, due.Add(pause) {
				err = errors.Join(step(n), load.Sleep(ctx, time.Until(due.Add(pause))))
			}
			return err
		})
	}
	every(0, func(int) error {
		result, err := load.Plan{Curve: load.Curve{10, 10, 10, 10, 60}, Timeout: time.Minute, MaxInFlight: 200}.Run(ctx, load.Get(r.client, "http://127.0.0.1:8080/"))
		if result.Failed == result.Requests {
			return errors.Join(errors.New(result.FirstError), err)
		}
		return err
	})
	var brief []*testbed.Container
	every(soakChurnEvery, func(n int) (err error) {
		run.Replaced = n
		brief, err = r.churn(ctx, n, brief)
		return err
	})
	every(soakTroubleEvery, func(n int) error { return r.makeTrouble(ctx, n, back) })
	every(soakReadEvery, func(int) error { return errors.Join(run.browse(ctx, r), readGauges(ctx, d, run.Readings)) })
	return group.Wait()
}

// churn starts the nth container, removes the one whose place it takes, and sends the others a request each.
func (r *rig) churn(ctx context.Context, n int, running []*testbed.Container) ([]*testbed.Container, error) {
	for _, c := range running {
		timed, cancel := context.WithTimeout(ctx, soakChurnEvery)
		_ = r.get(timed, c, "/healthz") // the newest may not listen yet
		cancel()
	}
	service := n % soakServices
	if n%4 == 0 {
		service = n
	}
	c, err := r.Run(ctx, fmt.Sprint("brief", n), slices.Concat(limitFlags(0.2, 32<<20), []string{
		enable, "-l=trimtab.net.egress=10mbit", "-l=com.docker.compose.project=soak", fmt.Sprint("-l=com.docker.compose.service=s", service),
	}), "serve")
	if running = append(running, c); err != nil || len(running) <= soakServices {
		return running, err
	}
	return running[1:], r.remove(ctx, running[0].Name)
}

// makeTrouble has a service with a new name killed for lack of memory, and removes the one before. Each sixth time it
// also slows the callee down until the next, so that its caller misses its SLO.
func (r *rig) makeTrouble(ctx context.Context, n int, callee *testbed.Container) error {
	tuning := "/tune?work=500us"
	if n%6 == 0 {
		tuning += "&sleep=150ms"
	}
	_, err := r.Docker(ctx, slices.Concat([]string{"run", "--detach", "--pull=never", fmt.Sprint("--name=doomed", n)},
		limitFlags(0.2, 32<<20), []string{testbed.Image, "serve", "--hold=64"})...)
	if err == nil && n > 1 {
		err = r.remove(ctx, fmt.Sprint("doomed", n-1))
	}
	return errors.Join(err, r.get(ctx, callee, tuning))
}

// browse asks for what the dashboard does, and counts the signs that packet timing and incidents are at work.
func (run *soakRun) browse(ctx context.Context, r *rig) error {
	for _, path := range []string{
		api.PathTrend, api.PathTrend + "?service=front&since=24h", api.PathRecommend, api.PathProfile, api.PathGraph, api.PathHistory, api.PathExplain + "?service=front",
	} {
		if err := load.Get(r.client, soakAPI+path)(ctx, 0); err != nil {
			return err
		}
	}
	s, errStatus := getJSON[status](ctx, r.client, soakAPI+api.PathStatus)
	if slices.ContainsFunc(s.Containers, func(c containerStatus) bool {
		return strings.HasPrefix(c.Name, "brief") && c.Traffic.Source == fromPackets
	}) {
		run.Timed++
	}
	found, err := getJSON[api.Incidents](ctx, r.client, soakAPI+api.PathIncidents)
	run.Incidents = len(found.Incidents)
	return errors.Join(errStatus, err)
}

// soakReport compares the last third with the second, since the first fills windows and caches.
func soakReport(run soakRun) report {
	rows, risen := table{{"Median in each third", "First", "Second", "Last", "Last ÷ second"}}, []string{}
	worst, readings := 0.0, 0
	for _, gauge := range soakGauges {
		all := run.Readings[gauge.title]
		if readings = len(all); readings < 3 {
			continue
		}
		third := func(n int) float64 { return all[n*len(all)/3 : (n+1)*len(all)/3].median() }
		growth := third(2) / third(1)
		rows = append(rows, []string{gauge.title, fmt.Sprintf("%.1f", third(0)), fmt.Sprintf("%.1f", third(1)), fmt.Sprintf("%.1f", third(2)), fmt.Sprintf("%.2f", growth)})
		if gauge.accumulates {
			continue
		}
		if worst = max(worst, growth); growth > flatWithin {
			risen = append(risen, gauge.title)
		}
	}
	return report{
		method: fmt.Sprintf("One run of %d minutes. Two traced services take bursty load through the gateway, and the dashboard's routes are polled. "+
			"Of %d more containers, all shaped and all serving, one is replaced every %v, and every fourth by a service with a new name. Every %v a new service is OOM-killed.",
			run.Minutes, soakServices, soakChurnEvery, soakTroubleEvery),
		tables: []table{rows}, raw: run,
		targets: []target{
			{fmt.Sprintf("All but the files are flat (≤ %g ×)", flatWithin), strings.Join(append([]string{fmt.Sprintf("%.2f × at most", worst)}, risen...), "; "), len(risen) == 0},
			{"Packet timing, incidents and notifications were at work", fmt.Sprintf("%d containers replaced, and timed in %d readings of %d; %d incidents in %d messages",
				run.Replaced, run.Timed, readings, run.Incidents, run.Messages), min(run.Timed, run.Incidents, run.Messages) > 0},
		},
	}
}
