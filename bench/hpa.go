package main

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// These are the defaults of the Kubernetes Horizontal Pod Autoscaler.
const (
	hpaSync          = 15 * time.Second
	hpaTolerance     = 0.1
	hpaStabilization = 5 * time.Minute
)

// hpa is the Horizontal Pod Autoscaler, rebuilt from its documentation. Unlike the real one it gets each CPU figure with no delay.
type hpa struct {
	// target is the CPU that each replica should use.
	target      model.Cores
	least, most int
	// wanted holds the recommendations of the stabilization window, one for each sync.
	wanted []int
}

// sync returns the next count, given the present one and what all replicas together have used since the last sync.
func (h *hpa) sync(count int, used model.Cores) int {
	want := count
	if filled := float64(used / h.target); math.Abs(filled/float64(count)-1) > hpaTolerance {
		want = int(math.Ceil(filled))
	}
	h.wanted = append(h.wanted[max(len(h.wanted)+1-int(hpaStabilization/hpaSync), 0):], want)
	if want < count {
		want = min(slices.Max(h.wanted), count)
	}
	return max(min(want, max(2*count, count+4), h.most), h.least)
}
