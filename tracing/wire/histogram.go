package wire

import (
	"math/bits"
	"time"

	"trimtab/model"
)

// bins counts microseconds. Bins 0 to 31 hold one value each, and after them 16 bins share each power of two.
type bins = [bpfSizeBINS]uint32

// binOf is bin_of in bpf/record.h.
func binOf(microseconds uint32) int {
	shift := max(bits.Len32(microseconds)-5, 0)
	return shift*16 + int(microseconds>>shift)
}

// binDuration returns the middle of a bin.
func binDuration(bin int) time.Duration {
	shift := max(bin/16-1, 0)
	width := time.Microsecond << shift
	return time.Duration(bin-shift*16)*width + width/2
}

// histogramSince returns what the bins have gained. A counter may have wrapped.
func histogramSince(before, now *bins) (h model.Histogram) {
	for bin, count := range now {
		if gain := count - before[bin]; gain > 0 {
			h = append(h, model.Bin{Duration: binDuration(bin), Count: int(gain)})
		}
	}
	return h
}
