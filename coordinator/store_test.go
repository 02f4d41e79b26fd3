package coordinator

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/route"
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

func readStore(t testing.TB, dir string) []byte {
	data, err := os.ReadFile(filepath.Join(dir, store.FileName))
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
	dir := writeStore(t, "3", "anything", "at all")
	before := readStore(t, dir)
	if _, err := tryOpen(t, dir, 0); !errors.Is(err, store.ErrNewer) {
		t.Errorf("got %v, want a refusal", err)
	}
	if !bytes.Equal(before, readStore(t, dir)) {
		t.Error("the file changed")
	}
}

func TestSecondCoordinatorIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := tryOpen(t, open(t, t.TempDir()).dir, 0); !errors.Is(err, store.ErrInUse) {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestADamagedFileOfFormat1KeepsWhatCanBeRead(t *testing.T) {
	sound, heads := readStore(t, writeStore(t, "1", stateV1, recordV1)), 2*os.Getpagesize()
	for name, test := range map[string]struct {
		data            []byte
		pauses, records int
		says            string
	}{
		"not a store":    {[]byte("hello"), 0, 0, store.FileName + ".damaged"},
		"zeroed":         {make([]byte, len(sound)), 0, 0, store.FileName + ".damaged"},
		"truncated":      {sound[:heads], 0, 0, "Set again any pause"},
		"pages overlaid": {append(sound[:heads:heads], bytes.Repeat([]byte{0xa5}, len(sound)-heads)...), 0, 0, store.FileName + ".damaged"},
		"no meta pages":  {append(make([]byte, heads), sound[heads:]...), 1, 1, store.FileName + ".damaged"},
		"bad version":    {readStore(t, writeStore(t, "one", stateV1, recordV1)), 1, 1, "rebuilt"},
		"bad state":      {readStore(t, writeStore(t, "1", "{", recordV1)), 0, 1, "Set again any pause"},
		"bad record":     {readStore(t, writeStore(t, "1", stateV1, "{")), 1, 0, "1 of the changes in the history"},
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, dirWith(t, test.data))
			f.exchange(withActions(grew("shop_web", "after")))
			f.shows(api.PathStatus, test.says)
			f = f.restart()
			got, pauses := f.actions(api.HistoryQuery{Limit: 9}), f.exchange(shop()).Pauses
			if len(got) != test.records+1 || got[test.records].Reason != "after" || len(pauses) != test.pauses || len(f.store.Problems()) > 0 {
				t.Errorf("the history is %+v, the pauses %v and the problems %v", got, pauses, f.store.Problems())
			}
		})
	}
}

func TestNothingWaitsForAWriteThatHangs(t *testing.T) {
	f := open(t, t.TempDir())
	f.store.Flush()
	// bbolt allows one writer, so the store's next write lasts until this transaction ends.
	hang, err := f.db().Begin(true)
	must(t, err)
	release := sync.OnceValue(hang.Rollback)
	defer func() { _ = release() }()

	for i := range 100 {
		report := withActions(grew("shop_web", strconv.Itoa(i)))
		report.OOMKills = []model.OOMKills{{Service: "shop_web", Limit: model.Some(model.Bytes(i+1) * model.MiB)}}
		f.exchange(report)
	}
	_, err = f.Routes(t.Context(), route.Report{ID: "g", Healings: []route.Healing{{Node: "one", Service: "shop_web", Healing: model.Healing{Rule: model.RuleStretch}}}})
	must(t, err)
	f.order(api.PathPause, "{}", 200, "the disk is slow")
	if len(f.exchange(shop()).Pauses) != 1 || len(f.actions(api.HistoryQuery{Limit: 200})) != 101 {
		t.Error("the pause or the history is not served from memory")
	}
	for _, path := range []string{api.PathStatus, api.PathExplain + "?service=web", api.PathRecommend, "/metrics"} {
		f.shows(path, "shop_web")
	}

	must(t, release())
	f = f.restart()
	if len(f.exchange(shop()).Pauses) != 1 || len(f.store.Records()) != 101 || f.usage.Held("shop_web") != 100*model.MiB {
		t.Error("closing did not write what was waiting")
	}
}

