package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"trimtab/test/testenv"
)

// A bug is one edit to the product's source, and the rule by which the checker must catch it.
type bug struct{ file, sound, broken, rule string }

// bugs are what TestFullCheckerCatchesABrokenBuild builds Trimtab with.
var bugs = []bug{
	{"agent/container.go", "return t.Labels.Enable && (t.group != nil", "return (t.group != nil", "write to an unmanaged container"},
	{"model/cpu/controller.go", "ceiling := c.Ceiling.Or(r.Max)", "r.Min, r.Start, r.Max = 0.45, 0.45, 0.9; ceiling := r.Max", "out of range"},
	{"agent/policy.go", "t.Policy = p.For(t.Info.Service)", "t.Policy = p.For(t.Info.Service); t.Policy.Pin = model.Pin{}", "pin lost"},
	{"agent/agent.go", "err = a.restoreAll(ctx, time.Now())", "_ = a.restoreAll", "not restored"},
	{"model/memory/room.go", "if p.declared <= p.size {", "if false {", "out of range: leaker"},
	{"agent/kills.go", "a.state.Kills.Add(k, own)", "", "OOM kill not reported"},
	{"coordinator/gateway/body.go", "n, err = b.readClient(p)", "n, _ = b.readClient(p); err = io.EOF", "body changed"},
	{"coordinator/state/catalog.go", "s.durable.Relabel(service)", "", "label of manage lost"},
	{"coordinator/member.go", "m.savedTokens = tokens", "m.savedTokens = tokens; m.config.Log.Info(tokens.Admin)", "secret shown"},
}

// planted returns the file's source with the bug in it.
func (b bug) planted(t *testing.T) string {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(testenv.Root(t), b.file))
	if err != nil || !strings.Contains(string(source), b.sound) {
		t.Fatalf("%s no longer has %q (%v)", b.file, b.sound, err)
	}
	return strings.Replace(string(source), b.sound, b.broken, 1)
}

// The test that uses the bugs is too long for CI, so this one notices when the code has moved on without them.
func TestEachBugStillFitsTheSource(t *testing.T) {
	for _, b := range bugs {
		t.Run(b.rule, func(t *testing.T) { b.planted(t) })
	}
}
