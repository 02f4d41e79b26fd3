package main

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"trimtab/model"
	"trimtab/test/testbed"
)

func TestEachTraceOfAMoveIsALeftover(t *testing.T) {
	for text, want := range map[string]string{
		`{"UpdateConfig":{"Parallelism":3}}`: "",
		`{"UpdateConfig":{"Parallelism":3},"TaskTemplate":{"Placement":{"Constraints":["node.id!=x"]}}}`: "node.id!=x",
		`{"UpdateConfig":{"Parallelism":3},"Labels":{"trimtab-move":"{}"}}`:                              "the label",
		`{"UpdateConfig":{"Parallelism":3},"Mode":{"Replicated":{"Replicas":4}}}`:                        "the replicas",
		`{"UpdateConfig":{"Parallelism":3},"TaskTemplate":{"Placement":{"MaxReplicas":1}}}`:              "the replicas",
		`{"UpdateConfig":{"Parallelism":1,"Delay":1000}}`:                                                "the update policy",
	} {
		var s spec
		if err := json.Unmarshal([]byte(text), &s); err != nil {
			t.Fatal(err)
		}
		if got := s.leftovers(); !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestCrashesAndRacesAreFoundInALog(t *testing.T) {
	for log, want := range map[string]bool{
		"msg=started\npanic: boom\n":                             true,
		"==================\nWARNING: DATA RACE\nRead at 0x00c0": true,
		"level=INFO msg=WARNING: DATA RACE\n":                    true,
		`level=WARN msg="http: panic serving 10.0.0.1:4: boom"`:  true,
		"level=INFO msg=started\n":                               false,
	} {
		if crash.MatchString(log) != want {
			t.Errorf("%q: want %v", log, want)
		}
	}
}

func TestMemoryIsJudgedByWhatTheOperatorDeclared(t *testing.T) {
	const mib = model.MiB
	for _, test := range []struct {
		service          string
		kernel, recorded model.Bytes
		changed, out     bool
	}{
		{leaker, 32 * mib, 32 * mib, false, false},
		{leaker, 48 * mib, 48 * mib, true, false},
		{leaker, 32 * mib, 48 * mib, true, false}, // only the kernel's limit was put back
		{leaker, 65 * mib, 32 * mib, true, true},  // it takes from its neighbour's share
		{hopeless, 48 * mib, 64 * mib, true, true},
		{curable, 31 * mib, 31 * mib, true, true},
	} {
		var got inspected
		got.Name, got.Config.Labels = "/"+test.service+"7", map[string]string{declaredLabel: "33554432"}
		got.HostConfig.NanoCpus, got.HostConfig.Memory = 2e8, int64(test.recorded)
		s := subjectOf("id", got)
		k := testbed.Kernel{Limits: model.Limits{CPU: model.LimitOf[model.Cores](0.2), Memory: model.LimitOf(test.kernel), Weight: model.Weight{Shares: 1024}}}
		if changes, out := s.changes(k, ""), s.outOfRange(k, allowed[s.service]); (changes != "") != test.changed || (out != "") != test.out {
			t.Errorf("%+v: changed %q, out of range %q", test, changes, out)
		}
	}
}

func TestARestartLoopMustEnd(t *testing.T) {
	n := &testbed.Node{Hostname: "n1"}
	c := &campaign{Lab: &testbed.Lab{Nodes: []*testbed.Node{n}}, checker: newChecker(nil, slog.New(slog.DiscardHandler))}
	for s, cured := range map[*subject]bool{{service: curable}: false, {service: curable, created: true}: true, {service: hopeless}: true} {
		c.checker.subjects[n] = map[string]*subject{"id": s}
		if err := c.loopsCured(t.Context()); (err == nil) != cured {
			t.Errorf("%+v, which does not run: %v", s, err)
		}
	}
}

func TestAnUndoneMemoryUpdateIsNotTheOperators(t *testing.T) {
	n := &testbed.Node{}
	c := &campaign{soloMemory: map[*testbed.Node][]model.Bytes{n: {60, 64}}} // the second update timed out
	for recorded, want := range map[model.Bytes]model.Bytes{60: 60, 64: 64, 48: 60} {
		if got := c.declared(n, subject{service: solo, memory: 48, recorded: recorded}).memory; got != want {
			t.Errorf("with %d in Docker's record, %d is declared; want %d", recorded, got, want)
		}
	}
}
