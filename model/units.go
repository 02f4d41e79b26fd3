package model

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Cores is CPU time per unit of wall time.
type Cores float64

func (c Cores) String() string { return strconv.FormatFloat(float64(c), 'f', 2, 64) }

// Bytes is an amount of memory or data.
type Bytes int64

// Binary multiples, which are what Docker means by k, m and g.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
)

func (b Bytes) String() string {
	switch {
	case b >= GiB:
		return scaled(b, GiB, 2) + " GiB"
	case b >= MiB:
		return scaled(b, MiB, 0) + " MiB"
	case b >= KiB:
		return scaled(b, KiB, 0) + " KiB"
	}
	return scaled(b, 1, 0) + " B"
}

// Times returns b multiplied by factor, in whole bytes.
func (b Bytes) Times(factor float64) Bytes { return Bytes(float64(b) * factor) }

// CeilMiB rounds b up to whole MiB.
func (b Bytes) CeilMiB() Bytes { return (b + MiB - 1) / MiB * MiB }

// Bitrate is bandwidth in bits per second.
type Bitrate int64

// String spells the rate as tc does.
func (r Bitrate) String() string {
	switch {
	case r >= 1e9:
		return scaled(r, 1e9, 2) + "gbit"
	case r >= 1e6:
		return scaled(r, 1e6, 2) + "mbit"
	}
	return scaled(r, 1e3, 2) + "kbit"
}

func scaled[T Bytes | Bitrate](v, unit T, decimals int) string {
	shift := math.Pow10(decimals)
	return strconv.FormatFloat(math.Round(float64(v)/float64(unit)*shift)/shift, 'f', -1, 64)
}

// Milliseconds formats a latency, with decimals only under 10 ms.
func Milliseconds(d time.Duration) string {
	ms := float64(d) / float64(time.Millisecond)
	if ms < 10 {
		return fmt.Sprintf("%.2g ms", ms)
	}
	return fmt.Sprintf("%.0f ms", ms)
}

// Percent formats a share, so that 0.25 reads "25%".
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Optional is a value that may be unknown or unset, which is not the same as
// zero. The zero Optional is unknown, and is null in JSON.
type Optional[T comparable] struct {
	value T
	known bool
}

// Some returns a known value.
func Some[T comparable](v T) Optional[T] { return Optional[T]{v, true} }

// Get returns the value and whether it is known.
func (o Optional[T]) Get() (T, bool) { return o.value, o.known }

// Known reports whether there is a value.
func (o Optional[T]) Known() bool { return o.known }

// Or returns the value, or fallback if it is unknown.
func (o Optional[T]) Or(fallback T) T {
	if o.known {
		return o.value
	}
	return fallback
}

// MarshalJSON writes the value, or null.
func (o Optional[T]) MarshalJSON() ([]byte, error) {
	if !o.known {
		return []byte("null"), nil
	}
	return json.Marshal(o.value)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (o *Optional[T]) UnmarshalJSON(data []byte) error {
	*o = Optional[T]{known: string(data) != "null"}
	return json.Unmarshal(data, &o.value)
}

// Quantity is something that a limit can bound.
type Quantity interface {
	Cores | Bytes | Bitrate
	String() string
}

// Limit is a ceiling. The zero Limit is unlimited, and is null in JSON.
type Limit[T Quantity] struct{ ceiling Optional[T] }

// LimitOf returns a limit of v.
func LimitOf[T Quantity](v T) Limit[T] { return Limit[T]{Some(v)} }

// Get returns the ceiling, and false if there is none.
func (l Limit[T]) Get() (T, bool) { return l.ceiling.Get() }

// Limited reports whether there is a ceiling.
func (l Limit[T]) Limited() bool { return l.ceiling.known }

// Or returns the ceiling, or fallback if there is none.
func (l Limit[T]) Or(fallback T) T { return l.ceiling.Or(fallback) }

// Fraction returns used as a share of the ceiling. It is unknown if there is no ceiling.
func (l Limit[T]) Fraction(used T) Optional[float64] {
	if limit := l.Or(0); limit > 0 {
		return Some(float64(used) / float64(limit))
	}
	return Optional[float64]{}
}

// Below reports whether l is tighter than other.
func (l Limit[T]) Below(other Limit[T]) bool {
	return l.Limited() && (!other.Limited() || l.ceiling.value < other.ceiling.value)
}

func (l Limit[T]) String() string {
	if v, ok := l.Get(); ok {
		return v.String()
	}
	return "unlimited"
}

// MarshalJSON writes the ceiling, or null.
func (l Limit[T]) MarshalJSON() ([]byte, error) { return l.ceiling.MarshalJSON() }

// UnmarshalJSON reads what MarshalJSON writes.
func (l *Limit[T]) UnmarshalJSON(data []byte) error { return l.ceiling.UnmarshalJSON(data) }
