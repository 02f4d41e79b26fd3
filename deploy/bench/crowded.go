package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/internal/plot"
	"trimtab/internal/testbed"
	"trimtab/model"
)

// The two gold services. With what HTTP and spans cost, the peak needs about
// one core. Each declared limit is 1.5 × its service's use at the peak, which
// is about what the busiest hundredth of the kernel's periods need.
const (
	crowdedPeak           = 180
	frontWork, frontLimit = "2ms", "0.65"
	backWork, backLimit   = "3ms", "0.85"
)

// crowdedArm is one way to share the host.
type crowdedArm string

const (
	armAlone    crowdedArm = "Alone, no limits"
	armNoLimits crowdedArm = "Beside batch, no limits"
	armWeights  crowdedArm = "Hand-tuned weights"
	armTrimtab  crowdedArm = "Trimtab"
)

// crowdedArms starts with the arm that sets the SLO.
var crowdedArms = []crowdedArm{armAlone, armNoLimits, armWeights, armTrimtab}

// crowded puts gold services beside a batch job that wants every core.
type crowded struct {
	seconds, from int
	// shared lets every container use every core, under a load that stays near its peak.
	shared bool

	// curveFile is empty for the built-in curve.
	curveFile string
	slo       time.Duration
}

type crowdedRun struct {
	Seed uint64                `json:"seed"`
	Load load.Result           `json:"load"`
	CPU  map[string]allocation `json:"cpu"`
}

func (*crowded) name() string { return "crowded" }

func (b *crowded) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "crowded-seconds", 90, "length of each run")
	flags.IntVar(&b.from, "crowded-from", 1485, "second of the curve to start at; the default is the steepest climb of Autothrottle's")
	flags.BoolVar(&b.shared, "crowded-shared", false, "let services, batch job and generator share all cores, under Autothrottle's curve")
}

