package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"trimtab/coordinator"
	"trimtab/coordinator/trends"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/slo"
	"trimtab/model/trend"
)

const (
	// trendEvery is the time between simulated samples. The files hold steps of 20 s and more, so their size hardly depends on it.
	trendEvery = 10 * time.Second
	// spikeMS is the latency of one early sample of each service, which a month's chart must still show.
	spikeMS = 9000
)

// trendBench fills the coordinator's store of trends with a simulated month, and then asks a coordinator for charts.
type trendBench struct{ services, days int }

type trendRun struct {
	MostDisk, Heap model.Bytes
	// Loads holds, for each request, the milliseconds of each repetition.
	Loads map[string]series
	// Hours is the fewest hourly points in a month's chart, and Spikes counts the charts that showed their spike.
	Hours, Spikes int
}

func (*trendBench) name() string { return "trends" }

func (b *trendBench) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.services, "trend-services", 300, "services that the trends benchmark simulates")
	positiveVar(flags, &b.days, "trend-days", 30, "days that it simulates")
}

func simulatedService(n int) string { return fmt.Sprintf("stack%d_service%d", n/10, n) }

func (b *trendBench) run(ctx context.Context, s settings) (report, error) {
	// The temporary directory may be in memory.
	dir, err := os.MkdirTemp("/var/tmp", "trimtab-trends")
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(dir)
	r := trendRun{Loads: map[string]series{}, Hours: math.MaxInt}
	if err := b.simulate(ctx, s, dir, &r); err != nil {
		return report{}, err
	}
	if err := b.load(ctx, s, dir, &r); err != nil {
		return report{}, err
	}
	return b.report(r, s.repetitions), nil
}

// simulate records days that end now.
func (b *trendBench) simulate(ctx context.Context, s settings, dir string, r *trendRun) error {
	before := liveHeap()
	store := trends.Open(trends.Config{StateDir: dir, MaxServices: slo.DefaultMaxServices, Log: s.log})
	defer store.Close()
	random, samples, names := rand.New(rand.NewPCG(s.seed, 0)), map[string]trend.Sample{}, make([]string, b.services)
	for n := range names {
		names[n] = simulatedService(n)
	}
	const perHour = int(time.Hour / trendEvery)
	steps := b.days * 24 * perHour
	began := time.Now().Add(-time.Duration(steps) * trendEvery)
	for step := range steps {
		daily := 1 + 0.5*math.Sin(2*math.Pi*float64(step)/float64(24*perHour))
		for _, name := range names {
			samples[name] = simulatedSample(random, daily, step == perHour)
		}
		store.Add(began.Add(time.Duration(step)*trendEvery), samples)
		if (step+1)%perHour == 0 {
			store.Wait()
			used, err := diskUse(dir)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			r.MostDisk = max(r.MostDisk, used)
		}
	}
	r.Heap = liveHeap() - before
	if problems := store.Problems(); len(problems) > 0 {
		return errors.New(problems[0].Message)
	}
	return nil
}

// simulatedSample has noise in its use, CPU limit, latency, requests and errors, since values that stay the same take almost no space.
func simulatedSample(random *rand.Rand, load float64, spike bool) trend.Sample {
	const targetMS = 200
	around := func(x float64) model.Optional[float64] { return model.Some(x * (0.5 + random.Float64())) }
	memory := model.Some(float64(512 * model.MiB))
	s := trend.Sample{Verdict: trend.Met, Reading: trend.Reading{
		CPU:        trend.Amounts{Used: around(0.3 * load), Limit: around(2), Declared: model.Some(1.0)},
		Memory:     trend.Amounts{Used: around(float64(200 * model.MiB)), Limit: memory, Declared: memory},
		ObservedMS: around(90 * load), TargetMS: model.Some[float64](targetMS), Rate: around(50 * load), ErrorRate: around(0.001), Replicas: model.Some(2.0),
	}}
	if spike {
		s.ObservedMS = model.Some[float64](spikeMS)
	}
	if s.ObservedMS.Or(0) > targetMS {
		s.Verdict = trend.Missed
	}
	return s
}

