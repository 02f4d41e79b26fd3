// Package boltscan reads every key and value that is left in a bbolt file.
//
// bbolt trusts its pages. One wrong byte in them can make it panic, recurse for
// ever or overwrite live data, and its cursors cannot step over a bad page. This
// package checks every offset instead, and goes on after a fault. It only reads,
// and it knows only top-level buckets.
package boltscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"os"
)

// The layout of version 2 of bbolt's format. Numbers are in the host's byte order.
const (
	magic, version = 0xED0CDAED, 2

	// A page begins with its id (8 bytes), kind (2), element count (2) and extra pages (4).
	headerSize, elementSize            = 16, 16
	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	// bucketElement flags a value that is a bucket: its root page, its sequence,
	// and then its only page if the root is zero.
	bucketElement, bucketSize = 0x01, 16
	// metaSize is the part of a meta page that its checksum covers.
	metaSize = 56
	// longFreelist in place of a count says that the first entry holds the count.
	longFreelist = 0xFFFF
	// maxDepth is far above that of any real tree.
	maxDepth = 32
)

var order = binary.NativeEndian

// Pair is one key and its value. Both point into the scanned data.
type Pair struct {
	// Bucket is empty for a pair on a page that no bucket leads to.
	Bucket     string
	Key, Value []byte
	// Stale is set for a pair that may since have been replaced or deleted.
	Stale bool
}

// Scan returns the pairs of all buckets. If the file's structure is damaged it
// also returns the first fault, and adds the pairs of the pages that no bucket
// leads to. bbolt must not write to such a file. Damage inside a value goes unnoticed.
func Scan(data []byte) ([]Pair, error) {
	if len(data) == 0 {
		return nil, nil
	}
	s := scanner{data: data, pageSize: uint64(os.Getpagesize()), used: map[uint64]bool{0: true, 1: true}}
	m, found := s.latestMeta()
	faults := len(s.faults)
	if found {
		s.walk(m.root, &tree{}, 0)
	}
	whole := found && len(s.faults) == faults
	var free map[uint64]bool
	if found {
		free = s.freelist(m)
	}
	if len(s.faults) == 0 {
		return s.pairs, nil
	}
	for id := uint64(2); id < uint64(len(data))/s.pageSize; id++ {
		if p, err := s.page(id); err == nil && p.kind() == leafPage {
			s.leaf(p, &tree{loose: true, stale: whole || free[id] || found && id >= m.pages}, 0)
		}
	}
	return s.pairs, s.faults[0]
}

type scanner struct {
	data     []byte
	pageSize uint64
	// used holds the pages that have been read, so that a cycle ends.
	used   map[uint64]bool
	pairs  []Pair
	faults []error
}

func (s *scanner) fault(format string, args ...any) {
	s.faults = append(s.faults, fmt.Errorf(format, args...))
}

// meta is the root of one transaction. The first two pages hold the last two.
type meta struct{ pageSize, root, freelist, pages, transaction uint64 }

func (s *scanner) latestMeta() (latest meta, found bool) {
	for id := range uint64(2) {
		m, valid := parseMeta(slice(s.data, id*s.pageSize+headerSize, metaSize+8))
		if !valid {
			s.fault("meta page %d is damaged", id)
		} else if s.pageSize = m.pageSize; !found || m.transaction > latest.transaction {
			latest, found = m, true
		}
	}
	return latest, found
}

func parseMeta(b []byte) (m meta, valid bool) {
	if b == nil {
		return meta{}, false
	}
	sum := fnv.New64a()
	sum.Write(b[:metaSize])
	m = meta{uint64(order.Uint32(b[8:])), order.Uint64(b[16:]), order.Uint64(b[32:]), order.Uint64(b[40:]), order.Uint64(b[48:])}
	return m, order.Uint32(b) == magic && order.Uint32(b[4:]) == version && order.Uint64(b[metaSize:]) == sum.Sum64() && m.pageSize > headerSize
}

// freelist returns the free pages, and checks that every page is either free or in use.
func (s *scanner) freelist(m meta) map[uint64]bool {
	p, err := s.page(m.freelist)
	if err != nil || p.kind() != freelistPage || len(p) < headerSize+8 {
		s.fault("the list of free pages is damaged")
		return nil
	}
	s.use(m.freelist, p)
	ids, count := p[headerSize:], p.count()
	if count == longFreelist {
		ids, count = ids[8:], order.Uint64(ids)
	}
	free := map[uint64]bool{}
	for i := range min(count, uint64(len(ids))/8) {
		if id := order.Uint64(ids[8*i:]); !s.used[id] && id < m.pages {
			free[id] = true
		}
	}
	if uint64(len(free)) != count || uint64(len(free)+len(s.used)) != m.pages || m.pages > uint64(len(s.data))/s.pageSize {
		s.fault("its free and used pages do not add up")
	}
	return free
}

