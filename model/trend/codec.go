package trend

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"math/bits"
	"slices"
)

// A segment's data is an index, and then a block for each service. Numbers are varints unless they are given a size.
//
//	index    its length in 4 bytes; for each block the service's name, the block's length and its tally; a CRC-32
//	block    its summaries; a CRC-32
//	summary  the seconds since the one before; a mask of the words that differ from that one's; the XOR of each such word
//
// Limits and counts seldom change, so they cost a bit each. A query reads the index and only the blocks that it wants,
// and damage to a block costs that block alone.

// ErrDamaged is the error for a segment that is cut short, or fails a checksum.
var ErrDamaged = errors.New("it is damaged")

const lengthBytes = 4

// words is a summary less its time.
type words [3*values + 3]uint32

func (s *summary) words() (w words) {
	for i, stat := range s.stats {
		w[3*i], w[3*i+1], w[3*i+2] = stat.count, math.Float32bits(stat.mean), math.Float32bits(stat.peak)
	}
	w[3*values], w[3*values+1], w[3*values+2] = s.tally.met, s.tally.missed, s.tally.unmeasured
	return w
}

func (w *words) summary(start int64) summary {
	s := summary{start: start, tally: tally{w[3*values], w[3*values+1], w[3*values+2]}}
	for i := range s.stats {
		s.stats[i] = stat{w[3*i], math.Float32frombits(w[3*i+1]), math.Float32frombits(w[3*i+2])}
	}
	return s
}

// block is an entry of the index.
type block struct {
	name   string
	length int64
	tally  tally
}

func encode(all map[string]series) []byte {
	index, blocks := make([]byte, lengthBytes), []byte(nil)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		start, t := len(blocks), all[name].tally()
		blocks = appendChecksum(appendSeries(blocks, all[name]), start)
		index = append(binary.AppendUvarint(index, uint64(len(name))), name...)
		for _, n := range []uint32{uint32(len(blocks) - start), t.met, t.missed, t.unmeasured} {
			index = binary.AppendUvarint(index, uint64(n))
		}
	}
	index = appendChecksum(index, lengthBytes)
	binary.BigEndian.PutUint32(index, uint32(len(index)-lengthBytes))
	return slices.Concat(index, blocks)
}

func appendChecksum(data []byte, from int) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[from:]))
}

func appendSeries(data []byte, s series) []byte {
	var before words
	var start int64
	for i := range s {
		now, mask := s[i].words(), uint64(0)
		for w := range now {
			if now[w] != before[w] {
				mask |= 1 << w
			}
		}
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(s[i].start-start)), mask)
		for ; mask != 0; mask &= mask - 1 {
			w := bits.TrailingZeros64(mask)
			data = binary.AppendUvarint(data, uint64(now[w]^before[w]))
		}
		before, start = now, s[i].start
	}
	return data
}

// decode offers each entry of the index to want, and hands the wanted series to take. It goes on past a damaged block.
func decode(data io.ReaderAt, size int64, want func(block) bool, take func(name string, s series)) (failure error) {
	var prefix [lengthBytes]byte
	if err := readAt(data, prefix[:], 0); err != nil {
		return err
	}
	length := int64(binary.BigEndian.Uint32(prefix[:]))
	index, err := readChecked(data, size, lengthBytes, length)
	if err != nil {
		return err
	}
	for offset := lengthBytes + length; len(index.rest) > 0; {
		b := block{name: index.text(), length: int64(index.word()), tally: tally{index.word(), index.word(), index.word()}}
		if index.failed {
			return ErrDamaged
		}
		if want(b) {
			if s, err := readSeries(data, size, offset, b.length); err != nil {
				failure = err
			} else {
				take(b.name, s)
			}
		}
		offset += b.length
	}
	return failure
}

func readSeries(data io.ReaderAt, size, offset, length int64) (s series, _ error) {
	d, err := readChecked(data, size, offset, length)
	if err != nil {
		return nil, err
	}
	var now words
	for start := int64(0); len(d.rest) > 0; {
		start += int64(d.number())
		for mask := d.number() & (1<<len(now) - 1); mask != 0; mask &= mask - 1 {
			now[bits.TrailingZeros64(mask)] ^= d.word()
		}
		s = append(s, now.summary(start))
	}
	if d.failed || len(s) == 0 {
		return nil, ErrDamaged
	}
	return s, nil
}

// readChecked reads bytes that end in their checksum.
func readChecked(data io.ReaderAt, size, offset, length int64) (decoder, error) {
	if length < crc32.Size || offset+length > size {
		return decoder{}, ErrDamaged
	}
	buffer := make([]byte, length)
	if err := readAt(data, buffer, offset); err != nil {
		return decoder{}, err
	}
	payload, sum := buffer[:length-crc32.Size], buffer[length-crc32.Size:]
	if crc32.ChecksumIEEE(payload) != binary.BigEndian.Uint32(sum) {
		return decoder{}, ErrDamaged
	}
	return decoder{rest: payload}, nil
}

func readAt(data io.ReaderAt, buffer []byte, offset int64) error {
	_, err := data.ReadAt(buffer, offset)
	if errors.Is(err, io.EOF) {
		return ErrDamaged
	}
	return err
}

// decoder reads varints. After a failure it has nothing left, and returns zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() uint64 {
	n, length := binary.Uvarint(d.rest)
	if length <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[length:]
	return n
}

func (d *decoder) word() uint32 { return uint32(d.number()) }

func (d *decoder) text() (text string) {
	length := d.number()
	if length > uint64(len(d.rest)) {
		*d = decoder{failed: true}
		return ""
	}
	text, d.rest = string(d.rest[:length]), d.rest[length:]
	return text
}