func (b *crowded) run(ctx context.Context, s settings) (report, error) {
	curve, err := b.chooseCurve()
	if err != nil {
		return report{}, err
	}
	runs := map[crowdedArm][]crowdedRun{}
	err = withRig(ctx, func(r *rig) error {
		for n := range s.repetitions {
			// The order rotates, so that a drift in the machine favours no arm.
			for i := range crowdedArms {
				arm := crowdedArms[(n+i)%len(crowdedArms)]
				run, err := b.runArm(ctx, r, arm, s.seed+uint64(n))
				if err != nil {
					return fmt.Errorf("%s: %w", arm, err)
				}
				s.log.Info("crowded", "repetition", n+1, "arm", arm, "p99", run.Load.P99)
				runs[arm] = append(runs[arm], run)
				b.slo = cmp.Or(b.slo, (2 * run.Load.P99).Round(time.Millisecond))
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return b.report(curve, runs), nil
}

// chooseCurve sets curveFile, and says what it chose.
func (b *crowded) chooseCurve() (string, error) {
	const builtIn = "the built-in curve, with bursts of 4 × for 3 s in every 10"
	// Autothrottle's stays near its peak, which on one core leaves no idle CPU to share.
	if !b.shared {
		return builtIn, nil
	}
	path, err := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_DATA"), "../shared/data"), "load", "autothrottle-bursty.txt"))
	if err != nil {
		return "", err
	}
	curve, err := load.ReadCurve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return builtIn + " (Autothrottle's curve was not found in TRIMTAB_TEST_DATA)", nil
	}
	if err != nil {
		return "", err
	}
	if curve, err = curve.Excerpt(b.from, b.seconds); err != nil {
		return "", err
	}
	b.curveFile = path
	return fmt.Sprintf("Autothrottle's bursty curve from second %d, whose lowest rate there is %.0f%% of its highest",
		b.from, slices.Min(curve.WithPeak(100))), nil
}

func (b *crowded) runArm(ctx context.Context, r *rig, arm crowdedArm, seed uint64) (crowdedRun, error) {
	run := crowdedRun{Seed: seed}
	containers, err := b.start(ctx, r, arm)
	if err != nil {
		return run, err
	}
	var names []string
	for _, c := range containers {
		names = append(names, c.Name)
	}
	if arm != armTrimtab {
		err = b.measure(ctx, r, containers, &run)
	} else {
		err = r.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
			if err := d.awaitManaged(ctx, names...); err != nil {
				return err
			}
			if err := b.measure(ctx, r, containers, &run); err != nil {
				return err
			}
			status, err := d.status(ctx)
			if err == nil && status.Spans.Accepted == 0 {
				return errors.New("no span reached Trimtab, so it ran without its SLO")
			}
			return err
		})
	}
	if err != nil {
		return run, err
	}
	return run, r.remove(ctx, append(names, "load")...)
}

// start returns the arm's containers, with the one that takes the load first.
func (b *crowded) start(ctx context.Context, r *rig, arm crowdedArm) ([]*testbed.Container, error) {
	// Every arm pays for making and sending spans, whether or not anything listens.
	gold := func(name, work, limit string, serveFlags ...string) (*testbed.Container, error) {
		flags := []string{"--add-host=host.docker.internal:host-gateway", b.on(servicesCPU)}
		if arm == armTrimtab {
			flags = append(flags, enable, "--label=trimtab.class=gold", "--label=trimtab.slo="+b.slo.String(), "--cpus="+limit)
		}
		return r.serve(ctx, name, flags, append(serveFlags,
			"--name", name, "--work", work, "--zipkin", collector)...)
	}
	back, err := gold("back", backWork, backLimit)
	if err != nil {
		return nil, err
	}
	front, err := gold("front", frontWork, frontLimit, "--call", address(back)+"/")
	if err != nil || arm == armAlone {
		return []*testbed.Container{front, back}, err
	}

	flags := []string{"--network=none", b.on(servicesCPU)}
	if arm == armTrimtab {
		flags = append(flags, enable, "--label=trimtab.class=batch")
	}
	batch, err := r.Run(ctx, "batch", flags, "spin")
	if err == nil && arm == armWeights {
		err = confineToIdle(batch)
	}
	return []*testbed.Container{front, back, batch}, err
}

func confineToIdle(c *testbed.Container) error {
	file, err := c.CgroupFile("cpu.idle")
	if err == nil {
		err = os.WriteFile(file, []byte("1"), 0)
	}
	if err != nil {
		return fmt.Errorf("set cpu.idle, which needs Linux 5.15: %w", err)
	}
	return nil
}

// on is the flag that confines a container to one CPU, unless all are shared.
func (b *crowded) on(cpu string) string {
	if b.shared {
		cpu = ""
	}
	return "--cpuset-cpus=" + cpu
}

// measure runs the generator in a container beside the others. Gold's weight keeps
// the batch job from starving it; a far higher one would make the kernel crowd
// everything else onto the other core.
func (b *crowded) measure(ctx context.Context, r *rig, containers []*testbed.Container, run *crowdedRun) error {
	docker := []string{"run", "--detach", "--name=load", "--cpu-shares=4096", b.on(generatorCPU)}
	generator := []string{
		testbed.Image, "load", "--url", address(containers[0]) + "/", "--peak", strconv.Itoa(crowdedPeak),
		"--from", strconv.Itoa(b.from), "--seconds", strconv.Itoa(b.seconds), "--seed", strconv.FormatUint(run.Seed, 10),
	}
	if b.curveFile != "" {
		docker, generator = append(docker, "--volume", b.curveFile+":/curve:ro"), append(generator, "--curve=/curve")
	}
	_, err := r.Docker(ctx, slices.Concat(docker, generator)...)
	if err != nil {
		return err
	}
	if run.CPU, err = watchAllocations(ctx, b.seconds, containers); err != nil {
		return err
	}
	if _, err := r.Docker(ctx, "wait", "load"); err != nil {
		return err
	}
	out, err := r.Command(ctx, "docker", "logs", "load").CombinedOutput()
	if err := errors.Join(err, json.Unmarshal(out, &run.Load)); err != nil {
		return fmt.Errorf("read the generator's result %q: %w", out, err)
	}
	return nil
}

func (b *crowded) report(curve string, runs map[crowdedArm][]crowdedRun) report {
	latency := func(arm crowdedArm, of func(load.Result) time.Duration) series {
		return seriesOf(runs[arm], func(r crowdedRun) float64 { return milliseconds(of(r.Load)) })
	}
	gold := func(arm crowdedArm, of func(allocation) model.Cores) series {
		return seriesOf(runs[arm], func(r crowdedRun) float64 { return float64(of(r.CPU["front"]) + of(r.CPU["back"])) })
	}
	p99 := func(arm crowdedArm) series { return latency(arm, func(r load.Result) time.Duration { return r.P99 }) }
	batch := func(arm crowdedArm) series {
		return seriesOf(runs[arm], func(r crowdedRun) float64 { return float64(r.CPU["batch"].Used) })
	}

	latencies := table{{"Arm", "p50 ms", "p99 ms", "p99 ÷ alone", "Failed or shed", "Generator's lag, p99 ms"}}
	chart := &plot.Chart{Title: "Gold beside a batch job", Unit: "ms", Labels: []string{"p50", "p99"}}
	cores := table{{"Arm", "Batch cores", "Batch ÷ no limits", "Gold cores used", "Gold cores allocated", "Gold burst"}}
	for _, arm := range crowdedArms {
		latencies = append(latencies, []string{
			string(arm), latency(arm, func(r load.Result) time.Duration { return r.P50 }).text(1),
			p99(arm).text(1), p99(arm).over(p99(armAlone)).text(2),
			seriesOf(runs[arm], func(r crowdedRun) float64 { return float64(r.Load.Misses()) }).text(0),
			latency(arm, func(r load.Result) time.Duration { return r.LagP99 }).text(1),
		})
		chart.Add(string(arm), latency(arm, func(r load.Result) time.Duration { return r.P50 }).median())
		chart.Add(string(arm), p99(arm).median())
		row := []string{string(arm), "–", "–", gold(arm, func(a allocation) model.Cores { return a.Used }).text(2), "unlimited", "–"}
		if arm != armAlone {
			row[1], row[2] = batch(arm).text(2), batch(arm).over(batch(armNoLimits)).text(2)
		}
		if arm == armTrimtab {
			row[4] = gold(arm, func(a allocation) model.Cores { return a.Allocated }).text(2)
			row[5] = gold(arm, func(a allocation) model.Cores { return a.Burst }).text(2)
		}
		cores = append(cores, row)
	}

	slowdown, kept := p99(armTrimtab).over(p99(armAlone)).median(), batch(armTrimtab).over(batch(armNoLimits)).median()
	// With more than a hundredth missing, p99 is only the timeout, and its ratio means nothing.
	answered := !slices.ContainsFunc(runs[armTrimtab], func(r crowdedRun) bool { return 100*r.Load.Misses() > r.Load.Requests })
	tail := target{"p99 ≤ 1.25 × alone", fmt.Sprintf("%.2f ×", slowdown), answered && slowdown <= 1.25}
	if !answered {
		tail.got = "over 1% of a run's requests failed"
	}
	layout := "They share one core, and the generator has another."
	if b.shared {
		layout = "They and the generator, at gold's weight, share all cores."
	}
	return report{
		method: fmt.Sprintf("A gold service (%s of CPU a request) calls another (%s), beside a batch job that wants all the CPU it can get. "+layout+" "+
			"The load is %d s of %s, scaled to a peak of %d requests/s. The generator's lag is part of every latency. "+
			"Hand-tuned weights are no limits, with the batch job on `cpu.idle`. Trimtab has class labels and an SLO of %v, twice the first p99 alone. "+
			"It starts from limits of %s and %s cores: 1.5 × the use at the peak, by rule and not from a sweep. "+
			"The batch job's throughput is the CPU time that it gets. Allocated is the mean, over seconds, of the larger of quota and use.",
			frontWork, backWork, b.seconds, curve, crowdedPeak, b.slo, frontLimit, backLimit),
		tables: []table{latencies, cores},
		targets: []target{
			tail,
			{"Batch keeps ≥ 90% of its throughput with no limits", fmt.Sprintf("%.0f%%", 100*kept), kept >= 0.9},
		},
		plot: chart,
		raw:  runs,
	}
}
