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
	dir, root := t.TempDir(), testenv.Root(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for _, bug := range bugs {
		path, changed := filepath.Join(root, bug.file), filepath.Join(dir, strings.ReplaceAll(bug.file, "/", "-"))
		must(os.WriteFile(changed, []byte(bug.planted(t)), 0o644))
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
