// Package margin holds the safety margins that an agent's decisions and the advice share, so that an advised limit is one that the
// agent has no reason to move.
package margin

import (
	"math"

	"trimtab/model"
)

const (
	// GrowAbove is the share of a limit that unreclaimable memory may fill before the limit grows.
	GrowAbove = 0.8
	// GrowTo is the new limit, as a multiple of that memory.
	GrowTo = 1.5
	// KeepOver is the lowest limit, as a multiple of the peak. The peak then fills 74% of it, so a cut does not cause a rise.
	KeepOver = 1.35
)

// GrownLimit returns the memory limit for a container that holds this much and is running out.
func GrownLimit(held model.Bytes) model.Bytes { return held.Times(GrowTo).CeilMiB() }

// SafeLimit returns the lowest memory limit that is safe for a container with this peak.
func SafeLimit(peak model.Bytes) model.Bytes { return peak.Times(KeepOver).CeilMiB() }

// BusyAbove is the CPU use above which a container is taken to be working, and not only running timers and a collector.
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
