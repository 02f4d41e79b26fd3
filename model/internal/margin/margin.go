// Package margin holds what the fast loop and the advice must agree on, so that
// an advised limit is one that the loop has no reason to move.
package margin

import (
	"math"

	"trimtab/model"
)

const (
	// GrowAbove is the share of a memory limit that what cannot be reclaimed may fill.
	GrowAbove = 0.8
	// GrowTo times that memory is what the limit then grows to.
	GrowTo = 1.5
	// KeepOver times the peak is the least that it shrinks to, which is far enough
	// under GrowAbove that the two do not chase each other.
	KeepOver = 1.35
)

// GrownLimit returns the memory limit for a container that holds this much and is running out.
func GrownLimit(held model.Bytes) model.Bytes { return held.Times(GrowTo).CeilMiB() }

// SafeLimit returns the lowest memory limit that is safe for a container with this peak.
func SafeLimit(peak model.Bytes) model.Bytes { return peak.Times(KeepOver).CeilMiB() }

// BusyAbove separates serving from a runtime's background work.
const BusyAbove model.Cores = 0.01

const roundingSlop = 1e-6

// RoundUp gives whole hundredths of a core, since systemd keeps no finer quota.
func RoundUp(c model.Cores) model.Cores {
	return model.Cores(math.Ceil(float64(c)*100-roundingSlop) / 100)
}

// RoundDown is the counterpart of RoundUp.
func RoundDown(c model.Cores) model.Cores {
	return model.Cores(math.Floor(float64(c)*100+roundingSlop) / 100)
}
