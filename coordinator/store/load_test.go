package store

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/test/testenv"
)

// fullStore returns a file with something in every bucket, a history of several pages, and a pause that the last write set.
func fullStore(t *testing.T) []byte {
	s, durable := open(t, testenv.StateDir(t, "../../testdata/state-v1"))
	at := time.Date(2026, 12, 29, 16, 47, 0, 0, time.UTC)
	for batch := range 4 {
		var records []state.Record
		for i := range 30 {
			records = append(records, state.Record{Node: "one", Action: model.Action{
				Time: at, Name: "shop_web_1", Service: "shop_web", Outcome: model.OutcomeApplied, Decision: model.Decision{
					Knob: model.KnobCPU, Rule: model.RuleGrow, Cause: model.CauseCPU, Reason: fmt.Sprint("reason-", 30*batch+i, "."),
					From: model.Limits{CPU: model.LimitOf[model.Cores](0.25)}, To: model.Limits{CPU: model.LimitOf[model.Cores](0.6)},
				},
			}})
		}
		s.Save(durable, records)
		s.Flush()
	}
	durable.Pauses, durable.Revision = durable.Pauses.With(model.Pause{Service: "shop_db", Since: at}), 1
	s.Save(durable, nil)
	must(t, s.Close())
	data, err := os.ReadFile(s.path)
	must(t, err)
	return data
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
		at := slices.IndexFunc(rest, func(s state.Record) bool { return s.Reason == r.Reason && reflect.DeepEqual(s, r) })
		if at < 0 {
			t.Fatalf("%s: the history has %+v", damage, r)
		}
		rest = rest[at+1:]
	}
	if !maps.Equal(c.manifest.Pins, sound.manifest.Pins) || !slices.Equal(c.manifest.Pauses, sound.manifest.Pauses) {
		t.Fatalf("%s: the state became %+v", damage, c.manifest.Durable)
	}
	counted := 0
	for bucket, l := range c.lost {
		if bucket != metaBucket {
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
