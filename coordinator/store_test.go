package coordinator

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"trimtab/internal/api"
	"trimtab/model"
)

// Format 1, spelled out: stores like this are on users' disks.
const (
	stateV1  = `{"epoch":9000000000,"pauses":[{"service":"shop_web","restore":true,"since":"2026-01-02T03:04:05Z","until":null}]}`
	recordV1 = `{"container":"c0ffee","knob":"cpu","from":{"cpu":0.25},"to":{"cpu":0.6},"rule":"grow","cause":"cpu","reason":"throttled",` +
		`"time":"2026-01-02T03:04:05Z","name":"shop_web_1","service":"shop_web","outcome":"applied","node":"one"}`
)

func writeStore(t *testing.T, version, state, record string) (dir string) {
	dir = t.TempDir()
	db, err := bbolt.Open(filepath.Join(dir, "coordinator.db"), 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("meta"))
		must(t, err)
		history, err := tx.CreateBucket([]byte("history"))
		must(t, err)
		return errors.Join(meta.Put([]byte("version"), []byte(version)), meta.Put([]byte("state"), []byte(state)),
			history.Put([]byte{0, 0, 0, 0, 0, 0, 0, 1}, []byte(record)), history.SetSequence(1))
	}))
	must(t, db.Close())
	return dir
}

func readStore(t *testing.T, dir string) []byte {
	data, err := os.ReadFile(filepath.Join(dir, storeName))
	must(t, err)
	return data
}

func TestReadsFormat1(t *testing.T) {
	f := open(t, writeStore(t, "1", stateV1, recordV1))
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	policy := f.exchange(withActions(grew("shop_db", "later")))
	if policy.Epoch != 9000000001 || !slices.Equal(policy.Pauses, model.Pauses{{Service: "shop_web", Restore: true, Since: at}}) {
		t.Errorf("the policy is %+v", policy)
	}
	want := grew("shop_web", "throttled")
	want.Time, want.Container = at, "c0ffee"
	if got := f.actions(api.HistoryQuery{Limit: 9}); len(got) != 2 || got[0].Action != want || got[0].Node != "one" {
		t.Errorf("the history is %+v", got)
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	dir := writeStore(t, "2", "anything", "at all")
	before := readStore(t, dir)
	if _, err := tryOpen(t, dir, 0); !errors.Is(err, errNewer) {
		t.Errorf("got %v, want a refusal", err)
	}
	if !bytes.Equal(before, readStore(t, dir)) {
		t.Error("the file changed")
	}
}

func TestSecondCoordinatorIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := tryOpen(t, open(t, t.TempDir()).dir, 0); !errors.Is(err, errInUse) {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestDamagedStoreIsSetAside(t *testing.T) {
	sound, heads := readStore(t, writeStore(t, "1", stateV1, recordV1)), 2*os.Getpagesize()
	for name, data := range map[string][]byte{
		"not a store":      []byte("hello"),
		"zeroed":           make([]byte, len(sound)),
		"truncated":        sound[:heads],
		"pages overlaid":   append(sound[:heads:heads], bytes.Repeat([]byte{0xa5}, len(sound)-heads)...),
		"bad version":      readStore(t, writeStore(t, "one", stateV1, recordV1)),
		"bad state":        readStore(t, writeStore(t, "1", "{", recordV1)),
		"bad history only": readStore(t, writeStore(t, "1", stateV1, "{")),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, storeName), data, 0o600))
			f := open(t, dir)
			f.actions(api.HistoryQuery{Limit: 9})
			f.exchange(withActions(grew("shop_web", "after")))

			aside := filepath.Join(dir, storeName+".damaged")
			if problems := f.view().status().Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, aside) ||
				!strings.Contains(problems[0].Message, "was damaged: ") {
				t.Errorf("problems are %v", problems)
			}
			_, err := os.Stat(aside)
			must(t, err)
			f = f.restart()
			if got := f.actions(api.HistoryQuery{Limit: 9}); len(got) != 1 || got[0].Reason != "after" {
				t.Errorf("the new history is %+v", got)
			}
			if name == "bad history only" && len(f.exchange(shop()).Pauses) != 1 {
				t.Error("a pause that had been read was lost with the history")
			}
		})
	}
}

func TestFullDiskLosesNothingOnceItClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.store.file.db.MaxSize = 1
		f.exchange(withActions(slices.Repeat([]model.Action{grew("shop_web", "while full")}, maxUnsaved+50)...))
		paused, err := f.pause(api.PauseRequest{})
		if err != nil || len(paused.Warnings) != 1 || len(f.exchange(shop()).Pauses) != 1 || len(f.view().problems) != 1 {
			t.Fatalf("the brake should hold, with a warning: %+v, %v", paused, err)
		}
		if got := len(f.actions(api.HistoryQuery{Limit: maxHistory})); got != maxUnsaved {
			t.Errorf("%d actions are held in memory, want %d", got, maxUnsaved)
		}

		f.store.file.db.MaxSize = 0
		time.Sleep(retryEvery)
		f.exchange(shop())
		if problems := f.view().problems; len(problems) > 0 {
			t.Errorf("problems remain: %v", problems)
		}
		f = f.restart()
		if len(f.exchange(shop()).Pauses) != 1 || len(f.actions(api.HistoryQuery{Limit: maxHistory})) != maxUnsaved {
			t.Error("the pause or the history was lost")
		}
	})
}

func TestRunsWithNoUsableStateDir(t *testing.T) {
	f := open(t, filepath.Join(t.TempDir(), "missing"))
	f.exchange(withActions(grew("shop_web", "kept in memory")))
	if problems := f.view().problems; len(problems) != 4 || len(f.actions(api.HistoryQuery{Limit: 9})) != 1 {
		t.Errorf("problems are %v, want the store and the three tokens, and the action kept", problems)
	}
}

func TestQuietReportWritesNothing(t *testing.T) {
	f := open(t, t.TempDir())
	before, report := readStore(t, f.dir), shop()
	report.Spans = served("web", 20, time.Second)
	report.Epoch = f.exchange(report).Epoch
	f.exchange(report)
	if !bytes.Equal(before, readStore(t, f.dir)) {
		t.Error("the file changed")
	}
}

func TestHistoryIsBounded(t *testing.T) {
	f := open(t, t.TempDir())
	const batch, total = 1000, 3 * maxHistory
	for first := 0; first < total; first += batch {
		report := shop()
		for i := range batch {
			report.Actions = append(report.Actions, grew("shop_web", strconv.Itoa(first+i)))
		}
		f.exchange(report)
	}
	got := f.actions(api.HistoryQuery{Limit: total})
	if len(got) != maxHistory || got[0].Reason != strconv.Itoa(total-maxHistory) {
		t.Errorf("%d actions are kept, from number %s", len(got), got[0].Reason)
	}
	if size := model.Bytes(len(readStore(t, f.dir))); size > 16*model.MiB {
		t.Errorf("the file takes %v", size)
	}
}
