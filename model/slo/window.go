package slo

import (
	"iter"
	"math"
	"time"

	"github.com/DataDog/sketches-go/ddsketch"

	"trimtab/model"
)

const (
	// A window slides by dropping the oldest of its panes.
	panes    = 6
	paneTime = Window / panes

	accuracy = 0.01
	// Durations are clamped to a range that fits in maxBins, so that an absurd
	// span cannot collapse the bins that hold the real ones.
	shortest = 10 * time.Microsecond
	longest  = time.Hour
	maxBins  = 1024
)

// window holds the recent spans of one service, or the recent packets of one container.
type window struct {
	panes [panes]pane
	last  time.Time
}

type pane struct {
	opened time.Time
	Served
	// consumed counts the spans that handled a message.
	consumed int
	// covered is how long packets were watched, hidden counts the turns that may hold
	// untimed requests, and closed the connections refused at ports that never accepted one.
	covered        time.Duration
	hidden, closed int
}

func (p *pane) noteKind(kind model.SpanKind, spans int) {
	if kind == model.KindConsumer {
		p.consumed += spans
	}
}

func newSketch() *ddsketch.DDSketch {
	sketch, err := ddsketch.LogCollapsingLowestDenseDDSketch(accuracy, maxBins)
	must(err)
	return sketch
}

// must panics on errors that the constants above rule out: all sketches share one valid mapping, and every value is in its range.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (w *window) newest(now time.Time) *pane {
	if now.Sub(w.panes[0].opened) >= paneTime {
		oldest := w.panes[panes-1].Served
		oldest.clear()
		copy(w.panes[1:], w.panes[:])
		w.panes[0] = pane{opened: now, Served: oldest}
	}
	w.last = now
	return &w.panes[0]
}

// current yields the panes that still count. A nil window has none.
func (w *window) current(now time.Time) iter.Seq[*pane] {
	return func(yield func(*pane) bool) {
		for i := 0; w != nil && i < panes; i++ {
			if p := &w.panes[i]; now.Sub(p.opened) < Window && !yield(p) {
				return
			}
		}
	}
}

func (w *window) count(now time.Time) (spans int) {
	for served := range w.current(now) {
		spans += served.Count()
	}
	return spans
}

func clamp(d time.Duration) time.Duration { return min(max(d, shortest), longest) }

// nearestRank returns the least duration that a share q of the requests keep
// to, which is what an SLO promises. The sketch's own rank rounds down, and
// would hide the slowest of ten requests from their p99.
func nearestRank(sketch *ddsketch.DDSketch, q float64) time.Duration {
	n := sketch.GetCount()
	rank := max(math.Ceil(q*n-1e-9), 1)
	value, err := sketch.GetValueAtQuantile(min((rank-0.5)/max(n-1, 1), 1))
	must(err)
	return time.Duration(value)
}
