package coordinator

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/model"
)

// fullStore returns a file with something in every bucket, a history of several pages, and a pause that the last write set.
func fullStore(t *testing.T) (data []byte) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, formatOne(t))
		for batch := range 4 {
			report := shop()
			for i := range 30 {
				report.Actions = append(report.Actions, grew("shop_web", fmt.Sprint("reason-", 30*batch+i, ".")))
			}
			f.exchange(report)
			f.store.Flush()
		}
		_, err := f.commands.Pause(api.PauseRequest{Service: "shop_db"})
		must(t, err)
		must(t, f.store.Close())
		data = readStore(t, f.dir)
	})
	return data
}

func dirWith(t testing.TB, data []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, store.FileName), data, 0o600))
	return dir
}

// contents is what a store hands out of a file.
type contents struct {
	records int
	entries map[store.Bucket][][]byte
	sound   bool
}

func contentsOf(t testing.TB, data []byte) contents {
	t.Helper()
	s, _, err := store.Open(store.Config{Dir: dirWith(t, data), Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer s.Close()
	c := contents{records: len(s.Records()), entries: map[store.Bucket][][]byte{}, sound: len(s.Problems()) == 0}
	for _, bucket := range []store.Bucket{store.Profiles, store.Usage, store.Scaler} {
		s.Restore(bucket, func(_ store.Key, value []byte) error {
			c.entries[bucket] = append(c.entries[bucket], value)
			return nil
		})
	}
	return c
}

func (c contents) size() int {
	return c.records + len(c.entries[store.Profiles]) + len(c.entries[store.Usage]) + len(c.entries[store.Scaler])
}

func TestAChangedByteThatStillParsesCostsOneRecord(t *testing.T) {
	data := fullStore(t)
	sound := contentsOf(t, data)
	for bucket, text := range map[string]string{"history": "reason-7.", "use": `"service":"cache","last"`, "scaler": `"trusted":{`, "profiles": "patient"} {
		t.Run(bucket, func(t *testing.T) {
			value := []byte(text)
			for _, entry := range sound.entries[store.Bucket(bucket)] {
				if bytes.Contains(entry, []byte(text)) {
					value = entry
				}
			}
			dir := dirWith(t, bytes.ReplaceAll(data, value, bytes.Replace(value, []byte(text), []byte(strings.Replace(text, "e", "E", 1)), 1)))
			f := open(t, dir)
			f.shows("/metrics", fmt.Sprintf(`trimtab_coordinator_store_lost_records_total{bucket=%q,reason="damaged"} 1`, bucket))
			f.shows(api.PathStatus, "1 of the ", "checksum", `"service":"starved"`)
			history, err := f.views.History(api.HistoryQuery{Limit: 1000})
			if must(t, err); len(history.Actions)+int(history.Skipped) != sound.records || (history.Skipped == 1) != (bucket == "history") {
				t.Errorf("the history has %d records, and skipped %d", len(history.Actions), history.Skipped)
			}
			must(t, f.store.Close())
			if after := contentsOf(t, readStore(t, dir)); !after.sound || after.size() != sound.size()-1 {
				t.Errorf("the file now has %d of %d records, sound: %v", after.size(), sound.size(), after.sound)
			}
			if _, err := os.Stat(filepath.Join(dir, store.FileName+".damaged")); err == nil {
				t.Error("the file was set aside")
			}
		})
	}
}

func TestADamagedStateOrVersionLosesNothing(t *testing.T) {
	data := fullStore(t)
	for name, change := range map[string][2]string{
		"copy of the state": {"}}\x20\x20\x20", "}}\x20\x20\t"}, "later version": {"version2", "version3"}, "earlier version": {"version2", "version1"},
		"no version": {"version2", "versionx"}, "bucket's name": {"history", "histoRy"},
	} {
		f := open(t, dirWith(t, bytes.ReplaceAll(data, []byte(change[0]), []byte(change[1]))))
		p, problems := f.exchange(shop()), f.store.Problems()
		if len(p.Pauses) != 2 || !p.For("db").Pin.CPU.Known() || len(f.store.Records()) != 127 || len(problems) != 1 || !strings.Contains(problems[0].Message, "rebuilt") {
			t.Errorf("%s: the policy is %+v, with %d records and the problems %v", name, p, len(f.store.Records()), problems)
		}
	}
}

func TestAFileThatIsDamagedWhileOpenIsWrittenAgain(t *testing.T) {
	f := open(t, dirWith(t, fullStore(t)))
	f.store.Flush()
	must(t, os.Truncate(filepath.Join(f.dir, store.FileName), int64(2*os.Getpagesize())))
	f.exchange(withActions(grew("shop_web", "after")))
	f.store.Flush()
	f.shows(api.PathStatus, store.FileName+".damaged", "of the scaler's windows")
	f = f.restart()
	if got := len(f.store.Records()); got != 128 || len(f.exchange(shop()).Pauses) != 2 || len(f.profile().Requests) != 3 || len(f.store.Problems()) > 0 {
		t.Errorf("%d records are left, with the problems %v", got, f.store.Problems())
	}
}

func TestAValueThatCannotBeStoredIsCounted(t *testing.T) {
	f, bad := open(t, t.TempDir()), grew("shop_web", "bad")
	bad.To.CPU = model.LimitOf(model.Cores(math.NaN()))
	report := withActions(bad, grew("shop_web", "good"))
	f.exchange(report)
	f.shows(api.PathHistory, `"reason":"good"`, `"skipped":1`)
	f.shows(api.PathStatus, "1 of the changes in the history could not be stored")
	f.shows("/metrics", `{bucket="history",reason="unencodable"} 1`)
	if f = f.crash(); len(f.store.Records()) != 1 {
		t.Errorf("the history is %+v", f.store.Records())
	}
}
