package main

import (
	"math"
	"net/url"
	"slices"
	"testing"
	"time"

	"trimtab/internal/load"
)

func TestATrialOfShortLongOffersItsLoad(t *testing.T) {
	const share, seconds = 0.95, 12
	for _, s := range mixedServices() {
		for seed := range uint64(3) {
			var work time.Duration
			for _, stream := range s.streams([]string{"a", "b"}, share, seconds, seed) {
				for n := range stream.Curve.Requests(stream.Seed) {
					u, errURL := url.Parse(stream.To.URLs[n])
					cost, errCost := time.ParseDuration(u.Query().Get(s.Resource))
					if work += cost; errURL != nil || errCost != nil {
						t.Fatal(errURL, errCost)
					}
				}
			}
			if got := work.Seconds() / seconds / s.places(); math.Abs(got-share) > 1e-3 {
				t.Errorf("%s, seed %d: the load is %v", s.Name, seed, got)
			}
		}
	}
}

func TestShortLongIsJudgedAgainstTheBetterBaseline(t *testing.T) {
	const ms = time.Millisecond
	arm := func(short, long time.Duration, failed int) []mixedRun {
		return []mixedRun{{Short: load.Result{P99: short}, Long: load.Result{P99: long, Failed: failed}}}
	}
	for name, c := range map[string]struct {
		haproxy, arrival, trimtab []mixedRun
		want                      []bool
	}{
		"a gain on both":           {arm(100*ms, 0, 1), arm(110*ms, 0, 0), arm(69*ms, shortLongSLO, 0), []bool{true, true, true}},
		"a gain on HAProxy alone":  {arm(100*ms, 0, 0), arm(90*ms, 0, 0), arm(69*ms, 0, 0), []bool{false, true, true}},
		"a gain on arrival alone":  {arm(90*ms, 0, 0), arm(100*ms, 0, 0), arm(69*ms, 0, 0), []bool{false, true, true}},
		"long requests pay for it": {arm(100*ms, 0, 0), arm(100*ms, 0, 0), arm(ms, shortLongSLO+ms, 1), []bool{true, false, false}},
	} {
		s := mixedServices()[0]
		s.Runs = [][][]mixedRun{{armDirect: arm(ms, 0, 0), armHAProxy: c.haproxy, armArrival: c.arrival, armTrimtab: c.trimtab}}
		var got []bool
		for _, target := range shortLongReport(shortLongResults{Loads: []float64{0.9}, Arms: make([]string, 4), Services: []*mixedService{s}}).targets {
			got = append(got, target.met)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the verdicts %v, want %v", name, got, c.want)
		}
	}
}
