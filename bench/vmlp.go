package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/model/profile"
	"trimtab/model/simulate"
)

// vmlp reproduces the paper's simulation. Its cluster is smaller and its runs shorter by default, at the same rate for each machine.
type vmlp struct{ machines, seconds int }

// condition is one simulated world, and its load.
type condition struct {
	Allocating bool             `json:"allocating"`
	Contention float64          `json:"contention"`
	Load       float64          `json:"load"`
	Pattern    simulate.Pattern `json:"pattern"`
}

// vmlpConditions varies one thing at a time, from work-conserving machines at a load of 0.9 with wide peaks.
var vmlpConditions = []condition{
	{false, simulate.UsualContention, 0.6, simulate.WidePeaks},
	{false, simulate.UsualContention, 0.9, simulate.WidePeaks},
	conservingOverload,
	{false, 0, 0.9, simulate.WidePeaks},
	{false, 1, 0.9, simulate.WidePeaks},
	{false, 5, 0.9, simulate.WidePeaks},
	{false, simulate.UsualContention, 0.9, simulate.Spike},
	{false, simulate.UsualContention, 0.9, simulate.Fluctuating},
	{true, simulate.UsualContention, 0.6, simulate.WidePeaks},
	allocatingPeak,
	{true, simulate.UsualContention, 1.1, simulate.WidePeaks},
}

var (
	conservingOverload = condition{false, simulate.UsualContention, 1.1, simulate.WidePeaks}
	allocatingPeak     = condition{true, simulate.UsualContention, 0.9, simulate.WidePeaks}
)

// vmlpStream is the requests of one band under one condition.
type vmlpStream struct {
	Band profile.Band `json:"band"`
	condition
}

// ablated lists the streams on which each mechanism is also turned off.
var ablated = []vmlpStream{{profile.BandMid, conservingOverload}, {profile.BandHigh, conservingOverload}, {profile.BandHigh, allocatingPeak}}

// vmlpRun is one scheduler on one stream, with a figure for each seed.
type vmlpRun struct {
	vmlpStream
	Scheduler   simulate.Scheduler `json:"scheduler"`
	P50         series             `json:"p50_ms"`
	P99         series             `json:"p99_ms"`
	Utilization series             `json:"peak_utilization"`
}

type vmlpRuns []vmlpRun

func (*vmlp) name() string { return "v-mlp" }

func (*vmlp) simulated() {}

func (b *vmlp) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.machines, "v-mlp-machines", 12, "size of the cluster; the paper has 100")
	positiveVar(flags, &b.seconds, "v-mlp-seconds", 30, "simulated length of each run; the paper has 100")
}

func (*vmlp) replay(m json.RawMessage) (report, error) { return reportOn(m, vmlpReport) }

func (b *vmlp) run(ctx context.Context, s settings) (report, error) {
	c, err := simulate.Paper()
	if err != nil {
		return report{}, err
	}
	c.Machines, c.Rate, c.Duration = b.machines, c.Rate*float64(b.machines)/float64(c.Machines), time.Duration(b.seconds)*time.Second
	var runs vmlpRuns
	for _, band := range simulate.Bands() {
		for _, when := range vmlpConditions {
			more, err := vmlpStream{band, when}.simulate(ctx, c, s)
			if err != nil {
				return report{}, err
			}
			s.log.Info("v-mlp", "band", band, "condition", when)
			runs = append(runs, more...)
		}
	}
	return vmlpReport(runs), nil
}

