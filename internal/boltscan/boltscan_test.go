package boltscan

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// churn has bbolt put and delete at random, and shows check the file after each transaction.
func churn(t *testing.T, seed uint64, transactions int, check func(data []byte, want map[string]string)) {
	path, random, want := filepath.Join(t.TempDir(), "db"), rand.New(rand.NewPCG(seed, 0)), map[string]string{}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	must(t, err)
	defer db.Close()
	for range transactions {
		deleting := random.IntN(4)
		must(t, db.Update(func(tx *bbolt.Tx) error {
			for range random.IntN(200) {
				b := random.IntN(3)
				name, key := fmt.Sprint("bucket", b), fmt.Sprintf("%032d", random.IntN([]int{2, 30, 400}[b]))
				bucket, err := tx.CreateBucketIfNotExists([]byte(name))
				must(t, err)
				if random.IntN(4) < deleting {
					delete(want, name+key)
					must(t, bucket.Delete([]byte(key)))
					continue
				}
				value := fmt.Sprintf("%0*d", random.IntN([]int{50, 6000, 300}[b]), random.Uint64())
				want[name+key] = value
				must(t, bucket.Put([]byte(key), []byte(value)))
			}
			return nil
		}))
		data, err := os.ReadFile(path)
		must(t, err)
		check(data, want)
	}
}

func TestASoundFileIsReadWholeWithNoFault(t *testing.T) {
	for seed := range uint64(5) {
		churn(t, seed, 40, func(data []byte, want map[string]string) {
			pairs, err := Scan(data)
			got := map[string]string{}
			for _, p := range pairs {
				got[p.Bucket+string(p.Key)] = string(p.Value)
			}
			if err != nil || len(pairs) != len(want) || !maps.Equal(got, want) {
				t.Fatalf("seed %d: got %d pairs of %d, and %v", seed, len(pairs), len(want), err)
			}
		})
	}
}

func TestDamageCostsAtMostThePageThatItIsIn(t *testing.T) {
	var sound []byte
	var want map[string]string
	churn(t, 1, 12, func(data []byte, latest map[string]string) { sound, want = data, latest })
	size, random := os.Getpagesize(), rand.New(rand.NewPCG(2, 0))
	for id := range len(sound) / size {
		for round := range 12 {
			data := bytes.Clone(sound)
			page := data[id*size:][:size]
			if round == 0 {
				clear(page)
			} else {
				page[random.IntN(64)] ^= byte(1 + random.IntN(255)) // the header and the first elements
			}
			pairs, _ := Scan(data)
			got := map[string]bool{}
			for _, p := range pairs {
				got[string(p.Value)] = true
			}
			lost := 0
			for _, value := range want {
				if !got[value] {
					lost++
				}
			}
			// No page holds more pairs than this, and the file holds several times as many.
			if most := size / (elementSize + 32 + 18); lost > most || len(want) < 3*most {
				t.Fatalf("damage %d to page %d cost %d of %d pairs", round, id, lost, len(want))
			}
		}
	}
}
