package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"trimtab/cgroupctl"
	"trimtab/internal/load"
	"trimtab/model"
)

// twinArm is one way to set a twin's CPU limits.
type twinArm string

const (
	unlimitedArm   twinArm = "none"
	staticArm      twinArm = "static"
	burstArm       twinArm = "burst"
	utilizationArm twinArm = "utilization"
	captainArm     twinArm = "captain"
	trimtabArm     twinArm = "trimtab"
)

// trial is all that decides a run.
type trial struct {
	Arm     twinArm `json:"arm"`
	Setting float64 `json:"setting"`
	// Limits are those at the start.
	Limits map[string]model.Cores `json:"limits,omitempty"`
	// SLO is the entry's label, which only Trimtab heeds.
	SLO   time.Duration `json:"slo_ns,omitempty"`
	Curve load.Curve    `json:"curve"`
	Seed  uint64        `json:"seed"`
	// Build is set on a run that is only good beside that build of Trimtab.
	Build string `json:"build,omitempty"`
}

func (t trial) rule() rule {
	switch t.Arm {
	case utilizationArm:
		return utilization(t.Setting)
	case captainArm:
		return captain(t.Setting)
	}
	return nil
}

func (a twinArm) title() string {
	return map[twinArm]string{
		unlimitedArm: "No limits", staticArm: "Static", burstArm: "Static with burst",
		utilizationArm: "Utilization", captainArm: "Captain, rebuilt", trimtabArm: "Trimtab",
	}[a]
}

func (t trial) String() string {
	if t.Arm == unlimitedArm || t.Arm == trimtabArm {
		return t.Arm.title()
	}
	return fmt.Sprintf("%s (%g)", t.Arm.title(), t.Setting)
}

type twinRun struct {
	Trial trial                 `json:"trial"`
	Peak  float64               `json:"peak_rate"`
	Load  load.Result           `json:"load"`
	Total allocation            `json:"total"`
	CPU   map[string]allocation `json:"cpu"`
	// Use is kept only of runs with no limits.
	Use    usage `json:"use_per_100ms,omitempty"`
	Cached bool  `json:"cached"`
}

// slo stays under the timeout, or a failed request would meet it.
func (r twinRun) slo() time.Duration {
	return min((2 * r.Load.P99).Round(100*time.Microsecond), twinTimeout-time.Millisecond)
}

// trimtabFrom returns Trimtab's trial on a reference run's load, from a static arm's limits.
func (r twinRun) trimtabFrom(static trial) trial {
	t := r.Trial
	t.Arm, t.Limits, t.SLO = trimtabArm, static.Limits, r.slo()
	return t
}

// twinFlags are shared by the benchmarks that run twins.
type twinFlags struct {
	twins, curves          []string
	tuning, cache          string
	seconds, tuningSeconds int
}

func (f *twinFlags) declare(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.twins, "twin", []string{"socialnetwork", "trainticket", "debian"}, "applications that savings and tail run: the twins, and debian for nginx, Python and Redis")
	flags.StringSliceVar(&f.curves, "twin-curve", []string{"bursty", "noisy", "diurnal"}, "excerpts to report on; there are also tuning and built-in")
	flags.StringVar(&f.tuning, "twin-tuning", "tuning", "excerpt to sweep the baselines on")
	flags.StringVar(&f.cache, "twin-cache", "build/bench/runs", "directory of finished runs, which are not made again")
	positiveVar(flags, &f.seconds, "twin-seconds", 90, "length of each run that is reported on")
	positiveVar(flags, &f.tuningSeconds, "twin-tuning-seconds", 90, "length of each run of the sweep")
}

