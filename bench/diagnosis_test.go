package main

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model/scaler"
)

func TestScoringOfADiagnosis(t *testing.T) {
	const missed, held = 150, 90
	limit, slow := fault{Kind: cpuLimit, Victim: "mid"}, fault{Kind: slowCallee, Victim: "back"}
	noisy := fault{Kind: noisyNeighbour, Victim: "front", Culprit: "spin"}
	for _, test := range []struct {
		faults        []fault
		clientMS      float64
		answer        string
		right, strict bool
	}{
		{[]fault{limit}, missed, `["front downstream mid", "mid cpu"]`, true, true},
		{[]fault{limit}, missed, `["mid cpu"]`, false, false},
		{[]fault{limit}, missed, `["front downstream mid"]`, false, false},
		{[]fault{limit}, missed, `["front downstream mid", "mid memory"]`, false, false},
		{[]fault{limit}, missed, `["front downstream mid", "mid cpu spin"]`, false, false},
		{[]fault{limit}, missed, `["front downstream mid", "mid cpu", "back disk"]`, false, false},
		{[]fault{limit}, missed, `[]`, false, false},
		{[]fault{limit}, held, `[]`, true, true},
		{[]fault{limit}, held, `["mid cpu"]`, false, false},
		{[]fault{noisy}, missed, `["front cpu spin"]`, true, true},
		{[]fault{noisy}, missed, `["front cpu"]`, false, false},
		{[]fault{noisy}, missed, `["front cpu scan"]`, false, false},
		{[]fault{slow}, missed, `["front downstream back", "mid downstream back"]`, true, true},
		{[]fault{slow}, missed, `["front downstream mid"]`, false, false},
		{[]fault{slow}, missed, `["front downstream back", "back cpu"]`, false, false},
		{[]fault{noisy, slow}, missed, `["front cpu spin", "front downstream back"]`, true, true},
		{[]fault{noisy, slow}, missed, `["front cpu spin"]`, true, false},
		{[]fault{noisy, slow}, missed, `["front cpu spin", "front downstream mid"]`, false, false},
		{[]fault{limit, slow}, missed, `["front downstream back", "mid downstream back", "mid cpu"]`, true, false},
		{nil, held, `[]`, true, true},
		{nil, held, `["back network"]`, false, false},
		{nil, missed, `["front cpu"]`, false, false},
	} {
		var claims []claim
		if err := json.Unmarshal([]byte(test.answer), &claims); err != nil {
			t.Fatal(err)
		}
		trial := diagnosisTrial{scenario: scenario{Faults: test.faults}, ClientMS: test.clientMS, Answers: map[scaler.Policy][]claim{scaler.Paper: claims}}
		if trial.right(scaler.Paper) != test.right || trial.strictlyRight(scaler.Paper) != test.strict {
			t.Errorf("%+v is judged otherwise", test)
		}
	}
}

func TestEveryScenarioRunsOnceBesideOnesThatCannotTouchIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		each, chains := rapid.IntRange(1, 45).Draw(t, "each"), rapid.IntRange(1, 8).Draw(t, "chains")
		classes := map[trialClass]int{}
		for _, round := range intoRounds(drawScenarios(each, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))), chains) {
			diskBusy := slices.ContainsFunc(round, func(s scenario) bool { return s.has(busyDisk) })
			for _, s := range round {
				if classes[s.Class]++; len(round) > chains || diskBusy && s.has(smallMemory) && !s.has(busyDisk) {
					t.Fatalf("a round on %d chains has %+v", chains, round)
				}
			}
		}
		if classes[plain] != each || classes[mild] != each || classes[paired] != each {
			t.Fatalf("got %v, want %d of each", classes, each)
		}
	})
}
