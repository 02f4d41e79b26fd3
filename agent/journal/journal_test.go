package journal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/agent/statefile"
	"trimtab/model"
	"trimtab/test/testenv"
)

var (
	noon     = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	v1Host   = model.Host{Cgroups: "v1", MinShares: 2, DefaultShares: 1024, MaxShares: 262144}
	declared = model.Declared{CPU: model.LimitOf[model.Cores](0.25), Memory: model.LimitOf(128 * model.MiB), Swap: model.LimitOf[model.Bytes](0)}
	web      = model.Container{ID: "abc123", Name: "shop_web_1", Service: "shop_web", ShortName: "web", PID: 4242, Started: noon, Declared: declared}
	webEntry = Entry{
		ID: web.ID, Name: web.Name, Service: web.Service, ShortName: web.ShortName, PID: web.PID, Started: noon.UnixNano(),
		Original: DeclaredLimits(v1Host, declared), Declared: declared, Shaped: true,
	}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The files in ../testdata/v1 are what users have on disk. They never change.
func TestAVersion1JournalOpensWhole(t *testing.T) {
	j, err := Open("../testdata/v1", t.TempDir(), nil)
	must(t, err)
	if r := j.Adopt(v1Host, web); r == nil || r.Entry != webEntry || r.Rebuilt != nil {
		t.Errorf("journal: %+v", r)
	}
}

func TestALaterReleasesJournalIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	must(t, statefile.Write(filepath.Join(dir, "journal", web.ID+".json"), statefile.Encode(webEntry, entryVersion+1)))
	if _, err := Open(dir, t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("got %v", err)
	}
}

func TestDamageNeverPassesForALimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "entry.json")
	rapid.Check(t, func(rt *rapid.T) {
		file := statefile.Encode(webEntry, entryVersion)
		at := rapid.IntRange(0, len(file)-1).Draw(rt, "at")
		if rapid.Bool().Draw(rt, "cut short") {
			file = file[:at]
		} else {
			file[at] = rapid.Byte().Draw(rt, "becomes")
		}
		must(t, os.WriteFile(path, file, 0o600))
		got, err := statefile.Read[Entry](path, entryVersion)
		if err == nil && got != webEntry || err != nil && !strings.Contains(err.Error(), path) {
			rt.Fatalf("%s reads as %+v, %v", file, got, err)
		}
	})
}

func TestACorruptEntryCostsNoOther(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("../testdata/v1")))
	must(t, os.WriteFile(filepath.Join(dir, "journal", "def456.json"), []byte("\x00\x00"), 0o600))
	j, err := Open(dir, t.TempDir(), nil)
	must(t, err)
	other := web
	other.ID = "def456"
	if r := j.Adopt(v1Host, other); r == nil || r.Original != webEntry.Original || r.durable || !strings.Contains(r.Rebuilt.Message, "def456.json is corrupt") {
		t.Errorf("rebuilt as %+v", r)
	}
	if r := j.Adopt(v1Host, web); r == nil || r.Entry != webEntry {
		t.Errorf("the whole entry became %+v", r)
	}
}

func TestAnEntryBelongsToOneRun(t *testing.T) {
	j, err := Open("../testdata/v1", t.TempDir(), nil)
	must(t, err)
	restarted := web
	restarted.Started = noon.Add(time.Minute) // with the same pid, as after a reboot
	if r := j.Adopt(v1Host, restarted); r != nil {
		t.Errorf("adopted %+v", r)
	}
}

func TestAnEntryIsDurableOnlyOnceItIsOnDisk(t *testing.T) {
	dir, disk := t.TempDir(), statefile.NewWriter()
	defer disk.Wait()
	j, err := Open(dir, t.TempDir(), disk)
	must(t, err)
	must(t, os.WriteFile(j.dir, nil, 0o600)) // in the way of the directory

	var r *Record
	keepUntil := func(now time.Time, what string, done func() bool) {
		testenv.Eventually(t, what, func() error {
			if r = j.Keep(now, r, webEntry); !done() {
				return errors.New("not yet")
			}
			return nil
		})
	}
	keepUntil(noon, "the write fails", func() bool { return r.Err != nil })
	if r.durable || r.Covers() {
		t.Fatal("durable after a failed write")
	}
	must(t, os.Remove(j.dir))
	keepUntil(noon.Add(retryAfter), "the retry lands", func() bool { return r.durable })
	if got, err := statefile.Read[Entry](j.path(web.ID), entryVersion); got != webEntry || r.Err != nil {
		t.Errorf("on disk: %+v, %v", got, err)
	}

	changed := webEntry
	changed.Original.Burst = 0.1
	if j.Keep(noon, r, changed); r.durable || !r.Covers() {
		t.Error("a changed entry is not durable at once, but the one before it still covers writes")
	}
	j.Drop(web.ID)
	disk.Wait()
	if left, _ := os.ReadDir(j.dir); len(left) > 0 {
		t.Errorf("a dropped entry left %v", left)
	}
}

func TestShapingWaitsForItsOwnJournalEntry(t *testing.T) {
	unshaped := webEntry
	unshaped.Shaped = false
	if r := (Record{Entry: webEntry, onDisk: model.Some(unshaped)}); r.Covers() {
		t.Error("a kill would leave qdiscs that no restore looks for")
	}
}

func TestLeftoversAreNotOriginals(t *testing.T) {
	rounded, left := webEntry.Original, webEntry.Original
	rounded.CPU, rounded.Memory = model.LimitOf[model.Cores](0.26), model.LimitOf(128*model.MiB-4096)
	left.CPU, left.Memory, left.Weight = model.LimitOf[model.Cores](0.05), model.Limit[model.Bytes]{}, model.Weight{Idle: true}
	host, gaveWay := model.Host{DefaultShares: rounded.Weight.Shares}, rounded
	gaveWay.Weight.Shares /= 16
	if got := Leftovers(host, gaveWay, model.Declared{CPU: declared.CPU, Memory: declared.Memory}, model.Silver); !slices.Equal(got, []model.Knob{model.KnobWeight}) {
		t.Errorf("the leftovers of a service that gave way: %v", got)
	}
	if got := Leftovers(host, rounded, declared, model.Batch); got != nil {
		t.Errorf("rounding passes for leftovers in %v", got)
	}
	if got := Leftovers(host, left, declared, model.Batch); !slices.Equal(got, []model.Knob{model.KnobMemory, model.KnobCPU, model.KnobWeight}) {
		t.Errorf("leftovers: %v", got)
	}
}
