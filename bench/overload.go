package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/api"
	"trimtab/internal/load"
)

// The classes, and what each offers as a share of capacity.
var (
	classNames  = [3]string{"gold", "silver", "bronze"}
	classOffers = [3]float64{0.3, 1.2, 1.5}
)

// leadIn is the seconds of usual load before each flood, which are not counted.
const leadIn = 2

// overload offers the twin three times what it can serve.
type overload struct {
	seconds int
	only    []string
	slo     time.Duration
}

type overloadArm struct {
	Name  string
	Flags []string
	// MaxConn is HAProxy's, and Steered sends inner calls through the gateway.
	MaxConn int
	Steered bool
	Runs    [][3]load.Result
}

// overloadResults is all that one invocation measured. Its first arm is Trimtab's.
type overloadResults struct {
	Seconds int
	SLO     time.Duration
	// Capacity is the requests a second of the twin when it is never idle, and Peak the most that were inside the SLO with no proxy.
	Capacity, Peak float64
	Arms           []*overloadArm
}

func (*overload) name() string { return "overload" }

func (o *overload) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &o.seconds, "overload-seconds", 30, "length of a run of overload")
	flags.StringArrayVar(&o.only, "overload-arm", []string{"FIFO", "Strict priority", "HAProxy", "With reorder", "Steered", "Steered, with all"},
		"an arm of overload to run beside Trimtab, or all; may be repeated")
	flags.DurationVar(&o.slo, "overload-slo", 0, "SLO for overload (default twice the p99 at 70% of capacity)")
}

func (o *overload) run(ctx context.Context, s settings) (report, error) {
	if slices.Contains(o.only, "all") {
		o.only = nil
	}
	others, err := pick("arm of overload", []*overloadArm{
		{Name: "FIFO", Flags: []string{"--discipline=fifo"}},
		{Name: "Strict priority", Flags: []string{"--discipline=priority"}},
		{Name: "WRR", Flags: []string{"--discipline=wrr"}},
		{Name: "HAProxy", MaxConn: 1},
		{Name: "The paper's round", Flags: []string{"--discipline=acwrr-paper"}},
		{Name: "With reorder", Flags: []string{"--gateway-with=reorder"}},
		{Name: "With timelines", Flags: []string{"--gateway-with=timelines"}},
		{Name: "Steered", Steered: true},
		{Name: "Steered, with delay slot", Steered: true, Flags: []string{"--gateway-with=delay-slot"}},
		{Name: "Steered, with stretch", Steered: true, Flags: []string{"--gateway-with=stretch"}},
		{Name: "Steered, with all", Steered: true, Flags: []string{"--gateway-with=all"}},
	}, o.only, func(a *overloadArm) string { return a.Name })
	if err != nil {
		return report{}, err
	}
	arms := append([]*overloadArm{{Name: "Trimtab"}}, others...)
	var b overloaded
	if err := withOneCore(ctx, func(t *oneCore) error {
		b = overloaded{oneCore: t, overload: o, settings: s}
		return b.measure(ctx, arms)
	}); err != nil {
		return report{}, err
	}
	return overloadReport(overloadResults{Seconds: o.seconds, SLO: b.slo, Capacity: b.capacity, Peak: b.peak, Arms: arms}), nil
}

func overloadReport(m overloadResults) report {
	arms := m.Arms
	goodput := func(r [3]load.Result) float64 { return 100 * inTime(r) / float64(m.Seconds) / m.Peak }
	gold := func(r [3]load.Result) float64 { return 100 * float64(r[0].InTime) / float64(r[0].Requests) }
	rows := table{{"Arm", "Gold inside the SLO, %", "Goodput, % of peak", "Bronze, % of those served", "Served late, %"}}
	for _, a := range arms {
		name := a.Name
		if a.MaxConn > 0 {
			name += fmt.Sprintf(", `maxconn %d`", a.MaxConn)
		}
		rows = append(rows, []string{name, seriesOf(a.Runs, gold).text(1), seriesOf(a.Runs, goodput).text(0), seriesOf(a.Runs, bronzeShare).text(1),
			seriesOf(a.Runs, func(r [3]load.Result) float64 { return 100 * (1 - inTime(r)/served(r[:]...)) }).text(1)})
	}
	golds, goodputs, bronzes := seriesOf(arms[0].Runs, gold), seriesOf(arms[0].Runs, goodput), seriesOf(arms[0].Runs, bronzeShare)
	return report{
		method: fmt.Sprintf("The SocialNetwork twin on one core serves %.0f requests a second. Its SLO is %v. With no proxy, at the best of four rates, %.0f a second are inside it, which is the peak. "+
			"Gold, silver and bronze offer %v, %v and %v × capacity for %d s. Each run starts a new gateway, which has the profile and %d s at half of capacity before the flood. "+
			"The arms of the gateway differ in one flag. HAProxy has class priorities, a queue timeout of half the SLO, and the best `maxconn` of a sweep.",
			m.Capacity, m.SLO, m.Peak, classOffers[0], classOffers[1], classOffers[2], m.Seconds, leadIn),
		tables: []table{rows},
		targets: []target{
			{"99% of gold inside the SLO", golds.text(1) + "%", golds.median() >= 99},
			{"90% of peak goodput", goodputs.text(0) + "%", goodputs.median() >= 90},
			{"bronze gets its 20%, to a point", bronzes.text(1) + "%", bronzes.median() >= 19},
		},
		raw: m,
	}
}

func served(results ...load.Result) (n float64) {
	for _, r := range results {
		n += float64(r.Requests - r.Misses())
	}
	return max(n, 1)
}

func inTime(r [3]load.Result) float64      { return float64(r[0].InTime + r[1].InTime + r[2].InTime) }
func bronzeShare(r [3]load.Result) float64 { return 100 * served(r[2]) / served(r[:]...) }

