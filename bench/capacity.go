package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/model"
)

// capacityArm is one way to share the core.
type capacityArm string

const (
	noLimitsArm    capacityArm = "none"
	weightsArm     capacityArm = "weights"
	trimtabArm     capacityArm = "trimtab"
	noStretchArm   capacityArm = "no-stretch"
	noDelaySlotArm capacityArm = "no-delay-slot"
)

// capacityArms are in the order of the tables.
var capacityArms = []capacityArm{noLimitsArm, weightsArm, trimtabArm, noStretchArm, noDelaySlotArm}

func (a capacityArm) title() string {
	return map[capacityArm]string{
		noLimitsArm: "No limits", weightsArm: "Best fixed weights", trimtabArm: "Trimtab",
		noStretchArm: "Trimtab, no stretch", noDelaySlotArm: "Trimtab, no delay slot",
	}[a]
}

func (a capacityArm) daemonFlags() []string {
	return map[capacityArm][]string{noStretchArm: {"--cpu-without=stretch"}, noDelaySlotArm: {"--cpu-without=delay-slot"}}[a]
}

// weightExponents are the candidates for the fixed weights, as mix.weights takes them. With SLOs
// of 50 ms and 3 s they set the two services 8, 60, 460 and 3,600 times apart.
var weightExponents = []float64{0.5, 1, 1.5, 2}

const (
	// leadInSeconds is how long a new Trimtab sees load before its first trial, at leadInUse of the core.
	leadInSeconds = 12
	leadInUse     = 0.5
	// estimateSeconds lets the first burst, which a new Trimtab meets unprepared, pass out of the 30 s that an estimate rests on.
	estimateSeconds = 36
)

// mixRuns is all that was measured of one mix.
type mixRuns struct {
	Mix mix `json:"mix"`
	// Probe measures what a load costs, from which the searches take their first guesses.
	Probe trial `json:"probe"`
	// Candidates holds a trial for each of weightExponents, and Exponent is the best of them.
	Candidates []trial `json:"candidates,omitempty"`
	Exponent   float64 `json:"exponent,omitzero"`
	// Searches has one for each repetition.
	Searches map[capacityArm][]loadSearch `json:"searches"`
	// Estimate is the highest load that Trimtab's status foresaw, in a run of its own at leadInUse.
	Estimate model.Optional[float64] `json:"estimate,omitzero"`
}

// loadSearch is one arm's search for its highest load.
type loadSearch struct {
	Trials  []trial `json:"trials"`
	Highest float64 `json:"highest"`
}

// loadAt returns the load that uses about a share of the core.
func (m *mixRuns) loadAt(use float64) float64 { return use * m.Probe.Load / m.Probe.used() }

// capacity finds the highest load at which every SLO on one core holds.
type capacity struct {
	mixes, arms []string
	cycles      int
}

func (*capacity) name() string { return "capacity" }

func (b *capacity) declareFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&b.mixes, "capacity-mixes", []string{"synthetic", "twins", "debian"}, "mixes to run; there is also tuning, the only one to tune on")
	flags.StringSliceVar(&b.arms, "capacity-arms", []string{"none", "weights", "trimtab", "no-stretch", "no-delay-slot"}, "arms to run")
	positiveVar(flags, &b.cycles, "capacity-cycles", 1, "length of each trial, in cycles of 6 s")
}

func (b *capacity) run(ctx context.Context, s settings) (report, error) {
	arms, err := pick("arm", capacityArms, b.arms, func(a capacityArm) string { return string(a) })
	if err != nil {
		return report{}, err
	}
	chosen, err := pick("mix", mixes(), b.mixes, func(m mix) string { return m.Name })
	if err != nil {
		return report{}, err
	}
	var all []mixRuns
	for _, m := range chosen {
		m.Seconds = b.cycles * len(burstCycle)
		runs, err := measureMix(ctx, s, m, arms)
		if err != nil {
			return report{}, fmt.Errorf("%s: %w", m.Name, err)
		}
		all = append(all, runs)
	}
	return capacityReport(all), nil
}

// capacityShift is capacity on a mix whose busiest service keeps changing.
type capacityShift struct {
	arms        []string
	turnSeconds int
}

func (*capacityShift) name() string { return "capacity-shift" }

func (b *capacityShift) declareFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&b.arms, "shift-arms", []string{"none", "weights", "trimtab"}, "arms to run, of those of --capacity-arms")
	positiveVar(flags, &b.turnSeconds, "shift-seconds", 20, "how long each service is the busiest")
}

func (b *capacityShift) run(ctx context.Context, s settings) (report, error) {
	arms, err := pick("arm", capacityArms, b.arms, func(a capacityArm) string { return string(a) })
	if err != nil {
		return report{}, err
	}
	runs, err := measureMix(ctx, s, shiftingMix(b.turnSeconds), arms)
	if err != nil {
		return report{}, err
	}
	return shiftReport(runs), nil
}

