package agent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/test/testenv"
)

var (
	noon     = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	v1Host   = model.Host{Cgroups: "v1", MinShares: 2, DefaultShares: 1024, MaxShares: 262144}
	declared = model.Declared{CPU: model.LimitOf[model.Cores](0.25), Memory: model.LimitOf(128 * model.MiB), Swap: model.LimitOf[model.Bytes](0)}
	web      = model.Container{ID: "abc123", Name: "shop_web_1", Service: "shop_web", ShortName: "web", PID: 4242, Started: noon, Declared: declared}
	webEntry = entry{
		ID: web.ID, Name: web.Name, Service: web.Service, ShortName: web.ShortName, PID: web.PID, Started: noon.UnixNano(),
		Original: declaredLimits(v1Host, declared), Declared: declared, Shaped: true,
	}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The files in testdata/v1 are what users have on disk. They never change.
func TestVersion1StateOpensWhole(t *testing.T) {
	j, err := openJournal("testdata/v1", nil)
	must(t, err)
	if r := j.adopt(v1Host, web); r == nil || r.entry != webEntry || r.rebuilt != nil {
		t.Errorf("journal: %+v", r)
	}

	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	l, err := openLearned(dir, 10, nil)
	must(t, err)
	peaks := l.peaks(noon, web.Service, declared.Memory)
	if peaks.Watched != time.Hour || len(peaks.Days) != 1 || peaks.Days[0].Unreclaimable != 150*model.MiB || peaks.Days[0].WorkingSet != 160*model.MiB {
		t.Errorf("peaks: %+v", peaks)
	}
	if l.lastLabels(web.Service)["trimtab.class"] != "gold" || !slices.Equal(l.pins(web.ID), []model.Knob{model.KnobCPU}) ||
		l.Policy.Epoch != 7 || l.Policy.Services[web.Service].Baseline != model.Some[model.Cores](0.4) || len(l.Policy.Pauses) != 1 {
		t.Errorf("learned: %+v", l.knowledge)
	}

	pauses, err := loadBrake("testdata/v1")
	if want := (model.Pauses{{Service: "web", Restore: true, Since: noon, Until: model.Some(noon.Add(time.Hour))}}); err != nil || !slices.Equal(pauses, want) {
		t.Errorf("pauses: %+v, %v", pauses, err)
	}
}

func TestDamageNeverPassesForALimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "entry.json")
	rapid.Check(t, func(rt *rapid.T) {
		file := encodeStateFile(webEntry, journalVersion)
		at := rapid.IntRange(0, len(file)-1).Draw(rt, "at")
		if rapid.Bool().Draw(rt, "cut short") {
			file = file[:at]
		} else {
			file[at] = rapid.Byte().Draw(rt, "becomes")
		}
		must(t, os.WriteFile(path, file, 0o600))
		got, err := readStateFile[entry](path, journalVersion)
		if err == nil && got != webEntry || err != nil && !strings.Contains(err.Error(), path) {
			rt.Fatalf("%s reads as %+v, %v", file, got, err)
		}
	})
}

func TestACorruptEntryCostsNoOther(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	must(t, os.WriteFile(filepath.Join(dir, "journal", "def456.json"), []byte("\x00\x00"), 0o600))
	j, err := openJournal(dir, nil)
	must(t, err)
	other := web
	other.ID = "def456"
	if r := j.adopt(v1Host, other); r == nil || r.Original != webEntry.Original || r.durable || !strings.Contains(r.rebuilt.Message, "def456.json is corrupt") {
		t.Errorf("rebuilt as %+v", r)
	}
	if r := j.adopt(v1Host, web); r == nil || r.entry != webEntry {
		t.Errorf("the whole entry became %+v", r)
	}
}

func TestALaterReleasesFilesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	must(t, writeDurably(filepath.Join(dir, "journal", web.ID+".json"), encodeStateFile(webEntry, journalVersion+1)))
	must(t, writeDurably(filepath.Join(dir, "agent.json"), encodeStateFile(knowledge{}, learnedVersion+1)))
	must(t, writeDurably(brakePath(dir), encodeStateFile(brakeFile{}, brakeVersion+1)))
	_, journalErr := openJournal(dir, nil)
	_, learnedErr := openLearned(dir, 10, nil)
	for _, err := range []error{journalErr, learnedErr, Pause(dir, model.Pause{})} {
		if err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnEntryBelongsToOneRun(t *testing.T) {
	j, err := openJournal("testdata/v1", nil)
	must(t, err)
	restarted := web
	restarted.Started = noon.Add(time.Minute) // with the same pid, as after a reboot
	if r := j.adopt(v1Host, restarted); r != nil {
		t.Errorf("adopted %+v", r)
	}
}

func TestAnEntryIsDurableOnlyOnceItIsOnDisk(t *testing.T) {
	dir, disk := t.TempDir(), newDiskWriter()
	defer disk.close()
	j, err := openJournal(dir, disk)
	must(t, err)
	must(t, os.WriteFile(j.dir, nil, 0o600)) // in the way of the directory

	var r *record
	keepUntil := func(now time.Time, what string, done func() bool) {
		testenv.Eventually(t, what, func() error {
			if r = j.keep(now, r, webEntry); !done() {
				return errors.New("not yet")
			}
			return nil
		})
	}
	keepUntil(noon, "the write fails", func() bool { return r.err != nil })
	if r.durable || r.covers() {
		t.Fatal("durable after a failed write")
	}
	must(t, os.Remove(j.dir))
	keepUntil(noon.Add(retryAfter), "the retry lands", func() bool { return r.durable })
	if got, err := readStateFile[entry](j.path(web.ID), journalVersion); got != webEntry || r.err != nil {
		t.Errorf("on disk: %+v, %v", got, err)
	}

	changed := webEntry
	changed.Original.Burst = 0.1
	if j.keep(noon, r, changed); r.durable || !r.covers() {
		t.Error("a changed entry is not durable at once, but the one before it still covers writes")
	}
	j.drop(web.ID)
	disk.close()
	if left, _ := os.ReadDir(j.dir); len(left) > 0 {
		t.Errorf("a dropped entry left %v", left)
	}
}

func TestAnUnreadableBrakeHolds(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(brakePath(dir), []byte("{"), 0o600))
	pauses, err := loadBrake(dir)
	if _, paused := pauses.Covering(noon, "any"); !paused || err == nil {
		t.Errorf("pauses %v, error %v", pauses, err)
	}
	_, err = Resume(dir, "")
	must(t, err)
	if pauses, err := loadBrake(dir); len(pauses) > 0 || err != nil {
		t.Errorf("after resume: %v, %v", pauses, err)
	}
}

func TestResumeLiftsOnlyWhatItNames(t *testing.T) {
	dir := t.TempDir()
	must(t, Pause(dir, model.Pause{Service: "web"}))
	must(t, Pause(dir, model.Pause{Service: "db"}))
	lifted, err := Resume(dir, "web")
	left, _ := loadBrake(dir)
	if err != nil || !slices.Equal(lifted, model.Pauses{{Service: "web"}}) || !slices.Equal(left, model.Pauses{{Service: "db"}}) {
		t.Errorf("lifted %v, left %v, %v", lifted, left, err)
	}
}

func TestLearnedIsBounded(t *testing.T) {
	l, err := openLearned(t.TempDir(), 2, nil)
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
	l, err := openLearned(t.TempDir(), 2, nil)
	must(t, err)
	first := l.peaks(noon, "web", declared.Memory)
	if l.peaks(noon, "web", declared.Memory) != first || l.peaks(noon, "web", model.LimitOf(model.GiB)) == first {
		t.Error("peaks must follow the declared limit")
	}
}

func TestShapingWaitsForItsOwnJournalEntry(t *testing.T) {
	unshaped := webEntry
	unshaped.Shaped = false
	if r := (record{entry: webEntry, onDisk: model.Some(unshaped)}); r.covers() {
		t.Error("a kill would leave qdiscs that no restore looks for")
	}
}

func TestLeftoversAreNotOriginals(t *testing.T) {
	rounded, left := webEntry.Original, webEntry.Original
	rounded.CPU, rounded.Memory = model.LimitOf[model.Cores](0.26), model.LimitOf(128*model.MiB-4096)
	left.CPU, left.Memory, left.Weight = model.LimitOf[model.Cores](0.05), model.Limit[model.Bytes]{}, model.Weight{Idle: true}
	host, gaveWay := model.Host{DefaultShares: rounded.Weight.Shares}, rounded
	gaveWay.Weight.Shares /= 16
	if got := leftovers(host, gaveWay, model.Declared{CPU: declared.CPU, Memory: declared.Memory}, model.Silver); !slices.Equal(got, []model.Knob{model.KnobWeight}) {
		t.Errorf("the leftovers of a service that gave way: %v", got)
	}
	if got := leftovers(host, rounded, declared, model.Batch); got != nil {
		t.Errorf("rounding passes for leftovers in %v", got)
	}
	if got := leftovers(host, left, declared, model.Batch); !slices.Equal(got, []model.Knob{model.KnobMemory, model.KnobCPU, model.KnobWeight}) {
		t.Errorf("leftovers: %v", got)
	}
}