func (of vmlpStream) simulate(ctx context.Context, c simulate.Config, s settings) (runs vmlpRuns, err error) {
	schedulers := append(simulate.Schedulers(), simulate.Literal)
	if slices.Contains(ablated, of) {
		schedulers = append(simulate.Schedulers(), simulate.Ablations()...)
	}
	for _, scheduler := range schedulers {
		runs = append(runs, vmlpRun{of, scheduler, make(series, s.repetitions), make(series, s.repetitions), make(series, s.repetitions)})
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	c.Band, c.Allocating, c.Contention, c.Load = of.Band, of.Allocating, of.Contention, of.Load
	for n := range s.repetitions {
		c.Seed = s.seed + uint64(n)
		e, err := simulate.Prepare(c)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, errors.Join(err, group.Wait())
		}
		for _, run := range slices.Backward(runs) { // the slowest first
			group.Go(func() error {
				r := e.Run(run.Scheduler, of.Pattern)
				run.P50[n], run.P99[n], run.Utilization[n] = r.P50, r.P99, r.PeakUtilization
				return nil
			})
		}
	}
	return runs, group.Wait()
}

func (runs vmlpRuns) of(s vmlpStream, scheduler simulate.Scheduler) vmlpRun {
	return runs[slices.IndexFunc(runs, func(r vmlpRun) bool { return r.vmlpStream == s && r.Scheduler == scheduler })]
}

func (c condition) machines() string {
	if c.Allocating {
		return "allocating"
	}
	return "conserving"
}

func vmlpReport(runs vmlpRuns) report {
	r := report{
		method: "Simulated, with one seed for each repetition. There is a table for each volatility band, and one for the mechanisms. " +
			"The paper reports p99 up to 50% lower, and utilization up to 15% higher.",
		raw: runs,
	}
	for _, band := range simulate.Bands() {
		r.tables = append(r.tables, runs.bandTable(band))
	}
	r.tables = append(r.tables, runs.ablationTable())
	return r
}

// bandTable gives each p99 over FairSched's, as the paper's figure 13 does. The best baseline is that of each seed.
func (runs vmlpRuns) bandTable(band profile.Band) table {
	rows := table{{
		fmt.Sprintf("Volatility %s: machines", band), "Contention", "Load", "FairSched, p99 ms", "CurSched", "PartProfile", "FullProfile", "Paper's form", "v-MLP",
		"v-MLP over the best baseline", "The same for utilization",
	}}
	for _, when := range vmlpConditions {
		s := vmlpStream{band, when}
		fair, ours := runs.of(s, simulate.FairSched), runs.of(s, simulate.VMLP)
		row := []string{when.machines(), fmt.Sprint(when.Contention), fmt.Sprint(when.Load, ", ", when.Pattern), fmt.Sprintf("%.0f", fair.P99.median())}
		for _, scheduler := range append(simulate.Baselines()[1:], simulate.Literal, simulate.VMLP) {
			row = append(row, fmt.Sprintf("%.2f", runs.of(s, scheduler).P99.over(fair.P99).median()))
		}
		shortest, fullest := slices.Clone(fair.P99), slices.Clone(fair.Utilization)
		for _, scheduler := range simulate.Baselines() {
			run := runs.of(s, scheduler)
			for n := range shortest {
				shortest[n], fullest[n] = min(shortest[n], run.P99[n]), max(fullest[n], run.Utilization[n])
			}
		}
		rows = append(rows, append(row, ours.P99.over(shortest).text(2), fmt.Sprintf("%.2f", ours.Utilization.over(fullest).median())))
	}
	return rows
}

// ablationTable gives the p99 of each form with one change, over that of the form without it.
func (runs vmlpRuns) ablationTable() table {
	rows := table{{"Form", "Stream"}}
	for _, change := range simulate.Changes() {
		rows[0] = append(rows[0], "`"+string(change)+"`")
	}
	for _, form := range []simulate.Scheduler{simulate.Literal, simulate.VMLP} {
		for _, s := range ablated {
			row := []string{"`" + string(form) + "`", fmt.Sprintf("%s, %s, %v", s.Band, s.machines(), s.Load)}
			for _, change := range simulate.Changes() {
				cell := ""
				if slices.Contains(simulate.Ablations(), form.With(change)) {
					cell = fmt.Sprintf("%.2f", runs.of(s, form.With(change)).P99.over(runs.of(s, form).P99).median())
				}
				row = append(row, cell)
			}
			rows = append(rows, row)
		}
	}
	return rows
}
