package vmlp

import (
	"slices"
	"time"
)

// whole is all of one resource of a machine. Shares are whole numbers, so that a release undoes a reservation exactly.
const whole = 1 << 20

// shares are parts of a machine's CPU, memory and bandwidth.
type shares [3]int32

func (a shares) plus(b shares, sign int32) shares {
	return shares{a[0] + sign*b[0], a[1] + sign*b[1], a[2] + sign*b[2]}
}

// fullest is the share of the resource that is most in use.
func (a shares) fullest() int32 { return max(a[0], a[1], a[2]) }

// reservation is a part of a machine, for a time.
type reservation struct {
	from, to time.Duration
	shares   shares
}

// timeline is what is reserved on one machine, as a step function. Nothing is
// reserved before its first step or after its last, and no two steps in a row are equal.
type timeline []step

type step struct {
	at       time.Duration
	reserved shares
}

// after returns the index of the first step that is later than at. It is the planner's hottest loop, so it takes no callback.
func (t timeline) after(at time.Duration) int {
	low, high := 0, len(t)
	for low < high {
		if middle := int(uint(low+high) / 2); t[middle].at > at {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// fit moves a reservation to the first time at which it has room, and returns how full
// the machine then is. It gives up once that time is past latest.
func (t timeline) fit(r reservation, latest time.Duration) (_ reservation, fullest int32, ok bool) {
	length := r.to - r.from
	fullest = r.shares.fullest()
	for i := max(t.after(r.from)-1, 0); i < len(t) && t[i].at < r.to && r.from <= latest; i++ {
		if with := t[i].reserved.plus(r.shares, 1).fullest(); with <= whole {
			fullest = max(fullest, with)
		} else {
			r.from, r.to, fullest = t[i+1].at, t[i+1].at+length, r.shares.fullest()
		}
	}
	return r, fullest, r.from <= latest
}

// add makes a reservation if sign is 1, and releases it if sign is -1.
func (t *timeline) add(r reservation, sign int32) {
	first := t.split(r.from)
	last := t.split(r.to)
	for i := first; i < last; i++ {
		(*t)[i].reserved = (*t)[i].reserved.plus(r.shares, sign)
	}
	t.join(last)
	if first < last {
		t.join(first)
	}
}

// split returns the index of the step that begins at a time, and inserts one if there is none.
func (t *timeline) split(at time.Duration) int {
	i := t.after(at)
	if i > 0 && (*t)[i-1].at == at {
		return i - 1
	}
	*t = slices.Insert(*t, i, step{at, t.before(i)})
	return i
}

// join removes step i if it changes nothing.
func (t *timeline) join(i int) {
	if (*t)[i].reserved == t.before(i) {
		*t = slices.Delete(*t, i, i+1)
	}
}

func (t timeline) before(i int) shares {
	if i == 0 {
		return shares{}
	}
	return t[i-1].reserved
}