// page holds at least a header.
type page []byte

func (p page) kind() uint16  { return order.Uint16(p[8:]) }
func (p page) count() uint64 { return uint64(order.Uint16(p[10:])) }

// page returns an unread page, with the extra pages that continue it.
func (s *scanner) page(id uint64) (page, error) {
	if id >= uint64(len(s.data))/s.pageSize {
		return nil, errors.New("is past the end of the file")
	}
	rest := s.data[id*s.pageSize:]
	if s.used[id] || order.Uint64(rest) != id {
		return nil, errors.New("is damaged")
	}
	return rest[:min((1+uint64(order.Uint32(rest[12:])))*s.pageSize, uint64(len(rest)))], nil
}

// use marks a page as read. A damaged count of extra pages must not hide the pages that follow it.
func (s *scanner) use(id uint64, p page) {
	s.used[id] = true
	for at := s.pageSize; at+headerSize <= uint64(len(p)); at += s.pageSize {
		if id++; order.Uint64(p[at:]) == id || s.used[id] {
			s.fault("page %d is part of another", id)
			return
		}
		s.used[id] = true
	}
}

// tree is the state of a walk through one bucket, or through the list of buckets if it has no name.
type tree struct {
	name         string
	loose, stale bool
	// last is the latest key in a leaf, and least the lowest that the next may be.
	last, least []byte
}

func (s *scanner) walk(id uint64, t *tree, depth int) {
	p, err := s.page(id)
	switch {
	case err != nil:
		s.fault("page %d %v", id, err)
	case p.kind() == leafPage:
		s.use(id, p)
		s.leaf(p, t, depth)
	case p.kind() == branchPage && p.count() > 0 && depth < maxDepth:
		s.use(id, p)
		s.branch(p, t, depth)
	default:
		s.fault("page %d is damaged", id)
	}
}

// elements yields a page's elements, each with its offset in the page.
func (s *scanner) elements(p page) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for i := range p.count() {
			at := headerSize + i*elementSize
			element := slice(p, at, elementSize)
			if element == nil {
				s.fault("a page has too many keys")
			}
			if element == nil || !yield(at, element) {
				return
			}
		}
	}
}

func (s *scanner) branch(p page, t *tree, depth int) {
	for at, element := range s.elements(p) {
		if t.least = slice(p, at+uint64(order.Uint32(element)), uint64(order.Uint32(element[4:]))); bytes.Compare(t.least, t.last) <= 0 {
			s.fault("its keys are out of order")
		}
		s.walk(order.Uint64(element[8:]), t, depth+1)
	}
}

func (s *scanner) leaf(p page, t *tree, depth int) {
	// Keys and values follow the elements, one after another.
	next := headerSize + p.count()*elementSize
	for at, element := range s.elements(p) {
		field := func(n int) uint64 { return uint64(order.Uint32(element[4*n:])) }
		flags, start, keySize, valueSize := field(0), at+field(1), field(2), field(3)
		key, value := slice(p, start, keySize), slice(p, start+keySize, valueSize)
		if start != next || len(key) == 0 || value == nil {
			s.fault("a page's keys are misplaced")
		}
		if next = start + keySize + valueSize; len(key) == 0 || value == nil {
			continue
		}
		if bytes.Compare(key, t.last) <= 0 || bytes.Compare(key, t.least) < 0 {
			s.fault("its keys are out of order")
		}
		t.last = key
		switch listsBuckets := t.name == ""; {
		case listsBuckets && (!t.loose || flags == bucketElement):
			s.bucket(flags, value, &tree{name: string(key), loose: t.loose, stale: t.stale}, depth)
		case flags != 0:
			s.fault("a value is marked as a bucket")
			fallthrough
		default:
			s.pairs = append(s.pairs, Pair{t.name, key, value, t.stale})
		}
	}
}

func (s *scanner) bucket(flags uint64, value []byte, t *tree, depth int) {
	if flags != bucketElement || len(value) < bucketSize {
		s.fault("bucket %.40q is damaged", t.name)
	}
	switch {
	case len(value) >= bucketSize+headerSize:
		inline := page(value[bucketSize:])
		if order.Uint64(value) != 0 || order.Uint64(inline) != 0 || inline.kind() != leafPage {
			s.fault("bucket %.40q is damaged", t.name)
		}
		s.leaf(inline, t, depth)
	case len(value) >= bucketSize && !t.loose: // the pages of a loose bucket are found one by one
		s.walk(order.Uint64(value), t, depth+1)
	}
}

// slice returns nil for a range that b does not hold.
func slice(b []byte, start, size uint64) []byte {
	if start+size > uint64(len(b)) {
		return nil
	}
	return b[start : start+size : start+size]
}
