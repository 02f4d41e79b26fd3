// Package load generates open-loop load. Requests fall due on a seeded
// schedule whether or not earlier ones were answered, and each is timed from
// when it was due, so a slow server cannot hide its queue by slowing the client.
package load

import (
	"bufio"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxSeconds is the length of the longest curve.
	MaxSeconds = 24 * 60 * 60
	// maxRate is far more than one generator can send. It catches a wrong file.
	maxRate = 1e6
)

// Curve is a request rate for each second in turn.
type Curve []float64

// Bursty returns the built-in curve, whose peak is 1: in every ten seconds, a
// burst of three over a floor of a quarter.
func Bursty(seconds int) Curve {
	cycle := [...]float64{0.25, 0.25, 0.25, 1, 1, 1, 0.25, 0.25, 0.25, 0.25}
	curve := make(Curve, seconds)
	for i := range curve {
		curve[i] = cycle[i%len(cycle)]
	}
	return curve
}

// ReadCurve reads a file that holds one rate on each line.
func ReadCurve(path string) (Curve, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read load curve: %w", err)
	}
	defer file.Close()

	var curve Curve
	lines := bufio.NewScanner(file)
	for line := 1; lines.Scan(); line++ {
		text := strings.TrimSpace(lines.Text())
		if text == "" {
			continue
		}
		rate, err := strconv.ParseFloat(text, 64)
		if err != nil || !validRate(rate) {
			return nil, fmt.Errorf("read load curve %s: line %d is %.40q; want requests per second, from 0 to %.0f", path, line, text, maxRate)
		}
		if len(curve) == MaxSeconds {
			return nil, fmt.Errorf("read load curve %s: longer than the limit of %d seconds", path, MaxSeconds)
		}
		curve = append(curve, rate)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("read load curve %s: %w", path, err)
	}
	if len(curve) == 0 {
		return nil, fmt.Errorf("read load curve %s: it is empty; want one rate on each line", path)
	}
	return curve, nil
}

func validRate(rate float64) bool { return rate >= 0 && rate <= maxRate }

// Excerpt returns the given number of seconds, starting at second from.
func (c Curve) Excerpt(from, seconds int) (Curve, error) {
	if from < 0 || seconds < 1 || seconds > len(c)-from {
		return nil, fmt.Errorf("cannot take %d seconds from second %d of a load curve of %d", seconds, from, len(c))
	}
	return c[from : from+seconds], nil
}

// WithPeak returns a curve of the same shape whose highest rate is peak.
func (c Curve) WithPeak(peak float64) Curve {
	scaled := slices.Clone(c)
	if len(c) == 0 {
		return scaled
	}
	if top := slices.Max(c); top > 0 {
		for i := range scaled {
			scaled[i] *= peak / top
		}
	}
	return scaled
}

func (c Curve) check() error {
	if len(c) == 0 || len(c) > MaxSeconds {
		return fmt.Errorf("the curve must last from 1 to %d seconds", MaxSeconds)
	}
	requests := 0.0
	for _, rate := range c {
		if !validRate(rate) {
			return fmt.Errorf("a rate of %v is not between 0 and %.0f requests per second", rate, maxRate)
		}
		requests += rate
	}
	if requests > maxRequests {
		return fmt.Errorf("the curve asks for more than the limit of %d requests", maxRequests)
	}
	return nil
}

// Requests counts those that a Plan with this curve and seed sends.
func (c Curve) Requests(seed uint64) (n int) {
	for range c.arrivals(seed) {
		n++
	}
	return n
}

// arrivals yields the times of a Poisson process that follows the curve. The
// process has no memory, so it may start afresh each second at the new rate.
func (c Curve) arrivals(seed uint64) iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		for second, rate := range c {
			for at := random.ExpFloat64() / rate; at < 1; at += random.ExpFloat64() / rate {
				if !yield(time.Duration((float64(second) + at) * float64(time.Second))) {
					return
				}
			}
		}
	}
}
