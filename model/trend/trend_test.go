package trend

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func using(cores float64) Reading { return Reading{CPU: Amounts{Used: model.Some(cores)}} }

func TestAPointIsTheMeanOfWhatWasKnown(t *testing.T) {
	b := NewStore(1)
	for i, r := range []Reading{using(1), {}, using(3)} {
		b.Add(noon.Add(time.Duration(i)*Every), map[string]Reading{"web": r})
	}
	now := noon.Add(5 * time.Second)
	if fine, step := b.Points(now, "web", time.Minute); len(fine) != 3 || step != Every || fine[1].CPU.Used.Known() {
		t.Errorf("got %+v, %v apart", fine, step)
	}
	for _, since := range []time.Duration{time.Hour, Longest, 10 * Longest} {
		if coarse, _ := b.Points(now, "web", since); !slices.Equal(coarse, []Point{{noon, using(2)}}) {
			t.Errorf("over %v: %+v", since, coarse)
		}
	}
}

func TestASumWithAnUnknownPartIsUnknown(t *testing.T) {
	one := model.Some(1.0)
	if got := (Amounts{one, one, one}).Plus(Amounts{Used: one}); got != (Amounts{Used: model.Some(2.0)}) {
		t.Errorf("got %+v", got)
	}
}

func TestABookStaysBoundedAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, now := NewStore(3), noon
		for range rapid.IntRange(1, 20).Draw(t, "spells") {
			now = now.Add(time.Duration(rapid.IntRange(-3600, 100_000).Draw(t, "jump")) * time.Second)
			readings := map[string]Reading{}
			for _, n := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 5).Draw(t, "services") {
				readings[strconv.Itoa(n)] = using(1)
			}
			for range rapid.IntRange(1, 400).Draw(t, "readings") {
				now = now.Add(Every)
				b.Add(now, readings)
			}
			charted := 0
			for name := range readings {
				points, _ := b.Points(now, name, 10*time.Minute)
				charted += min(len(points), 1)
				if !slices.IsSortedFunc(points, func(a, b Point) int { return a.Time.Compare(b.Time) }) || len(points) > 0 && len(b.series[name].slots[0]) > 301 {
					t.Fatalf("%s has %+v", name, points)
				}
			}
			if len(b.series) > 3 || charted != min(len(readings), 3) {
				t.Fatalf("%d series, and %d of %d running services", len(b.series), charted, len(readings))
			}
		}
	})
}
