//go:build full

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func TestFullCheckerCatchesABrokenBuild(t *testing.T) {
	bugs := []struct{ file, sound, broken, rule string }{
		{"agent/container.go", "return t.Labels.Enable && (t.group != nil", "return (t.group != nil", "write to an unmanaged container"},
		{"model/memory/cpu.go", "r.Min = min(r.Min, r.Max)", "r.Min, r.Max = 0.45, 0.9", "out of range"},
		{"agent/policy.go", "t.Policy = p.For(t.Info.Service)", "t.Policy = p.For(t.Info.Service); t.Policy.Pin = model.Pin{}", "pin lost"},
		{"agent/agent.go", "err = a.restoreAll(ctx, time.Now())", "_ = a.restoreAll", "not restored"},
		{"model/memory/room.go", "if p.declared <= p.size {", "if false {", "out of range: leaker"},
		{"agent/kills.go", "a.state.Kills.Add(k, own)", "", "OOM kill not reported"},
		{"coordinator/gateway/body.go", "n, err = b.readClient(p)", "n, _ = b.readClient(p); err = io.EOF", "body changed"},
	}
	dir, root := t.TempDir(), testenv.Root(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for _, bug := range bugs {
		path, changed := filepath.Join(root, bug.file), filepath.Join(dir, filepath.Base(bug.file))
		source, err := os.ReadFile(path)
		if err != nil || !strings.Contains(string(source), bug.sound) {
			t.Fatalf("%s no longer has %q (%v)", bug.file, bug.sound, err)
		}
		must(os.WriteFile(changed, []byte(strings.Replace(string(source), bug.sound, bug.broken, 1)), 0o644))
		overlay.Replace[path] = changed
	}
	text, err := json.Marshal(overlay)
	must(err)
	must(os.WriteFile(filepath.Join(dir, "overlay.json"), text, 0o644))
	if out, err := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir, "trimtab/cmd/trimtab").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	found := shortCampaign(t, filepath.Join(dir, "trimtab"), time.Minute).violations
	rules := []string{"leftover qdisc"}
	for _, bug := range bugs {
		rules = append(rules, bug.rule)
	}
	for _, rule := range rules {
		if !slices.ContainsFunc(found, func(v string) bool { return strings.HasPrefix(v, rule) }) {
			t.Errorf("the checker found no %q in %q", rule, found)
		}
	}
}
