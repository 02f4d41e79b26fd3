package trend

import (
	"fmt"
	"slices"
)

// diskBlock is the unit in which a file system hands out space.
const diskBlock = 4096

// Segment holds up to 15 steps of one tier, for every service. It never changes. Lists of segments are in order of Sequence.
type Segment struct {
	// Sequence orders segments by when they were made, whatever the clock said.
	Sequence uint64
	Tier     Tier
	Span     Span
	// Size is the length of Data, which its owner sets to nil once it is on disk.
	Size int64
	Data []byte
}

// fileName ends in the version of the format, so that a release leaves the files of a later one alone.
const fileName = "%08d-tier%d-%d-%d.v1"

// FileName names the file of a segment.
func (s Segment) FileName() string {
	return fmt.Sprintf(fileName, s.Sequence, s.Tier, s.Span.From, s.Span.To)
}

// ParseFile returns the segment in a file of this name and size, if the name is a segment's.
func ParseFile(name string, size int64) (s Segment, ok bool) {
	s.Size = size
	_, err := fmt.Sscanf(name, fileName, &s.Sequence, &s.Tier, &s.Span.From, &s.Span.To)
	return s, err == nil && s.FileName() == name && s.Tier.Stored() && s.Tier <= Coarsest && s.Span.From < s.Span.To
}

// DiskBytes is the space that a segment's file takes, or will take.
func (s Segment) DiskBytes() int64 {
	if !s.Tier.Stored() {
		return 0
	}
	return (s.Size + diskBlock - 1) / diskBlock * diskBlock
}

// Retain returns the segments that each tier needs for its reach. It adds up the time that they cover and
// asks no clock, so a clock that is wrong by a year for a moment deletes nothing.
func Retain(segments []Segment) []Segment {
	var covered [Coarsest + 1]int64
	kept := make([]Segment, 0, len(segments))
	for _, s := range slices.Backward(segments) {
		if covered[s.Tier] < tiers[s.Tier].reach {
			covered[s.Tier] += min(s.Span.To-s.Span.From, s.Tier.window())
			kept = append(kept, s)
		}
	}
	slices.Reverse(kept)
	return kept
}

// Fit drops old segments until the sizes of the rest add up to at most limit. Detail goes before reach: the
// coarsest tier is shortened only once it is four times as large as each of the others.
func Fit(segments []Segment, limit int64, size func(Segment) int64) (kept []Segment, dropped int) {
	var sizes [Coarsest + 1]int64
	var total int64
	for _, s := range segments {
		sizes[s.Tier] += size(s)
		total += size(s)
	}
	kept = slices.Clone(segments)
	for ; total > max(limit, 0); dropped++ {
		victim := Tier(slices.Index(sizes[:], slices.Max(sizes[:Coarsest])))
		if sizes[Coarsest] > 4*sizes[victim] {
			victim = Coarsest
		}
		i := slices.IndexFunc(kept, func(s Segment) bool { return s.Tier == victim && size(s) > 0 })
		sizes[victim] -= size(kept[i])
		total -= size(kept[i])
		kept = slices.Delete(kept, i, i+1)
	}
	return kept, dropped
}
