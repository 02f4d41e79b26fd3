package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	diskRequests = 200
	// diskSettle is how long after the job's start the measurement begins. A fixed cap needs less.
	diskSettle, fixedSettle = 5 * time.Second, 300 * time.Millisecond
	// diskSearchSteps is how many fixed caps are tried, each at the geometric mean of the range that is left.
	diskSearchSteps = 5
)

// diskBench puts a service that reads from disk beside a batch job that keeps the disk busy.
type diskBench struct {
	seconds, fixedSeconds int
	slo                   time.Duration

	dir    string
	device model.Device
}

// diskRun is one arm in one repetition.
type diskRun struct {
	Seed uint64      `json:"seed"`
	Load load.Result `json:"load"`
	// Cap is the fixed cap, and Job what the job read or wrote, both in bytes a second.
	Cap model.Bytes `json:"cap,omitzero"`
	Job model.Bytes `json:"job"`
}

// diskRuns holds the repetitions beside one kind of job.
type diskRuns struct {
	Job      string    `json:"job"`
	NoLimits []diskRun `json:"no_limits"`
	// Fixed holds every cap that each repetition tried.
	Fixed   [][]diskRun `json:"fixed"`
	Trimtab []diskRun   `json:"trimtab"`
}

type diskResults struct {
	SLO   time.Duration `json:"slo_ns"`
	Alone []diskRun     `json:"alone"`
	Jobs  []*diskRuns   `json:"jobs"`
}

func (*diskBench) name() string { return "disk" }

func (b *diskBench) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "disk-seconds", 15, "length of the measurement under Trimtab, which begins 5 s after the job")
	positiveVar(flags, &b.fixedSeconds, "disk-fixed-seconds", 3, "length of the measurement in each other arm")
	flags.DurationVar(&b.slo, "disk-slo", 10*time.Millisecond, "the service's p99 objective")
}

func (b *diskBench) run(ctx context.Context, s settings) (report, error) {
	results := diskResults{SLO: b.slo, Jobs: []*diskRuns{{Job: "reading"}, {Job: "writing"}}}
	err := withDisk(ctx, func(r *rig, dir string) (err error) {
		b.dir = dir
		if b.device, err = testbed.DeviceOf(dir); err != nil {
			return err
		}
		if err := errors.Join(testbed.ColdFile(filepath.Join(dir, "service"), 64*model.MiB), testbed.ColdFile(filepath.Join(dir, "job"), 256*model.MiB)); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "curve"), []byte(strings.Repeat("1\n", max(b.seconds, b.fixedSeconds, int(diskSettle.Seconds())))), 0o644); err != nil {
			return err
		}
		service, err := r.Run(ctx, "service", []string{enable, "--label=trimtab.slo=" + b.slo.String(), b.mount("service")}, "lookup")
		if err != nil {
			return err
		}
		// Each measurement runs in this container, so that none waits for one to start on a busy disk.
		if _, err := r.Run(ctx, "load", []string{"--cpu-shares=4096", b.mount("curve")}, "idle"); err != nil {
			return err
		}
		for n := range s.repetitions {
			seed := s.seed + uint64(n)
			alone, err := b.measure(ctx, r, service, nil, b.fixedSeconds, seed)
			if err != nil {
				return err
			}
			results.Alone = append(results.Alone, alone)
			for _, runs := range results.Jobs {
				// The order alternates, so that a drift in the machine favours no arm.
				arms := []func(context.Context, *rig, *testbed.Container, *diskRuns, uint64) error{b.runFixed, b.runTrimtab}
				for i := range arms {
					if err := arms[(n+i)%len(arms)](ctx, r, service, runs, seed); err != nil {
						return fmt.Errorf("beside a %s job: %w", runs.Job, err)
					}
				}
				s.log.Info("disk", "repetition", n+1, "job", runs.Job, "best fixed", b.best(runs.Fixed[n]).Job, "trimtab", runs.Trimtab[n].Job, "p99", runs.Trimtab[n].Load.P99)
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return b.report(results), nil
}

func (b *diskBench) mount(name string) string {
	return "--volume=" + filepath.Join(b.dir, name) + ":/data"
}

func (b *diskBench) startJob(ctx context.Context, r *rig, kind string) (*testbed.Container, error) {
	return r.Run(ctx, "job", []string{"--network=none", enable, "--label=trimtab.class=batch", b.mount("job")},
		"scan", "--for=10m", fmt.Sprint("--write=", kind == "writing"))
}

// runFixed measures with no limits, and then searches for the highest cap at which the SLO holds. The job has cpu.idle under a cap, as it does under Trimtab.
func (b *diskBench) runFixed(ctx context.Context, r *rig, service *testbed.Container, runs *diskRuns, seed uint64) error {
	job, err := b.startJob(ctx, r, runs.Job)
	if err != nil {
		return err
	}
	free, err := b.measure(ctx, r, service, job, b.fixedSeconds, seed)
	if err := errors.Join(err, setIdle([]*testbed.Container{job}, "1")); err != nil {
		return err
	}
	var tried []diskRun
	for low, high := float64(free.Job)/100, float64(free.Job); len(tried) < diskSearchSteps; {
		rate := model.Bytes(math.Sqrt(low * high))
		if err := errors.Join(job.CapDisk(b.device, rate), load.Sleep(ctx, fixedSettle)); err != nil {
			return err
		}
		run, err := b.measure(ctx, r, service, job, b.fixedSeconds, seed)
		if err != nil {
			return err
		}
		if run.Cap = rate; run.Load.P99 <= b.slo {
			low = float64(rate)
		} else {
			high = float64(rate)
		}
		tried = append(tried, run)
	}
	runs.NoLimits, runs.Fixed = append(runs.NoLimits, free), append(runs.Fixed, tried)
	return r.remove(ctx, job.Name)
}

// runTrimtab starts the job and the load together, and measures from 5 s later.
func (b *diskBench) runTrimtab(ctx context.Context, r *rig, service *testbed.Container, runs *diskRuns, seed uint64) error {
	return r.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
		if err := d.awaitManaged(ctx, service.Name); err != nil {
			return err
		}
		job, err := b.startJob(ctx, r, runs.Job)
		if err != nil {
			return err
		}
		if _, err := b.measure(ctx, r, service, job, int(diskSettle.Seconds()), ^seed); err != nil {
			return err
		}
		run, err := b.measure(ctx, r, service, job, b.seconds, seed)
		runs.Trimtab = append(runs.Trimtab, run)
		return errors.Join(err, r.remove(ctx, job.Name))
	})
}

