package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

// burstCycle is the shape of every load: in six seconds, two at four times the rest. Its mean is 1.
var burstCycle = load.Curve{0.5, 2, 2, 0.5, 0.5, 0.5}

// An application is one or more containers, of which the one that takes the load has an SLO.
type application struct {
	Name string        `json:"name"`
	SLO  time.Duration `json:"slo_ns"`
	// Rate is its mean requests a second at a load of 1, at which a mix needs about one core.
	Rate float64 `json:"rate"`
	// start gives flags to every container, and entryFlags to the one that takes the load.
	start func(ctx context.Context, r *rig, flags, entryFlags []string) (endpoint, []*testbed.Container, error)
}

// A mix is the applications that share a core.
type mix struct {
	Name         string        `json:"name"`
	Applications []application `json:"applications"`
	// Seconds is the length of a trial.
	Seconds int `json:"seconds"`
	// Shifts is set if the applications take equal turns at shiftFactor times their rate.
	Shifts bool `json:"shifts,omitzero"`
}

const shiftFactor = 2.5

// mixes lists those that are reported on, and then the one that the controller is tuned on.
func mixes() []mix {
	const ms = time.Millisecond
	return []mix{
		{Name: "synthetic", Applications: []application{
			syntheticService("search", 1500*time.Microsecond, 50*ms, 110), syntheticService("cart", 3*ms, 120*ms, 50), syntheticService("feed", 8*ms, 500*ms, 12),
			syntheticService("mail", 25*ms, 2500*ms, 7), syntheticService("invoice", 30*ms, 3000*ms, 6), syntheticService("resize", 50*ms, 3000*ms, 3.5),
		}},
		{Name: "twins", Applications: []application{twinApplication("socialnetwork", 200*ms, 80), twinApplication("trainticket", 3000*ms, 26)}},
		{Name: "debian", Applications: []application{
			{Name: "shop", SLO: 150 * ms, Rate: 140, start: startShop},
			gunicornService("login", 500*ms, 15), gunicornService("report", 3000*ms, 10), gunicornService("export", 3000*ms, 4),
		}},
		{Name: "tuning", Applications: []application{
			syntheticService("fast", 2*ms, 60*ms, 110), syntheticService("medium", 4*ms, 200*ms, 45),
			syntheticService("slow-1", 40*ms, 4000*ms, 4.5), syntheticService("slow-2", 40*ms, 4000*ms, 4.5), syntheticService("slow-3", 40*ms, 4000*ms, 4.5),
		}},
	}
}

// shiftingMix has SLOs that are close together, so that which service is nearest its own depends on whose turn it is.
func shiftingMix(turnSeconds int) mix {
	const ms = time.Millisecond
	apps := []application{syntheticService("east", 5*ms, 800*ms, 42), syntheticService("central", 8*ms, 1000*ms, 27), syntheticService("west", 12*ms, 1200*ms, 18)}
	return mix{Name: "shifting", Applications: apps, Seconds: turnSeconds * len(apps), Shifts: true}
}

// curve returns the rates of the ith application at a load.
func (m mix) curve(i int, level float64, seconds int) load.Curve {
	curve := bursts(level*m.Applications[i].Rate, seconds)
	for second := range curve {
		if m.Shifts && second%m.Seconds*len(m.Applications)/m.Seconds == i {
			curve[second] *= shiftFactor
		}
	}
	return curve
}

func bursts(meanRate float64, seconds int) load.Curve {
	curve := make(load.Curve, seconds)
	for second := range curve {
		curve[second] = meanRate * burstCycle[second%len(burstCycle)]
	}
	return curve
}

// rate is the mean requests a second of the whole mix at a load.
func (m mix) rate(level float64) (rate float64) {
	for i := range m.Applications {
		for _, r := range m.curve(i, level, m.Seconds) {
			rate += r / float64(m.Seconds)
		}
	}
	return rate
}

func rootOf(c *testbed.Container) endpoint { return endpoint{URLs: []string{address(c) + "/"}} }

func syntheticService(name string, work, slo time.Duration, rate float64) application {
	return application{name, slo, rate, func(ctx context.Context, r *rig, flags, entryFlags []string) (endpoint, []*testbed.Container, error) {
		c, err := r.serve(ctx, name, slices.Concat(flags, entryFlags), "--work="+work.String())
		if err != nil {
			return endpoint{}, nil, err
		}
		return rootOf(c), []*testbed.Container{c}, nil
	}}
}

func twinApplication(name string, slo time.Duration, rate float64) application {
	return application{name, slo, rate, func(ctx context.Context, r *rig, flags, entryFlags []string) (endpoint, []*testbed.Container, error) {
		t, err := openTwin(name)
		if err != nil {
			return endpoint{}, nil, err
		}
		containers, err := t.start(ctx, r, func(service string) []string {
			if service == t.entry() {
				return slices.Concat(flags, entryFlags)
			}
			return slices.Clone(flags)
		})
		return endpoint{Twin: name, Addresses: t.Addresses}, containers, err
	}}
}

// runDebian starts one of the machine's programs, with bench/debian as /site.
func runDebian(ctx context.Context, r *rig, name string, flags []string, command ...string) (*testbed.Container, error) {
	site, err := filepath.Abs("bench/debian")
	if err != nil {
		return nil, err
	}
	c, err := r.RunProgram(ctx, name, slices.Concat(flags, []string{"--volume=" + site + ":/site:ro", "--tmpfs=/tmp"}), command[0], command[1:]...)
	if err != nil {
		return nil, fmt.Errorf("%w; this needs Debian's redis-server, gunicorn and nginx-light", err)
	}
	return c, nil
}

// startShop puts nginx before a Python application that reads from Redis. Each looks up the one started before it.
func startShop(ctx context.Context, r *rig, flags, entryFlags []string) (to endpoint, containers []*testbed.Container, err error) {
	for _, program := range []struct {
		name           string
		flags, command []string
	}{
		{"redis", flags, []string{"/usr/bin/redis-server", "--protected-mode", "no", "--save", ""}},
		{"shop", flags, []string{"/usr/bin/python3", "-I", "-S", "/site/shop.py"}},
		{"nginx", slices.Concat(flags, entryFlags), []string{"/usr/sbin/nginx", "-e", "stderr", "-c", "/site/nginx.conf"}},
	} {
		c, err := runDebian(ctx, r, program.name, program.flags, program.command...)
		if err != nil {
			return to, nil, err
		}
		containers = append(containers, c)
	}
	for shelf := range 10 {
		to.URLs = append(to.URLs, address(containers[2])+"/products?shelf="+strconv.Itoa(shelf)+"&count="+strconv.Itoa(20+20*shelf))
	}
	return to, containers, nil
}

// gunicornService serves the function of that name in office.py, with two sync workers.
func gunicornService(name string, slo time.Duration, rate float64) application {
	return application{name, slo, rate, func(ctx context.Context, r *rig, flags, entryFlags []string) (endpoint, []*testbed.Container, error) {
		c, err := runDebian(ctx, r, name, slices.Concat(flags, entryFlags), "/usr/bin/gunicorn", "--bind=:8080", "--workers=2", "--chdir=/site", "office:"+name)
		if err != nil {
			return endpoint{}, nil, err
		}
		return rootOf(c), []*testbed.Container{c}, nil
	}}
}