// excerpt returns a part of Autothrottle's curves. Each is fixed, where its
// curve climbs, and the one for tuning ends before the bursty one begins.
func excerpt(name string, seconds int) (load.Curve, error) {
	if name == "built-in" {
		return load.Bursty(seconds), nil
	}
	part, known := map[string]struct {
		curve string
		from  int
	}{"tuning": {"bursty", 1485}, "bursty": {"bursty", 1575}, "noisy": {"noisy", 1170}, "diurnal": {"diurnal", 270}}[name]
	if !known {
		return nil, fmt.Errorf("no excerpt is called %q; there are bursty, noisy, diurnal, tuning and built-in", name)
	}
	curve, err := load.ReadCurve(filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_DATA"), "../shared/data"), "load", "autothrottle-"+part.curve+".txt"))
	if err != nil {
		return nil, fmt.Errorf("%w; set TRIMTAB_TEST_DATA, or give --twin-curve=built-in --twin-tuning=built-in", err)
	}
	return curve.Excerpt(part.from, seconds)
}

// tuningSeed is kept apart from the seeds that are reported on.
const tuningSeed = 1 << 32

// lab runs trials on one twin, and keeps each result on disk.
type lab struct {
	settings
	stack          *stack
	tuning         load.Curve
	curves         map[string]load.Curve
	cache          string
	machine, build string
	// made holds the files of this invocation's runs.
	made map[string]bool
}

// eachTwin takes the most runs that use makes of one twin.
func (f *twinFlags) eachTwin(ctx context.Context, s settings, runs int, use func(*lab) error) error {
	l := lab{settings: s, cache: f.cache, curves: map[string]load.Curve{}, made: map[string]bool{}}
	var err error
	if l.tuning, err = excerpt(f.tuning, f.tuningSeconds); err != nil {
		return err
	}
	for _, name := range f.curves {
		if l.curves[name], err = excerpt(name, f.seconds); err != nil {
			return err
		}
	}
	var stacks []*stack
	for _, name := range f.twins {
		var app application
		switch name {
		case "socialnetwork", "trainticket":
			app, err = openTwin(name)
		case "debian":
			app = new(debian)
		default:
			err = fmt.Errorf("no application is called %q; there are socialnetwork, trainticket and debian", name)
		}
		if err != nil {
			return err
		}
		stacks = append(stacks, &stack{name: name, app: app})
	}
	const between = 8 // seconds, with restarts spread over the runs
	runs *= len(stacks)
	s.log.Info("expected, less what is cached", "runs", runs, "time", time.Duration(runs*(f.seconds+between))*time.Second, "cache", f.cache)

	host, err := cgroupctl.NewHost()
	if err != nil {
		return err
	}
	defer host.Close()
	return withRig(ctx, func(r *rig) error {
		binary, errBinary := os.ReadFile(r.trimtab)
		l.build = fmt.Sprintf("%.8x", sha256.Sum256(binary))
		l.machine, err = describeMachine(ctx)
		if err := errors.Join(err, errBinary, os.MkdirAll(f.cache, 0o755)); err != nil {
			return err
		}
		for _, l.stack = range stacks {
			l.stack.rig, l.stack.host = r, host
			if err = l.calibrate(ctx, min(f.seconds, 20)); err == nil {
				err = use(&l)
			}
			if err := errors.Join(err, l.stack.stop(ctx)); err != nil {
				return fmt.Errorf("%s: %w", l.stack.name, err)
			}
		}
		return nil
	})
}

// calibrate finds the rate that needs one core. What a call costs differs too
// much between machines for the profile's estimate to serve.
func (l *lab) calibrate(ctx context.Context, seconds int) error {
	l.stack.peak = math.Round(0.8 * l.stack.app.RatePerCore())
	run, err := l.run(ctx, trial{Arm: unlimitedArm, Curve: slices.Repeat(load.Curve{1}, seconds), Seed: tuningSeed})
	if err != nil {
		return err
	}
	// Work that was still queued at the end is missing from the CPU used.
	if run.Load.P99 > time.Second {
		l.log.Warn("too busy to calibrate: delete the cache, and run this on a quiet machine", "p99", run.Load.P99, "cache", l.cache)
		return nil
	}
	l.stack.peak = math.Round(float64(run.Load.Requests) / float64(seconds) / float64(run.Total.Used))
	l.log.Info(l.stack.name, "peak_requests_per_second", l.stack.peak)
	return nil
}

func (l *lab) run(ctx context.Context, t trial) (run twinRun, err error) {
	key, err := json.Marshal([]any{rawVersion, l.machine, l.stack.app.RatePerCore(), l.stack.peak, t})
	if err != nil {
		return run, err
	}
	path := filepath.Join(l.cache, fmt.Sprintf("%s-%s-%.8x.json", l.stack.name, t.Arm, sha256.Sum256(key)))
	// A file that an interruption left half written is a run to make again.
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &run) == nil {
		run.Cached = !l.made[path]
		return run, nil
	}
	if run, err = l.stack.run(ctx, t); err != nil {
		return run, fmt.Errorf("%v: %w", t, err)
	}
	if t.Arm != unlimitedArm {
		run.Use = nil
	}
	l.log.Info(l.stack.name, "arm", t.String(), "seed", t.Seed, "requests", run.Load.Requests, "p99", run.Load.P99, "allocated", run.Total.Allocated, "used", run.Total.Used)
	data, err := json.Marshal(run)
	if err != nil {
		return run, err
	}
	l.made[path] = true
	return run, os.WriteFile(path, data, 0o644)
}

// reference is the run with no limits that gives a load its SLO and mean use.
func (l *lab) reference(ctx context.Context, curve load.Curve, seed uint64, build string) (twinRun, error) {
	run, err := l.run(ctx, trial{Arm: unlimitedArm, Curve: curve, Seed: seed, Build: build})
	if err == nil && run.Load.Requests == 0 {
		err = errors.New("the load has no requests: raise --twin-seconds and --twin-tuning-seconds")
	}
	return run, err
}

func (f *twinFlags) method() string {
	return fmt.Sprintf("A run is %d s of a load curve, scaled so that its peak needs about one core. The SLO is twice the p99 of the first run with no limits on that curve. "+
		"Allocated is the mean, over seconds, of the larger of quota and use, summed over services. Burst, where a baseline has it, equals its quota. ", f.seconds)
}
