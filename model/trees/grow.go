package trees

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// unit is 1 in the fixed point of gradients.
const unit = 1 << 32

// gradients are the loss's first and second derivatives, summed over some rows. They are integers so that sums are exact: the order
// of the rows cannot matter, and one child's histogram is its parent's less the other's. Each row adds at least 1 to second, so 0
// there means no rows.
type gradients struct{ first, second int64 }

func (s gradients) plus(o gradients) gradients {
	return gradients{s.first + o.first, s.second + o.second}
}
func (s gradients) minus(o gradients) gradients {
	return gradients{s.first - o.first, s.second - o.second}
}

// histogram holds the gradients by feature and bin.
type histogram [][missingBin + 1]gradients

// grower holds the state of training, which it reuses from one tree to the next.
type grower struct {
	binned
	Options
	// byName is the order in which features are tried, so that ties do not depend on the order of the columns.
	byName    []int
	margins   []float64
	gradients []gradients
	// order is every row's number, with each node's rows together.
	order, scratch []int32
	// spare has a histogram for each level.
	spare []histogram
	tree  tree
}

// openNode is a node that has yet to become a split or a leaf.
type openNode struct {
	rows  []int32
	total gradients
	depth int
	// low and high bound every weight below the node, which enforces the trends of the splits above it.
	low, high float64
}

func newGrower(d Data, o Options) *grower {
	b, rows := bin(d.Rows, len(d.Features)), len(d.Rows)
	g := &grower{
		binned: b, Options: o, margins: make([]float64, rows), gradients: make([]gradients, rows),
		order: make([]int32, rows), scratch: make([]int32, rows),
	}
	for range o.Depth {
		g.spare = append(g.spare, make(histogram, len(b.floors)))
	}
	for f := range d.Features {
		g.byName = append(g.byName, f)
	}
	slices.SortFunc(g.byName, func(i, j int) int {
		a, b := d.Features[i], d.Features[j]
		return cmp.Or(cmp.Compare(strings.ToLower(a), strings.ToLower(b)), cmp.Compare(a, b))
	})
	return g
}

// next grows a tree on what the earlier ones got wrong.
func (g *grower) next(labels []bool) tree {
	root := openNode{rows: g.order, low: math.Inf(-1), high: math.Inf(1)}
	for r, margin := range g.margins {
		p := Probability(margin)
		s := gradients{int64(p * unit), max(1, int64(p*(1-p)*unit))}
		if labels[r] {
			s.first -= unit
		}
		g.gradients[r], g.order[r], root.total = s, int32(r), root.total.plus(s)
	}
	g.tree = g.tree[:0]
	g.count(root.rows, g.spare[0])
	g.grow(root, g.spare[0])
	return slices.Clone(g.tree)
}

// grow returns the number that b gets in the tree. It uses up h, the histogram of b's rows.
func (g *grower) grow(b openNode, h histogram) int32 {
	at := int32(len(g.tree))
	weight, score := g.fit(b.total, &b)
	n := node{cover: float32(b.total.second) / unit, weight: float32(weight)}
	var s split
	if b.depth < g.Depth {
		s = g.bestSplit(&b, h, score)
	}
	if s.gain == 0 {
		n.value = float32(g.Rate * weight)
		for _, r := range b.rows {
			g.margins[r] += float64(n.value)
		}
		g.tree = append(g.tree, n)
		return at
	}

	n.feature, n.value, n.missingLeft, n.gain = int32(s.feature), g.floors[s.feature][s.bin], s.missingLeft, float32(s.gain)
	g.tree = append(g.tree, n)
	left, right := g.divide(b, s)
	var lefts, rights histogram
	switch {
	case left.depth == g.Depth:
	case len(left.rows) < len(right.rows):
		lefts, rights = g.takeOut(left, h), h
	default:
		lefts, rights = h, g.takeOut(right, h)
	}
	n.left, n.right = g.grow(left, lefts), g.grow(right, rights)
	g.tree[at] = n
	return at
}

// takeOut returns a child's histogram, and leaves its sibling's in the parent's,
// so that only the smaller of the two has to be counted.
func (g *grower) takeOut(child openNode, parent histogram) histogram {
	h := g.spare[child.depth]
	g.count(child.rows, h)
	for f := range h {
		for bin, s := range &h[f] {
			parent[f][bin] = parent[f][bin].minus(s)
		}
	}
	return h
}

func (g *grower) count(rows []int32, h histogram) {
	clear(h)
	for _, r := range rows {
		s := g.gradients[r]
		for f, bin := range g.cells[int(r)*len(h):][:len(h)] {
			h[f][bin] = h[f][bin].plus(s)
		}
	}
}

// divide moves the rows that go left to the front, and returns both children.
func (g *grower) divide(b openNode, s split) (left, right openNode) {
	var goesLeft [missingBin + 1]uint8
	for bin := range s.bin {
		goesLeft[bin] = 1
	}
	if s.missingLeft {
		goesLeft[missingBin] = 1
	}
	// Writing each row to both sides spares a branch that cannot be predicted.
	lefts, width := 0, len(g.floors)
	for i, r := range b.rows {
		b.rows[lefts], g.scratch[i-lefts] = r, r
		lefts += int(goesLeft[g.cells[int(r)*width+s.feature]])
	}
	copy(b.rows[lefts:], g.scratch)

	left = openNode{b.rows[:lefts], s.left, b.depth + 1, b.low, b.high}
	right = openNode{b.rows[lefts:], b.total.minus(s.left), b.depth + 1, b.low, b.high}
	leftWeight, _ := g.fit(left.total, &b)
	rightWeight, _ := g.fit(right.total, &b)
	switch between, trend := (leftWeight+rightWeight)/2, g.trendOf(s); {
	case trend > Free:
		left.high, right.low = between, between
	case trend < Free:
		left.low, right.high = between, between
	}
	return left, right
}