// overloaded is one invocation of the benchmark.
type overloaded struct {
	*oneCore
	*overload
	settings
	// peak is the most requests a second that were inside the SLO with no proxy.
	peak float64
}

func (b *overloaded) measure(ctx context.Context, arms []*overloadArm) error {
	if err := errors.Join(b.calibrate(ctx), b.start(ctx, b.slo)); err != nil {
		return err
	}
	if err := b.learn(ctx); err != nil {
		return err
	}
	for _, steered := range []bool{false, true} {
		group := slices.DeleteFunc(slices.Clone(arms), func(a *overloadArm) bool { return a.Steered != steered })
		if steered && len(group) > 0 {
			b.app.gateway = "host.docker.internal:8080"
			if err := b.start(ctx, b.slo); err != nil {
				return err
			}
		}
		for n := range b.repetitions {
			for i := range group {
				a := group[(n+i)%len(group)]
				if a.MaxConn > 0 && n == 0 {
					if err := b.sweep(ctx, a); err != nil {
						return err
					}
				}
				run, err := b.try(ctx, a, b.seconds, b.seed+uint64(n))
				if err != nil {
					return err
				}
				a.Runs = append(a.Runs, run)
				b.log.Info("overload", "arm", a.Name, "gold", fmt.Sprint(run[0].InTime, "/", served(run[0]), "/", run[0].Requests), "in_time", inTime(run), "served", served(run[:]...), "bronze", bronzeShare(run))
			}
		}
	}
	return nil
}

func (b *overloaded) calibrate(ctx context.Context) error {
	const seconds, seed = 15, 1000
	usual, err := b.offer(ctx, 0.7, 2*seconds, seed, 0, "")
	b.slo = cmp.Or(b.slo, (2 * usual.P99).Round(time.Millisecond))
	for _, share := range []float64{0.7, 0.8, 0.9, 1} {
		r, errRun := b.offer(ctx, share, seconds, seed+1, b.slo, "")
		b.peak, err = max(b.peak, float64(r.InTime)/seconds), errors.Join(err, errRun)
	}
	b.log.Info("overload", "capacity", b.capacity, "slo", b.slo, "peak", b.peak)
	return err
}

// learn leaves a profile in the state directory that every run starts from.
func (b *overloaded) learn(ctx context.Context) error {
	return b.withGateway(ctx, filepath.Join(b.dir, "learned"), nil, 0, func() error {
		_, err := b.offer(ctx, 0.5, 15, 1002, 0, "silver")
		return err
	})
}

// withGateway waits for a number of plans before use. After it, the twin's three are learned.
func (b *overloaded) withGateway(ctx context.Context, dir string, flags []string, plans int, use func() error) error {
	flags = append([]string{"--config=", "--spans", "--gateway-listen=:8080", "--trusted-clients=127.0.0.1"}, flags...)
	return b.rig.withDaemon(ctx, dir, flags, func(ctx context.Context, _ *daemon) error {
		has := func(plans int) error {
			return await(ctx, "the gateway has its routes and plans", func() error {
				var s api.Status
				out, err := b.rig.Command(ctx, b.rig.trimtab, "status", "--format=json").Output()
				if err := errors.Join(err, json.Unmarshal(out, &s), load.Sleep(ctx, 200*time.Millisecond)); err != nil {
					return err
				}
				for _, g := range s.Gateways {
					for _, q := range g.Queues {
						if q.Service == b.app.Requests[0].Service && q.Kinds >= plans {
							return nil
						}
					}
				}
				return fmt.Errorf("its state is %+v", s.Gateways)
			})
		}
		if err := has(plans); err != nil {
			return err
		}
		if err := use(); err != nil || plans > 0 {
			return err
		}
		return errors.Join(load.Sleep(ctx, 27*time.Second), has(len(b.app.Requests)))
	})
}

func (b *overloaded) sweep(ctx context.Context, a *overloadArm) error {
	best, most := 0, -1.0
	for _, a.MaxConn = range []int{2, 3, 5, 8} {
		run, err := b.try(ctx, a, 10, 1003)
		if err != nil {
			return err
		}
		if inTime(run) > most {
			best, most = a.MaxConn, inTime(run)
		}
	}
	a.MaxConn = best
	return nil
}

func (b *overloaded) try(ctx context.Context, a *overloadArm, seconds int, seed uint64) (run [3]load.Result, err error) {
	send := func() error {
		if _, err := b.offer(ctx, 0.5, leadIn, 1004, 0, "silver"); err != nil {
			return err
		}
		var group errgroup.Group
		for i, class := range classNames {
			group.Go(func() (err error) {
				run[i], err = b.offer(ctx, classOffers[i], seconds, 3*seed+uint64(i), b.slo, class)
				return err
			})
		}
		return group.Wait()
	}
	if a.MaxConn == 0 {
		dir := filepath.Join(b.dir, "run")
		if err := errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(filepath.Join(b.dir, "learned")))); err != nil {
			return run, err
		}
		err = b.withGateway(ctx, dir, a.Flags, len(b.app.Requests), send)
		return run, err
	}
	command, err := haproxyCommand(b.dir,
		"http-request set-priority-class int(-2) if { req.hdr(x-trimtab-class) gold }\n  http-request set-priority-class int(-1) if { req.hdr(x-trimtab-class) silver }",
		fmt.Sprintf("timeout queue %d\n  server twin %s maxconn %d", b.slo.Milliseconds()/2, b.app.Addresses[b.app.Requests[0].Service], a.MaxConn))
	if err != nil {
		return run, err
	}
	err = b.rig.withProgram(ctx, command, func(int) error { return errors.Join(load.Sleep(ctx, time.Second), send()) })
	return run, err
}