// measure loads the service. job is nil if it is alone.
func (b *diskBench) measure(ctx context.Context, r *rig, service, job *testbed.Container, seconds int, seed uint64) (diskRun, error) {
	run, began := diskRun{Seed: seed}, time.Now()
	before, errBefore := transferred(job)
	out, err := r.Docker(ctx, "exec", "load", "/workload", "load", "--url", address(service)+"/", "--curve=/data",
		"--peak", strconv.Itoa(diskRequests), "--seconds", strconv.Itoa(seconds), "--seed", strconv.FormatUint(seed, 10))
	after, errAfter := transferred(job)
	if err := errors.Join(err, errBefore, errAfter); err != nil {
		return run, err
	}
	run.Job = model.Bytes(float64(after-before) / time.Since(began).Seconds())
	return run, json.Unmarshal([]byte(out), &run.Load)
}

// transferred counts the bytes of the job's reads and writes that have returned.
func transferred(job *testbed.Container) (model.Bytes, error) {
	if job == nil {
		return 0, nil
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", job.PID))
	if err != nil {
		return 0, err
	}
	var read, written model.Bytes
	_, err = fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", &read, &written)
	return read + written, err
}

// best returns the run with the highest cap at which the SLO held, or else the one with the lowest.
func (b *diskBench) best(tried []diskRun) diskRun {
	byCap := slices.SortedFunc(slices.Values(tried), func(x, y diskRun) int { return cmp.Compare(y.Cap, x.Cap) })
	if at := slices.IndexFunc(byCap, func(r diskRun) bool { return r.Load.P99 <= b.slo }); at >= 0 {
		return byCap[at]
	}
	return byCap[len(byCap)-1]
}

func (b *diskBench) report(results diskResults) report {
	p99 := func(r diskRun) float64 { return milliseconds(r.Load.P99) }
	rate := func(r diskRun) float64 { return float64(r.Job) / float64(model.MiB) }
	row := func(job, arm string, runs []diskRun) []string {
		return []string{job, arm, seriesOf(runs, func(r diskRun) float64 { return milliseconds(r.Load.P50) }).text(1), seriesOf(runs, p99).text(1), seriesOf(runs, rate).text(0)}
	}
	figures := table{{"Job", "Arm", "p50 ms", "p99 ms", "Job's MiB/s"}, row("none", "Alone", results.Alone)}
	var targets []target
	for _, runs := range results.Jobs {
		var best []diskRun
		for _, tried := range runs.Fixed {
			best = append(best, b.best(tried))
		}
		figures = append(figures, row(runs.Job, "No limits", runs.NoLimits), row("", "Best fixed cap", best), row("", "Trimtab", runs.Trimtab))
		tail, kept := seriesOf(runs.Trimtab, p99).median(), seriesOf(runs.Trimtab, rate).over(seriesOf(best, rate)).median()
		targets = append(targets,
			target{fmt.Sprintf("Beside a %s job, p99 ≤ %v from 5 s on", runs.Job, b.slo), fmt.Sprintf("%.1f ms", tail), tail <= milliseconds(b.slo)},
			target{fmt.Sprintf("The %s job keeps ≥ 80%% of what the best fixed cap leaves it", runs.Job), fmt.Sprintf("%.0f%%", 100*kept), kept >= 0.8})
	}
	return report{
		method: fmt.Sprintf("A service makes four direct reads of 4 KiB for each of %d requests a second, with an SLO of %v and no spans. "+
			"Beside it a batch job keeps eight direct reads or writes of 4 MiB in flight. Trimtab is measured for %d s, from 5 s after the job starts. "+
			"The best fixed cap is the highest that held the SLO for %d s in a search of %d steps, on the same load; its job has `cpu.idle`, as under Trimtab.",
			diskRequests, b.slo, b.seconds, b.fixedSeconds, diskSearchSteps),
		tables: []table{figures}, targets: targets, raw: results,
	}
}
