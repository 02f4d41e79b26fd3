package trees

// negligible is a gain that may be only rounding.
const negligible = 1e-6

// split sends the bins below bin to the left. A gain of 0 means that there is none.
type split struct {
	feature, bin int
	missingLeft  bool
	left         gradients
	gain         float64
}

// fit returns the best weight for some rows within an open node's bounds, and twice the loss that it saves.
func (g *grower) fit(s gradients, b *openNode) (weight, score float64) {
	first, second := float64(s.first)/unit, float64(s.second)/unit+g.L2
	if weight = -first / second; weight < b.low {
		weight = b.low
	} else if weight > b.high {
		weight = b.high
	}
	return weight, -weight * (2*first + second*weight)
}

// trendOf returns the trend that a split must follow. A split at bin 0 has none, since it only separates the missing values.
func (g *grower) trendOf(s split) Trend {
	if s.bin == 0 {
		return Free
	}
	return g.Trends[s.feature]
}

// bestSplit tries every bin of every feature, with missing values on either
// side. The first of equal splits wins.
func (g *grower) bestSplit(b *openNode, h histogram, unsplit float64) (best split) {
	least, toBeat := max(1, g.MinCover*unit), max(negligible, g.MinGain)
	try := func(s split) {
		right := b.total.minus(s.left)
		if float64(s.left.second) < least || float64(right.second) < least {
			return
		}
		leftWeight, leftScore := g.fit(s.left, b)
		rightWeight, rightScore := g.fit(right, b)
		if s.gain = leftScore + rightScore - unsplit; s.gain > toBeat && float64(g.trendOf(s))*(rightWeight-leftWeight) >= 0 {
			best, toBeat = s, s.gain
		}
	}
	for _, f := range g.byName {
		absent, below := h[f][missingBin], gradients{}
		try(split{feature: f, missingLeft: true, left: absent})
		for bin, s := range h[f][:len(g.floors[f])-1] {
			if s.second == 0 {
				continue
			}
			below = below.plus(s)
			if absent.second == 0 {
				// With none to learn from, a missing value follows the majority.
				try(split{feature: f, bin: bin + 1, missingLeft: 2*below.second > b.total.second, left: below})
				continue
			}
			try(split{feature: f, bin: bin + 1, left: below})
			try(split{feature: f, bin: bin + 1, missingLeft: true, left: below.plus(absent)})
		}
	}
	return best
}
