package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"trimtab/internal/load"
)

// tuningSeed is kept apart from the seeds that are reported on.
const tuningSeed = 1 << 32

// excerpt returns a part of Autothrottle's curves. Each is fixed, where its
// curve climbs, and the one for tuning ends before the bursty one begins.
func excerpt(name string, seconds int) (load.Curve, error) {
	if name == "built-in" {
		return load.Bursty(seconds), nil
	}
	part, known := map[string]struct {
		curve string
		from  int
	}{"tuning": {"bursty", 1485}, "bursty": {"bursty", 1575}, "noisy": {"noisy", 1170}, "diurnal": {"diurnal", 270}}[name]
	if !known {
		return nil, fmt.Errorf("no excerpt is called %q; there are bursty, noisy, diurnal, tuning and built-in", name)
	}
	curve, err := load.ReadCurve(filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_DATA"), "../shared/data"), "load", "autothrottle-"+part.curve+".txt"))
	if err != nil {
		return nil, fmt.Errorf("%w; set TRIMTAB_TEST_DATA, or give --memory-curve=built-in", err)
	}
	return curve.Excerpt(part.from, seconds)
}
