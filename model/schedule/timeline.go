package schedule

import (
	"slices"
	"time"
)

// whole is all of one resource of a machine. Shares are whole numbers, so that a release undoes a booking exactly.
const whole = 1 << 20

// shares are parts of a machine's CPU, memory and bandwidth.
type shares [3]int32

func (a shares) plus(b shares, sign int32) shares {
	return shares{a[0] + sign*b[0], a[1] + sign*b[1], a[2] + sign*b[2]}
}

// fullest is the share of the resource that is most in use.
func (a shares) fullest() int32 { return max(a[0], a[1], a[2]) }

// booking is a part of a machine, for a time.
type booking struct {
	from, to time.Duration
	shares   shares
}

// timeline is what is booked on one machine, as a step function. Nothing is
// booked before its first step or after its last, and no two steps in a row are equal.
type timeline []step

type step struct {
	at     time.Duration
	booked shares
}

// after returns the index of the first step that is later than at.
func (t timeline) after(at time.Duration) int {
	low, high := 0, len(t)
	for low < high {
		if middle := (low + high) / 2; t[middle].at <= at {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// fit moves a booking to the first time at which it has room, and returns how full
// the machine then is. It gives up once that time is past latest.
func (t timeline) fit(b booking, latest time.Duration) (_ booking, fullest int32, ok bool) {
	length := b.to - b.from
	fullest = b.shares.fullest()
	for i := max(t.after(b.from)-1, 0); i < len(t) && t[i].at < b.to && b.from <= latest; i++ {
		if with := t[i].booked.plus(b.shares, 1).fullest(); with <= whole {
			fullest = max(fullest, with)
		} else {
			b.from, b.to, fullest = t[i+1].at, t[i+1].at+length, b.shares.fullest()
		}
	}
	return b, fullest, b.from <= latest
}

// add books with a sign of 1, and releases with -1.
func (t *timeline) add(b booking, sign int32) {
	first := t.split(b.from)
	last := t.split(b.to)
	for i := first; i < last; i++ {
		(*t)[i].booked = (*t)[i].booked.plus(b.shares, sign)
	}
	if t.join(last); first < last {
		t.join(first)
	}
}

// split returns the index of a step that begins at a time.
func (t *timeline) split(at time.Duration) int {
	i := t.after(at)
	if i > 0 && (*t)[i-1].at == at {
		return i - 1
	}
	*t = slices.Insert(*t, i, step{at, t.before(i)})
	return i
}

func (t *timeline) join(i int) {
	if (*t)[i].booked == t.before(i) {
		*t = slices.Delete(*t, i, i+1)
	}
}

func (t timeline) before(i int) shares {
	if i == 0 {
		return shares{}
	}
	return t[i-1].booked
}
