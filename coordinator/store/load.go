package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"trimtab/coordinator/state"
	"trimtab/internal/boltscan"
)

// contents is all that could be read from a store's file.
type contents struct {
	manifest manifest
	history  []state.Record
	entries  entries
	// lost counts, by bucket, the records that the file should hold and does not.
	lost map[Bucket]loss
	// broken is the first fault in the file's structure.
	broken error
	// repaired is set if there was other damage, such as to one copy of the state, that cost no record.
	repaired bool
	// sound is set if the file is of the present format and has no damage, so that it can be added to.
	sound bool
}

// loader sorts the pairs of a file into its contents.
type loader struct {
	contents
	// checked is set if values have checksums, and misplaced if one was found outside its bucket.
	checked, misplaced bool
	records            map[uint64]state.Record
	// hasManifest is set once a manifest has been read, and hasCurrent once one has that is not stale.
	hasManifest, hasCurrent bool
	// failed counts, by bucket, the values that are there but cannot be read.
	failed map[Bucket]loss
}

// loadContents fails only for a file of a later format.
func loadContents(data []byte) (contents, error) {
	l := loader{contents: contents{entries: entries{}, lost: map[Bucket]loss{}}, records: map[uint64]state.Record{}, failed: map[Bucket]loss{}}
	var pairs []boltscan.Pair
	pairs, l.broken = boltscan.Scan(data)

	// A checksum is better evidence of the format than the version, which has none.
	version := 0
	for _, p := range pairs {
		if isVersion(p) && !p.Stale {
			version, _ = strconv.Atoi(string(p.Value))
		} else if !l.checked {
			_, _, l.checked = bucketOf(p)
		}
	}
	if version > formatVersion && !l.checked {
		return contents{}, fmt.Errorf("%w, in format %d, and this one reads up to %d", ErrNewer, version, formatVersion)
	}
	for _, p := range pairs {
		if !isVersion(p) {
			l.add(p)
		}
	}
	written, wantVersion := len(pairs) > 0 || l.broken != nil, 1
	if l.checked {
		wantVersion = formatVersion
	}
	l.count(written)
	l.repaired = written && len(l.lost) == 0 && (version != wantVersion || len(l.failed) > 0 || l.misplaced)
	l.sound = l.checked && l.broken == nil && len(l.lost) == 0 && !l.repaired
	return l.contents, nil
}

func isVersion(p boltscan.Pair) bool {
	return Bucket(p.Bucket) == metaBucket && bytes.Equal(p.Key, versionKey)
}

// bucketOf finds the bucket of a pair by its checksum, which also works on a page that no bucket leads to.
func bucketOf(p boltscan.Pair) (bucket Bucket, payload []byte, ok bool) {
	for _, name := range slices.Concat([]Bucket{Bucket(p.Bucket), copyBucket}, buckets) {
		if payload, ok := verify(name, p.Key, p.Value); ok {
			return name, payload, true
		}
	}
	return "", nil, false
}

func (l *loader) add(p boltscan.Pair) {
	bucket, payload, err := Bucket(p.Bucket), p.Value, error(nil)
	if l.checked {
		var ok bool
		if bucket, payload, ok = bucketOf(p); !ok {
			bucket, err = Bucket(p.Bucket), errChecksum
		}
		l.misplaced = l.misplaced || bucket != Bucket(p.Bucket)
	} else if !slices.Contains(buckets, bucket) && len(p.Key) == binary.Size(uint64(0)) {
		bucket = History
	}
	switch {
	case err != nil:
	case bucket == metaBucket || bucket == copyBucket:
		err = l.addManifest(payload, p.Stale)
	case bucket == History:
		err = l.addRecord(p.Key, payload)
	case slices.Contains(buckets, bucket) && len(p.Key) == len(Key{}):
		// A stale entry may have been deleted on purpose.
		if id := (entryID{bucket, Key(p.Key)}); !p.Stale && l.entries[id] == nil {
			l.entries[id] = payload
		}
	default:
		err = errDamaged
	}
	if err != nil && !p.Stale {
		l.failed[bucket] = loss{l.failed[bucket].count + 1, err}
	}
}

func (l *loader) addManifest(payload []byte, stale bool) error {
	var m manifest
	if err := json.Unmarshal(payload, &m); err != nil {
		return err
	}
	if !l.hasManifest || cmp.Or(cmp.Compare(m.Writes, l.manifest.Writes), cmp.Compare(m.Epoch, l.manifest.Epoch)) > 0 {
		l.manifest = m
	}
	l.hasManifest, l.hasCurrent = true, l.hasCurrent || !stale
	return nil
}

// addRecord takes a stale record too, since records never change.
func (l *loader) addRecord(key, payload []byte) error {
	if len(key) != binary.Size(uint64(0)) {
		return errDamaged
	}
	var r state.Record
	if err := json.Unmarshal(payload, &r); err != nil {
		return err
	}
	l.records[binary.BigEndian.Uint64(key)] = bounded(r)
	return nil
}

// count puts the history in order, and compares what was read with the manifest.
func (l *loader) count(written bool) {
	numbers := slices.Sorted(maps.Keys(l.records))
	missing := maps.Clone(l.manifest.Entries)
	if missing == nil {
		missing = map[Bucket]int{}
	}
	if len(numbers) > 0 && l.checked {
		l.manifest.LastRecord = max(l.manifest.LastRecord, numbers[len(numbers)-1])
		numbers = slices.DeleteFunc(numbers, func(n uint64) bool { return n < firstKept(l.manifest.LastRecord) })
	} else if len(numbers) > 0 && l.broken != nil {
		// Format 1 has no count, but its numbers show a gap.
		l.manifest.LastRecord = numbers[len(numbers)-1]
	}
	for _, n := range numbers[max(len(numbers)-MaxHistory, 0):] {
		l.history = append(l.history, l.records[n])
	}
	missing[History] = int(min(l.manifest.LastRecord, MaxHistory)) - len(l.history)
	for id := range l.entries {
		missing[id.bucket]--
	}
	if written && !l.hasCurrent {
		missing[metaBucket] = 1
	}

	for _, bucket := range buckets {
		count, failed := missing[bucket], l.failed[bucket]
		// The manifest's count is exact, whereas a value that failed may have been read from another page.
		if !l.checked || !l.hasManifest && bucket != metaBucket {
			count = max(count, failed.count)
		}
		if count > 0 {
			l.lost[bucket] = loss{count, cmp.Or(failed.cause, l.broken, errDamaged)}
		}
	}
}