func measureMix(ctx context.Context, s settings, m mix, arms []capacityArm) (mixRuns, error) {
	runs := mixRuns{Mix: m, Searches: map[capacityArm][]loadSearch{}}
	if m.Name == "tuning" {
		s.seed += tuningSeed
	}
	err := withSharedCore(ctx, s, m, func(c *sharedCore) (err error) {
		l := searcher{s, c, &runs}
		// The probe also grows connections and heaps to their working size.
		if runs.Probe, err = l.try(ctx, "probe", 0.5, tuningSeed, len(burstCycle)); err != nil {
			return err
		}
		if slices.Contains(arms, weightsArm) {
			if err := l.chooseWeights(ctx); err != nil {
				return err
			}
		}
		if slices.Contains(arms, trimtabArm) && !m.Shifts {
			if err := l.afterLeadIn(ctx, trimtabArm, estimateSeconds, l.readEstimate); err != nil {
				return err
			}
		}
		for n := range s.repetitions {
			// The order rotates, so that a drift in the machine favours no arm.
			for i := range arms {
				arm := arms[(n+i)%len(arms)]
				search, err := l.searchArm(ctx, arm, s.seed+uint64(n))
				if err != nil {
					return fmt.Errorf("%s: %w", arm.title(), err)
				}
				runs.Searches[arm] = append(runs.Searches[arm], search)
			}
		}
		return nil
	})
	return runs, err
}

// searcher runs the arms of one mix.
type searcher struct {
	settings
	core *sharedCore
	runs *mixRuns
}

func (l searcher) try(ctx context.Context, what string, level float64, seed uint64, seconds int) (trial, error) {
	t, err := l.core.try(ctx, level, seed, seconds)
	if err == nil {
		l.log.Info(l.core.Name, "arm", what, "load", fmt.Sprintf("%.2f", level), "used", fmt.Sprintf("%.2f", t.Used),
			"p99_ms", fmt.Sprintf("%.0f", seriesOf(t.Results, p99Of)), "strain", fmt.Sprintf("%.2f", l.core.strain(t)))
	}
	return t, err
}

func p99Of(r load.Result) float64 { return milliseconds(r.P99) }

// firstGuess is the share of the core at which a mix's first trials run.
func (m mix) firstGuess(arm capacityArm) float64 {
	if arm == noLimitsArm || m.Shifts {
		return 0.6
	}
	return 0.8
}

// chooseWeights tries each candidate on the first repetition's own seed, which favours the baseline.
func (l searcher) chooseWeights(ctx context.Context) error {
	best := math.Inf(1)
	for _, exponent := range weightExponents {
		err := l.core.withWeights(exponent, func() error {
			t, err := l.try(ctx, fmt.Sprint("candidate ", exponent), l.runs.loadAt(l.core.firstGuess(weightsArm)+0.05), l.seed, l.core.Seconds)
			if err == nil && l.core.lateness(t) < best {
				best, l.runs.Exponent = l.core.lateness(t), exponent
			}
			l.runs.Candidates = append(l.runs.Candidates, t)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l searcher) searchArm(ctx context.Context, arm capacityArm, seed uint64) (search loadSearch, err error) {
	start := l.runs.loadAt(l.core.firstGuess(arm))
	if earlier := l.runs.Searches[arm]; len(earlier) > 0 {
		// Half a step under the last result, so that two trials usually lie on either side of the next.
		start = cmp.Or(earlier[len(earlier)-1].Highest/math.Sqrt(searchStep), start)
	}
	find := func(ctx context.Context) (err error) {
		search.Highest, err = highestLoad(start, func(level float64) (float64, error) {
			t, err := l.try(ctx, string(arm), level, seed, l.core.Seconds)
			if err != nil {
				return 0, err
			}
			search.Trials = append(search.Trials, t)
			return l.core.strain(t), nil
		})
		return err
	}
	switch arm {
	case noLimitsArm:
		err = find(ctx)
	case weightsArm:
		err = l.core.withWeights(l.runs.Exponent, func() error { return find(ctx) })
	default:
		err = l.afterLeadIn(ctx, arm, leadInSeconds, func(ctx context.Context, _ *daemon) error { return find(ctx) })
	}
	return search, err
}

// afterLeadIn starts a new Trimtab, shows it a moderate load, and then calls use.
func (l searcher) afterLeadIn(ctx context.Context, arm capacityArm, seconds int, use func(context.Context, *daemon) error) error {
	if err := load.Sleep(ctx, time.Until(l.core.started.Add(settledAge-time.Duration(seconds)*time.Second))); err != nil {
		return err
	}
	return l.core.rig.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
		if err := d.awaitManaged(ctx, namesOf(l.core.containers...)...); err != nil {
			return err
		}
		if _, err := l.try(ctx, "lead-in", l.runs.loadAt(leadInUse), tuningSeed, seconds); err != nil {
			return err
		}
		return use(ctx, d)
	}, arm.daemonFlags()...)
}

func (l searcher) readEstimate(ctx context.Context, d *daemon) error {
	s, err := d.status(ctx)
	if err != nil {
		return err
	}
	if headroom, known := s.Nodes[0].Headroom.Get(); known {
		l.runs.Estimate = model.Some(l.runs.loadAt(leadInUse) * (1 + headroom.MoreLoad))
		l.log.Info(l.core.Name, "estimate", fmt.Sprintf("%.2f", l.runs.Estimate.Or(0)), "limited_by", headroom.LimitedBy)
	}
	return nil
}
