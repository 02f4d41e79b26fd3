package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/agent/statefile"
	"trimtab/model"
)

var (
	noon     = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	v1Host   = model.Host{Cgroups: "v1", MinShares: 2, DefaultShares: 1024, MaxShares: 262144}
	declared = model.Declared{CPU: model.LimitOf[model.Cores](0.25), Memory: model.LimitOf(128 * model.MiB), Swap: model.LimitOf[model.Bytes](0)}
	web      = model.Container{ID: "abc123", Name: "shop_web_1", Service: "shop_web", ShortName: "web", PID: 4242, Started: noon, Declared: declared}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The files in testdata/v1 are what users have on disk. They never change.
func TestVersion1StateOpensWhole(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	l, err := openState(dir, 10, nil)
	must(t, err)
	peaks := l.peaks(noon, web.Service, declared.Memory)
	if peaks.Watched != time.Hour || len(peaks.Days) != 1 || peaks.Days[0].Unreclaimable != 150*model.MiB || peaks.Days[0].WorkingSet != 160*model.MiB {
		t.Errorf("peaks: %+v", peaks)
	}
	if l.lastLabels(web.Service)["trimtab.class"] != "gold" || !slices.Equal(l.pins(web.ID), []model.Knob{model.KnobCPU}) ||
		l.Policy.Epoch != 7 || l.Policy.Services[web.Service].Baseline != model.Some[model.Cores](0.4) || len(l.Policy.Pauses) != 1 {
		t.Errorf("learned: %+v", l.stateData)
	}

	pauses, err := loadPauses("testdata/v1")
	if want := (model.Pauses{{Service: "web", Restore: true, Since: noon, Until: model.Some(noon.Add(time.Hour))}}); err != nil || !slices.Equal(pauses, want) {
		t.Errorf("pauses: %+v, %v", pauses, err)
	}
}

func TestALaterReleasesFilesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	must(t, statefile.Write(filepath.Join(dir, "agent.json"), statefile.Encode(stateData{}, stateVersion+1)))
	must(t, statefile.Write(pausePath(dir), statefile.Encode(pauseFile{}, pauseVersion+1)))
	_, stateErr := openState(dir, 10, nil)
	for _, err := range []error{stateErr, Pause(dir, model.Pause{})} {
		if err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnUnreadablePauseFilePausesEverything(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(pausePath(dir), []byte("{"), 0o600))
	pauses, err := loadPauses(dir)
	if _, paused := pauses.Covering(noon, "any"); !paused || err == nil {
		t.Errorf("pauses %v, error %v", pauses, err)
	}
	_, err = Resume(dir, "")
	must(t, err)
	if pauses, err := loadPauses(dir); len(pauses) > 0 || err != nil {
		t.Errorf("after resume: %v, %v", pauses, err)
	}
}

func TestResumeLiftsOnlyWhatItNames(t *testing.T) {
	dir := t.TempDir()
	must(t, Pause(dir, model.Pause{Service: "web"}))
	must(t, Pause(dir, model.Pause{Service: "db"}))
	lifted, err := Resume(dir, "web")
	left, _ := loadPauses(dir)
	if err != nil || !slices.Equal(lifted, model.Pauses{{Service: "web"}}) || !slices.Equal(left, model.Pauses{{Service: "db"}}) {
		t.Errorf("lifted %v, left %v, %v", lifted, left, err)
	}
}

func TestSavedStateIsBounded(t *testing.T) {
	l, err := openState(t.TempDir(), 2, nil)
	must(t, err)
	for i, name := range []string{"oldest", "middle", "newest"} {
		l.service(noon.Add(time.Duration(i)*time.Hour), name)
	}
	if gone := l.forget(noon); !slices.Equal(gone, []string{"oldest"}) {
		t.Errorf("past the limit, forgot %v", gone)
	}
	if gone := l.forget(noon.Add(forgetAfter + 90*time.Minute)); !slices.Equal(gone, []string{"middle"}) {
		t.Errorf("with time, forgot %v", gone)
	}
}

func TestOnlyANewDeclaredLimitForgetsPeaks(t *testing.T) {
	l, err := openState(t.TempDir(), 2, nil)
	must(t, err)
	first := l.peaks(noon, "web", declared.Memory)
	if l.peaks(noon, "web", declared.Memory) != first || l.peaks(noon, "web", model.LimitOf(model.GiB)) == first {
		t.Error("peaks must follow the declared limit")
	}
}
