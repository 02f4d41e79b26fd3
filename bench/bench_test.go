package main

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/model"
)

func TestSeries(t *testing.T) {
	for want, s := range map[string]series{
		"7.0":                {7},
		"2.0 (1.0 to 90.0)":  {90, 1, 2},
		"2.5 (-1.0 to 9.0)":  {3, 9, -1, 2},
		"2.0 (0.5 to 3.0)":   series{2, 30, 50}.over(series{1, 10, 100}),
		"1.0 (-50.0 to 2.0)": series{2, 12, 50}.minus(series{1, 10, 100}),
	} {
		if got := s.text(1); got != want {
			t.Errorf("%v reads %q, want %q", s, got, want)
		}
	}
}

func TestAllocationIsTheLargerOfQuotaAndUseEachSecond(t *testing.T) {
	// A second at 0.1 under a quota of 0.4 and then 0.8; a second that bursts to 1 over 0.8.
	var readings []reading
	var r reading
	for n := range 2*readingsPerSecond + 1 {
		quota, use := model.Cores(0.8), 10*time.Millisecond
		if n < readingsPerSecond/2 {
			quota = 0.4
		} else if n >= readingsPerSecond {
			use = 100 * time.Millisecond
		}
		r.Limits.CPU = model.LimitOf(quota)
		readings = append(readings, r)
		r.at, r.CPUTime = r.at.Add(100*time.Millisecond), r.CPUTime+use
	}
	got, want := allocationOf(readings), allocation{Used: 0.55, Allocated: 0.8}
	if math.Hypot(float64(got.Used-want.Used), float64(got.Allocated-want.Allocated)) > 1e-9 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestProcessTimeIsTheProcessClock(t *testing.T) {
	own := func() time.Duration {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now); err != nil {
			t.Fatal(err)
		}
		return time.Duration(now.Nano())
	}
	before := own()
	got, err := processTime(os.Getpid())
	if after := own(); err != nil || got < before || got > after {
		t.Errorf("got %v, %v; want from %v to %v", got, err, before, after)
	}
}

func TestPeakResidentCountsTouchedMemory(t *testing.T) {
	held := slices.Repeat([]byte{1}, 32<<20)
	if peak, err := peakResident(os.Getpid()); err != nil || peak < model.Bytes(len(held)) || peak > model.GiB {
		t.Errorf("got %v, %v after touching 32 MiB", peak, err)
	}
}

func TestVerdicts(t *testing.T) {
	trials := func(slow int) [][]reliefTrial {
		all := slices.Repeat([]reliefTrial{{Took: 100 * time.Millisecond}}, 40-slow)
		all = append(all, slices.Repeat([]reliefTrial{{Took: time.Second, Restarted: slow > 2}}, slow)...)
		return [][]reliefTrial{all[:20], all[20:]}
	}
	cost := &agentCost{headline: 100, large: 300}
	fleet := func(containers int, agent model.Cores, work time.Duration) fleetCost {
		return fleetCost{Containers: containers, Work: work, Runs: []costRun{{
			Nothing: map[string]model.Cores{"dockerd": 0.1},
			Stats:   map[string]model.Cores{"dockerd": 0.4, "docker": 0.1},
			Trimtab: map[string]model.Cores{"dockerd": 0.105, "trimtab": agent},
		}}}
	}
	ramps := func(runs ...rampRun) report {
		return (&memoryRamp{mib: 1000}).report([]rampStep{{Rate: 100, Managed: runs}})
	}

	for name, c := range map[string]struct {
		report report
		want   []bool
	}{
		"two slow trials of 40":    {reliefReport(trials(2)), []bool{true, true}},
		"three, which restarted":   {reliefReport(trials(3)), []bool{false, false}},
		"dockerd's share counts":   {cost.report(fleet(10, 0.01, 0), fleet(100, 0.018, 0), fleet(300, 0.054, 0), fleet(100, 0.018, 1)), []bool{false, true, true}},
		"cost grows too fast":      {cost.report(fleet(10, 0.01, 0), fleet(100, 0.01, 0), fleet(300, 0.04, 0), fleet(100, 0.01, 1)), []bool{true, true, false}},
		"only the headline fleets": {cost.report(fleet(100, 0.01, 0), fleet(100, 0.04, 1)), []bool{true, false}},
		"the ramp is survived":     {ramps(rampRun{true, 10 * time.Second}), []bool{true}},
		"the ramp was too slow":    {ramps(rampRun{true, 20 * time.Second}), []bool{false}},
		"one ramp of two is lost":  {ramps(rampRun{true, 10 * time.Second}, rampRun{false, time.Second}), []bool{false}},
	} {
		var got []bool
		for _, target := range c.report.targets {
			got = append(got, target.met)
		}
		text := c.report.markdown(name)
		if !slices.Equal(got, c.want) || strings.Contains(text, "missed") != slices.Contains(c.want, false) {
			t.Errorf("got the verdicts %v, want %v:%s", got, c.want, text)
		}
	}
}