func TestLongNamesAndReasonsAreCut(t *testing.T) {
	f, long := open(t, t.TempDir()), strings.Repeat("x", 100_000)
	report := withActions(grew(long, long))
	report.Node, report.Containers = long, []model.ContainerReport{container("shop", long)}
	report.Containers[0].ID = "c0ffee"
	f.exchange(report)
	for _, path := range []string{api.PathStatus, api.PathHistory, api.PathRecommend, "/metrics"} {
		if code, body := f.serve(request{path: path}); code != 200 || len(body) > len(long)/4 {
			t.Errorf("%s gives %d with %d bytes", path, code, len(body))
		}
	}
}

func TestFullDiskLosesNothingOnceItClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.db().MaxSize = 1
		f.exchange(withActions(slices.Repeat([]model.Action{grew("shop_web", "while full")}, 3000)...))
		paused, err := f.commands.Pause(api.PauseRequest{})
		if err != nil || len(paused.Warnings) != 1 || len(f.exchange(shop()).Pauses) != 1 || len(f.views.Status().Problems) != 1 {
			t.Fatalf("the pause should hold, with a warning: %+v, %v", paused, err)
		}
		if got := len(f.actions(api.HistoryQuery{Limit: store.MaxHistory})); got != 3000 {
			t.Errorf("%d actions are held in memory, want all", got)
		}

		f.db().MaxSize = 0
		time.Sleep(store.RetryEvery)
		f.exchange(shop())
		synctest.Wait()
		if problems := f.views.Status().Problems; len(problems) > 0 {
			t.Errorf("problems remain: %v", problems)
		}
		f = f.restart()
		if len(f.exchange(shop()).Pauses) != 1 || len(f.actions(api.HistoryQuery{Limit: store.MaxHistory})) != 3000 {
			t.Error("the pause or the history was lost")
		}
	})
}

func TestRunsWithNoUsableStateDir(t *testing.T) {
	f := open(t, filepath.Join(t.TempDir(), "missing"))
	f.exchange(withActions(grew("shop_web", "kept in memory")))
	f.store.Flush()
	if problems := f.views.Status().Problems; len(problems) != 4 || len(f.actions(api.HistoryQuery{Limit: 9})) != 1 {
		t.Errorf("problems are %v, want the store and the three tokens, and the action kept", problems)
	}
}

func TestQuietReportWritesNothing(t *testing.T) {
	f := open(t, t.TempDir())
	f.store.Flush()
	before, report := readStore(t, f.dir), shop()
	report.Spans = served("web", 20, time.Second)
	report.Epoch = f.exchange(report).Epoch
	f.exchange(report)
	f.store.Flush()
	if !bytes.Equal(before, readStore(t, f.dir)) {
		t.Error("the file changed")
	}
}

func TestHistoryIsBounded(t *testing.T) {
	f := open(t, t.TempDir())
	const batch, total = 1000, 3 * store.MaxHistory
	for first := 0; first < total; first += batch {
		report := shop()
		for i := range batch {
			report.Actions = append(report.Actions, grew("shop_web", strconv.Itoa(first+i)))
		}
		if f.exchange(report); first%(7*batch) == 0 {
			f.store.Flush()
		}
	}
	f = f.restart()
	got := f.actions(api.HistoryQuery{Limit: total})
	if len(got) != store.MaxHistory || got[0].Reason != strconv.Itoa(total-store.MaxHistory) {
		t.Errorf("%d actions are kept, from number %s", len(got), got[0].Reason)
	}
	if size := model.Bytes(len(readStore(t, f.dir))); size > 16*model.MiB {
		t.Errorf("the file takes %v", size)
	}
}
