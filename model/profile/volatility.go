package profile

import (
	"cmp"
	"math"
)

// Band is a range of volatility.
type Band string

// The bands.
const (
	BandLow  Band = "low"
	BandMid  Band = "mid"
	BandHigh Band = "high"
)

// Terms are the three factors of v-MLP's volatility for one traced stage. Each is 1, 2 or 3.
type Terms struct {
	// I is inner variability: how far own time spreads.
	I int `json:"i"`
	// S is sensitivity to a shortage of CPU.
	S int `json:"s"`
	// SAssumed is set until the stage was seen both throttled and not.
	SAssumed bool `json:"s_assumed"`
	// C is communication: how far the call's gap spreads.
	C int `json:"c"`
}

const (
	worstLevel = 3
	// minSensitivitySamples are needed both with throttling and without.
	minSensitivitySamples = 30
	// A mean or a standard deviation has risen if it grew by these factors.
	meanRise, deviationRise = 1.15, 1.5
)

// level grades a spread from 1 to 3: under 15% of the typical time, up to 45%, or more.
func level(spread, typical Millis) int {
	switch {
	case spread <= 0 || spread < 0.15*typical:
		return 1
	case spread <= 0.45*typical:
		return 2
	}
	return worstLevel
}

func grade(s *Stage, seen shortage) Terms {
	return Terms{
		I: level(s.Own.P90-s.Own.P50, s.Own.P50),
		C: level(s.Gap.P90-s.Gap.P50, s.Duration.P50),
		S: cmp.Or(seen.S, worstLevel), SAssumed: seen.S == 0,
	}
}

// shortage compares a stage's own time without throttling and with it. It outlasts the samples, since throttling is
// rare and a busy stage's samples cover only seconds. The fields' names are part of the stored history.
type shortage struct {
	Calm, Throttled moments
	// S is zero until both have been seen.
	S int
}

func (s *shortage) add(own Millis, throttled bool, history int) {
	side := &s.Calm
	if throttled {
		side = &s.Throttled
	}
	side.add(float64(own), max(history, minSensitivitySamples))
	// An unthrottled visit does not revise S, since the throttled times may be from an older release of the service.
	if (throttled || s.S == 0) && min(s.Calm.Count, s.Throttled.Count) >= minSensitivitySamples {
		s.S = sensitivity(s.Calm, s.Throttled)
	}
}

func sensitivity(calm, throttled moments) int {
	// A rise of under two standard errors is taken for noise.
	noise := 2 * math.Sqrt(calm.Variance/float64(calm.Count)+throttled.Variance/float64(throttled.Count))
	switch {
	case throttled.Mean <= calm.Mean*meanRise || throttled.Mean-calm.Mean <= noise:
		return 1
	case throttled.Variance <= calm.Variance*deviationRise*deviationRise:
		return 2
	}
	return worstLevel
}

// volatility is the mean of I·S·C/27 over traced stages. Each counts as often
// as it was timed, so that a rare branch cannot outweigh the usual path.
func volatility(stages []Stage) (float64, Band) {
	var sum, visits int
	for _, s := range stages {
		if !s.Untraced {
			sum += s.Own.Samples * s.Terms.I * s.Terms.S * s.Terms.C
			visits += s.Own.Samples
		}
	}
	// Rounded first, so that the band agrees with the figure shown.
	v := math.Round(100*float64(sum)/float64(27*max(visits, 1))) / 100
	switch {
	case v <= 0.3:
		return v, BandLow
	case v >= 0.7:
		return v, BandHigh
	}
	return v, BandMid
}
