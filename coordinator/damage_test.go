package coordinator

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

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
			f.store.flush()
		}
		_, err := f.pause(api.PauseRequest{Service: "shop_db"})
		must(t, err)
		must(t, f.store.close())
		data = readStore(t, f.dir)
	})
	return data
}

func dirWith(t *testing.T, data []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, storeName), data, 0o600))
	return dir
}

func (c contents) size() int { return len(c.history) + len(c.entries) }

// checkAgainst fails unless c has the state of sound, holds nothing but what sound does, and counts all that it lacks. It returns that count.
func (c contents) checkAgainst(t *testing.T, sound contents, damage string) (lost int) {
	t.Helper()
	for id, value := range c.entries {
		if !bytes.Equal(value, sound.entries[id]) {
			t.Fatalf("%s: an entry of %s has changed", damage, id.bucket)
		}
	}
	rest := sound.history
	for _, r := range c.history {
		at := slices.IndexFunc(rest, func(s record) bool { return s.Reason == r.Reason && reflect.DeepEqual(s, r) })
		if at < 0 {
			t.Fatalf("%s: the history has %+v", damage, r)
		}
		rest = rest[at+1:]
	}
	if !maps.Equal(c.manifest.Pins, sound.manifest.Pins) || !slices.Equal(c.manifest.Pauses, sound.manifest.Pauses) {
		t.Fatalf("%s: the state became %+v", damage, c.manifest.state)
	}
	counted := 0
	for bucket, l := range c.lost {
		if bucket != string(metaBucket) {
			counted += l.count
		}
	}
	if lost = sound.size() - c.size(); counted != lost || lost > 0 && c.sound {
		t.Fatalf("%s: %d records are lost, and these are counted: %v", damage, lost, c.lost)
	}
	return lost
}

func TestAnyDamageIsCountedAndCostsLittle(t *testing.T) {
	data := fullStore(t)
	sound, err := loadContents(data)
	if err != nil || !sound.sound || sound.size() < 200 {
		t.Fatalf("the sound file has %d records: %v, %v", sound.size(), sound.broken, err)
	}
	size, random := os.Getpagesize(), rand.New(rand.NewPCG(1, 0))
	for id := range len(data) / size {
		page := data[id*size:][:size]
		used := len(bytes.TrimRight(page, "\x00"))
		for round := range min(used, 6) {
			changed, damage, most := bytes.Clone(data), fmt.Sprint("zeroed page ", id), 20
			if round == 0 {
				clear(changed[id*size:][:size])
			} else {
				at := random.IntN([]int{used, min(used, 80)}[round%2])
				changed[id*size+at] ^= byte(1 + random.IntN(255))
				// Past the elements of a page, a byte belongs to one record.
				if damage = fmt.Sprint("byte ", at, " of page ", id); at > 400 {
					most = 1
				}
			}
			c, err := loadContents(changed)
			must(t, err)
			if lost := c.checkAgainst(t, sound, damage); lost > most {
				t.Errorf("%s cost %d records", damage, lost)
			}
		}
	}
}

func TestAChangedByteThatStillParsesCostsOneRecord(t *testing.T) {
	data := fullStore(t)
	sound, err := loadContents(data)
	must(t, err)
	for bucket, text := range map[string]string{"history": "reason-7.", "use": `"service":"cache","last"`, "scaler": `"trusted":{`, "profiles": "patient"} {
		t.Run(bucket, func(t *testing.T) {
			value := []byte(text)
			for id, entry := range sound.entries {
				if id.bucket == bucket && bytes.Contains(entry, []byte(text)) {
					value = entry
				}
			}
			dir := dirWith(t, bytes.ReplaceAll(data, value, bytes.Replace(value, []byte(text), []byte(strings.Replace(text, "e", "E", 1)), 1)))
			f := open(t, dir)
			f.shows("/metrics", fmt.Sprintf(`trimtab_coordinator_store_lost_records_total{bucket=%q,reason="damaged"} 1`, bucket))
			f.shows(api.PathStatus, "1 of the ", "checksum", `"service":"starved"`)
			history, err := f.history(api.HistoryQuery{Limit: 1000})
			if must(t, err); len(history.Actions)+int(history.Skipped) != len(sound.history) || (history.Skipped == 1) != (bucket == "history") {
				t.Errorf("the history has %d records, and skipped %d", len(history.Actions), history.Skipped)
			}
			must(t, f.store.close())
			if after, err := loadContents(readStore(t, dir)); err != nil || !after.sound || after.size() != sound.size()-1 {
				t.Errorf("the file now has %d of %d records, sound: %v, %v", after.size(), sound.size(), after.sound, err)
			}
			if _, err := os.Stat(filepath.Join(dir, storeName+".damaged")); err == nil {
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
		p, problems := f.exchange(shop()), f.store.problems()
		if len(p.Pauses) != 2 || !p.For("db").Pin.CPU.Known() || len(f.store.records()) != 127 || len(problems) != 1 || !strings.Contains(problems[0].Message, "rebuilt") {
			t.Errorf("%s: the policy is %+v, with %d records and the problems %v", name, p, len(f.store.records()), problems)
		}
	}
}

func TestAFileThatIsDamagedWhileOpenIsWrittenAgain(t *testing.T) {
	f := open(t, dirWith(t, fullStore(t)))
	f.store.flush()
	must(t, os.Truncate(filepath.Join(f.dir, storeName), int64(2*os.Getpagesize())))
	f.exchange(withActions(grew("shop_web", "after")))
	f.store.flush()
	f.shows(api.PathStatus, storeName+".damaged", "of the scaler's windows")
	f = f.restart()
	if got := len(f.store.records()); got != 128 || len(f.exchange(shop()).Pauses) != 2 || len(f.profile().Requests) != 3 || len(f.store.problems()) > 0 {
		t.Errorf("%d records are left, with the problems %v", got, f.store.problems())
	}
}

func TestAValueThatCannotBeStoredIsCounted(t *testing.T) {
	f, bad := open(t, t.TempDir()), grew("shop_web", "bad")
	bad.To.CPU = model.LimitOf(model.Cores(math.NaN()))
	report := withActions(bad, grew("shop_web", "good"))
	f.exchange(report)
	f.ledger.uses["shop_db"].Hour.Sum = model.Cores(math.NaN())
	f.ledger.save(f.opened)
	f.shows(api.PathHistory, `"reason":"good"`, `"skipped":1`)
	f.shows(api.PathStatus, "1 of the changes in the history could not be stored", "1 of the services' records of use could not be stored")
	f.shows("/metrics", `{bucket="history",reason="unencodable"} 1`)
	if f = f.crash(); len(f.store.records()) != 1 || len(f.ledger.uses) != 1 {
		t.Errorf("the history is %+v, and the uses %v", f.store.records(), f.ledger.uses)
	}
}
