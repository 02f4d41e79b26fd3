package simulate

import "math"

// Pattern is the shape of the load over a run.
type Pattern string

// The patterns. The paper plots the first three and gives no numbers, so these follow its words.
const (
	Spike       Pattern = "L1"
	Fluctuating Pattern = "L2"
	WidePeaks   Pattern = "L3"
	Steady      Pattern = "steady"
)

// Patterns lists those of the paper.
func Patterns() []Pattern { return []Pattern{Spike, Fluctuating, WidePeaks} }

// at returns the share of the peak rate, a share t of the way through the run.
func (p Pattern) at(t float64) float64 {
	const trough = 0.3
	wave := func(times float64) float64 { return math.Sin(2 * math.Pi * times * t) }
	height := 1.0
	switch p {
	case Spike:
		widths := (t - 0.4) / 0.04
		height = math.Exp(-widths * widths)
	case Fluctuating:
		height = 0.4 + 0.3*wave(3) + 0.25*wave(7) + 0.2*wave(17)
	case WidePeaks:
		height = 0.4 - 0.9*math.Cos(2*math.Pi*3*t)
	}
	return trough + (1-trough)*min(max(height, 0), 1)
}