// eachTrendFile calls use with the descriptor of each file of the trends in a state directory.
func eachTrendFile(dir string, use func(fd int) error) error {
	paths, err := filepath.Glob(filepath.Join(dir, trends.DirName, "*"))
	for _, path := range paths {
		file, errOpen := os.Open(path)
		if errOpen != nil {
			return errOpen
		}
		err = errors.Join(err, use(int(file.Fd())), file.Close())
	}
	return err
}

func diskUse(dir string) (used model.Bytes, err error) {
	err = eachTrendFile(dir, func(fd int) error {
		var stat unix.Stat_t
		err := unix.Fstat(fd, &stat)
		used += model.Bytes(stat.Blocks * 512)
		return err
	})
	return used, err
}

// The requests that are timed, in order.
const monthChart, dayChart, monthAttainment = "One service's chart of 30 days", "One service's chart of 24 hours", "Every SLO's attainment over 30 days"

// load times requests to a coordinator that has just started, each with none of the files in the page cache.
func (b *trendBench) load(ctx context.Context, s settings, dir string, r *trendRun) error {
	metrics := prometheus.NewRegistry()
	c, err := coordinator.Open(coordinator.Config{StateDir: dir, Log: s.log, Metrics: metrics})
	if err != nil {
		return err
	}
	defer c.Close()
	server := httptest.NewServer(c.Server(metrics, func() error { return nil }).Handler)
	defer server.Close()

	for i := range s.repetitions {
		chart := server.URL + api.PathTrend + "?service=" + simulatedService(i*b.services/s.repetitions)
		month, errMonth := timeCold[api.Trend](ctx, r, dir, monthChart, chart+"&since=30d")
		_, errDay := timeCold[api.Trend](ctx, r, dir, dayChart, chart+"&since=24h")
		all, errAll := timeCold[api.Attainments](ctx, r, dir, monthAttainment, server.URL+api.PathAttainment+"?since=30d")
		if err := errors.Join(errMonth, errDay, errAll); err != nil {
			return err
		}
		if len(all.Services) != b.services {
			return fmt.Errorf("%d of %d services have an attainment", len(all.Services), b.services)
		}
		r.Hours = min(r.Hours, len(month.Points))
		if slices.ContainsFunc(month.Points, func(p trend.Point) bool { return p.Peak.ObservedMS.Or(0) == spikeMS }) {
			r.Spikes++
		}
	}
	return nil
}

// timeCold adds to r how long a request took, up to the end of its decoding.
func timeCold[Answer any](ctx context.Context, r *trendRun, dir, name, url string) (answer Answer, _ error) {
	if err := eachTrendFile(dir, func(fd int) error { return errors.Join(unix.Fdatasync(fd), unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)) }); err != nil {
		return answer, err
	}
	began := time.Now()
	answer, err := getJSON[Answer](ctx, http.DefaultClient, url)
	r.Loads[name] = append(r.Loads[name], milliseconds(time.Since(began)))
	return answer, err
}

func (b *trendBench) report(r trendRun, repetitions int) report {
	loads := table{{"Request, with a cold page cache", "ms"}}
	for _, name := range []string{monthChart, dayChart, monthAttainment} {
		loads = append(loads, []string{name, r.Loads[name].text(0)})
	}
	slowest, hours := slices.Max(r.Loads[monthChart]), min(b.days*24, int(trend.Longest.Hours()))
	return report{
		method: fmt.Sprintf("%d simulated days of %d services, sampled every %v, go through the coordinator's store once. A coordinator then starts on its files.", b.days, b.services, trendEvery),
		tables: []table{{{"Simulated", "Most disk used", "Live heap at the end"}, {fmt.Sprintf("%d days of %d services", b.days, b.services), r.MostDisk.String(), r.Heap.String()}}, loads},
		targets: []target{
			{"The files stay inside " + trends.DefaultMaxBytes.String(), r.MostDisk.String(), r.MostDisk <= trends.DefaultMaxBytes},
			{"A month's chart loads in under 1 s", fmt.Sprintf("%.0f ms at worst", slowest), slowest < 1000},
			{"It has every hour, and the peak of one sample in its second hour", fmt.Sprintf("%d points, and the peak in %d of %d charts", r.Hours, r.Spikes, repetitions), r.Hours >= hours && r.Spikes == repetitions},
		},
		raw: r,
	}
}
