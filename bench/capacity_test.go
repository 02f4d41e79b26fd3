package main

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
)

func TestTheSearchFindsWhereStrainCrossesOne(t *testing.T) {
	for _, start := range []float64{0.3, 0.69, 0.7, 0.71, 1.5} {
		got, err := highestLoad(start, func(level float64) (float64, error) { return math.Pow(level/0.7, 2.5), nil })
		if err != nil || math.Abs(got-0.7) > 1e-9 {
			t.Errorf("from %v got %v, %v; want 0.7", start, got, err)
		}
	}
	if got, err := highestLoad(1, func(float64) (float64, error) { return 2, nil }); got != 0 || err != nil {
		t.Errorf("got %v, %v where no load passes", got, err)
	}
}

func TestATrialThatLeavesABacklogFails(t *testing.T) {
	m := mix{Applications: []application{{SLO: time.Second}, {SLO: 4 * time.Second}}}
	results := []load.Result{{P99: time.Second / 2}, {P99: 3 * time.Second}}
	fits, over := m.strain(trial{Results: results, Used: []model.Cores{0.25, 0.25}}), m.strain(trial{Results: results, Used: []model.Cores{0.75, 0.5}})
	if fits != 0.75 || over != 1.25 {
		t.Errorf("got the strains %v and %v, want 0.75 and 1.25", fits, over)
	}
}

func TestOneServiceAtATimeIsTheBusiest(t *testing.T) {
	m := shiftingMix(20)
	for i, app := range m.Applications {
		for second, rate := range m.curve(i, 1, m.Seconds) {
			if raised := rate > bursts(app.Rate, m.Seconds)[second]; raised != (second/20 == i) {
				t.Fatalf("%s has the rate %v in second %d", app.Name, rate, second)
			}
		}
	}
}

func TestVerdictsSurviveSavingAndReplay(t *testing.T) {
	carried := func(none, weights, trimtab float64, estimate model.Optional[float64]) mixRuns {
		return mixRuns{Mix: shiftingMix(6), Exponent: 1, Estimate: estimate, Searches: map[capacityArm][]loadSearch{
			noLimitsArm: {{Highest: none}}, weightsArm: {{Highest: weights}}, trimtabArm: {{Highest: trimtab}},
		}}
	}
	beside := func(batch, unlabelled time.Duration, hogs model.Cores) report {
		run := func(p99 time.Duration, hogs model.Cores) []crowdedRun {
			return []crowdedRun{{Load: load.Result{P99: p99 * time.Millisecond}, Service: 0.5, Hogs: hogs}}
		}
		return crowdedReport([]crowdedHost{{Cores: 1, Runs: map[crowdedArm][]crowdedRun{
			armAlone: run(100, 0), armNoLimits: run(900, 0.8), armIdle: run(100, 0.5), armBatch: run(batch, hogs), armUnlabelled: run(unlabelled, 0.5),
		}}})
	}
	suffered := func(steady harm) report {
		twin := harm{Throttled: time.Second}
		return harmlessReport([]harmlessRun{{State: agentRunning, Managed: []harm{{}, steady, {Writes: make([]string, 9)}}, Twin: []harm{{}, twin, {}}}})
	}
	for name, c := range map[string]struct {
		benchmark benchmark
		report    report
		want      []bool
	}{
		"a gain that was foreseen":  {new(capacity), capacityReport([]mixRuns{carried(0.5, 0.8, 0.78, model.Some(0.9))}), []bool{true, true, true, true}},
		"a loss, with no estimate":  {new(capacity), capacityReport([]mixRuns{carried(0.5, 0.8, 0.49, model.Optional[float64]{})}), []bool{false, false, false, false}},
		"short of fixed weights":    {new(capacity), capacityReport([]mixRuns{carried(0.5, 0.8, 0.7, model.Some(0.9))}), []bool{true, true, false, false}},
		"level with fixed weights":  {new(capacityShift), shiftReport(carried(0.5, 0.8, 0.8, model.Some(0.8))), []bool{false}},
		"service wins, hogs lose":   {new(crowded), beside(124, 100, 0.44), []bool{true, false, true}},
		"hogs win, service loses":   {new(crowded), beside(126, 101, 0.46), []bool{false, true, false}},
		"throttled like its twin":   {new(harmless), suffered(harm{Throttled: 1100 * time.Millisecond, Writes: make([]string, 2)}), []bool{true, true}},
		"throttled more":            {new(harmless), suffered(harm{Throttled: 1300 * time.Millisecond}), []bool{false, true}},
		"one failure, three writes": {new(harmless), suffered(harm{Load: load.Result{Failed: 1}, Writes: make([]string, 3)}), []bool{false, false}},
	} {
		dir := t.TempDir()
		if err := c.report.save(dir, c.benchmark.name(), "a machine"); err != nil {
			t.Fatal(err)
		}
		replayed, err := replayFrom(dir, c.benchmark)
		var got []bool
		for _, target := range replayed.targets {
			got = append(got, target.met)
		}
		if err != nil || !slices.Equal(got, c.want) || replayed.figures() != c.report.figures() {
			t.Errorf("%s: got the verdicts %v and %v, want %v:%s", name, got, err, c.want, replayed.figures())
		}
	}
}

func TestThePageShowsTheCommittedResults(t *testing.T) {
	page, err := os.ReadFile("../docs/benchmarks.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range benchmarks() {
		if _, can := b.(replayer); !can {
			continue
		}
		r, err := replayFrom("results", b)
		_, block, _ := strings.Cut(string(page), "<!-- bench "+b.name()+" -->")
		block, _, _ = strings.Cut(block, blockEnd)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			if strings.Contains(block, "|") {
				t.Errorf("the page has figures for %s, which has no raw results", b.name())
			}
		case err != nil || !strings.Contains(block, r.figures()):
			t.Errorf("the figures of %[1]s are not those of its raw results (%[2]v); run make bench-page ARGS='--replay %[1]s'", b.name(), err)
		}
	}
}
