package trend

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/slo"
)

const day = 24 * time.Hour

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func using(cores float64) Sample {
	return Sample{Reading: Reading{CPU: Amounts{Used: model.Some(cores)}}}
}

type failer interface{ Fatalf(string, ...any) }

// memory is a store that keeps its segments in memory.
type memory struct {
	*Recorder
	t        failer
	now      time.Time
	segments []Segment
}

func newMemory(t failer, most int) *memory { return &memory{NewRecorder(most, nil), t, noon, nil} }

// run adds the same samples again and again, with a time between them.
func (m *memory) run(length, every time.Duration, samples map[string]Sample) {
	for range length / every {
		m.segments = append(m.segments, m.Add(m.now, samples)...)
		m.now = m.now.Add(every)
	}
	m.segments = Retain(m.segments)
}

func (m *memory) restart() {
	m.segments = slices.DeleteFunc(append(m.segments, m.Flush()...), func(s Segment) bool { return !s.Tier.Stored() })
	m.Recorder = NewRecorder(m.most-1, m.segments)
	m.read(Unrolled(m.segments), func(s Segment) error { return m.Replay(s, bytes.NewReader(s.Data)) })
}

func (m *memory) read(segments []Segment, use func(Segment) error) {
	for _, s := range segments {
		if err := use(s); err != nil {
			m.t.Fatalf("read %s: %v", s.FileName(), err)
		}
	}
}

func (m *memory) finish(q *Query) *Query {
	m.read(q.Segments, func(s Segment) error { return q.Read(s, bytes.NewReader(s.Data)) })
	return q
}

func (m *memory) last(since time.Duration) Range { return Range{m.now.Add(-since), m.now} }

func (m *memory) points(service string, since time.Duration) ([]Point, time.Duration) {
	return m.finish(m.Chart(m.now, m.last(since), m.segments, service)).Points()
}

func highest(points []Point) (peak float64) {
	for _, p := range points {
		peak = max(peak, p.Peak.CPU.Used.Or(0))
	}
	return peak
}

func TestAPointHasTheMeanAndPeakOfWhatWasKnown(t *testing.T) {
	m := newMemory(t, 1)
	for _, s := range []Sample{using(0.1), {}, using(math.NaN()), using(math.Inf(1)), using(0.3)} {
		m.run(Every, Every, map[string]Sample{"web": s})
	}
	if fine, step := m.points("web", time.Minute); len(fine) != 5 || step != Every || fine[0].Reading != using(0.1).Reading || fine[2].CPU.Used.Known() {
		t.Errorf("got %+v, %v apart", fine, step)
	}
	for _, since := range []time.Duration{time.Hour, day, Longest, 10 * Longest} {
		if coarse, _ := m.points("web", since); len(coarse) != 1 || math.Abs(coarse[0].CPU.Used.Or(0)-0.2) > 1e-6 || coarse[0].Peak != using(0.3).Reading {
			t.Errorf("over %v: %+v", since, coarse)
		}
	}
}

func TestTheErrorRateOfAStepIsTheShareOfItsRequests(t *testing.T) {
	m := newMemory(t, 1)
	for _, r := range []Reading{{Rate: model.Some(99.0), ErrorRate: model.Some(0.0)}, {Rate: model.Some(1.0), ErrorRate: model.Some(1.0)}} {
		m.run(Every, Every, map[string]Sample{"web": {Reading: r}})
	}
	if points, _ := m.points("web", time.Hour); points[0].ErrorRate != model.Some(0.01) || points[0].Peak.ErrorRate != model.Some(1.0) {
		t.Errorf("got %+v", points)
	}
}

func TestASumWithAnUnknownPartIsUnknown(t *testing.T) {
	one := model.Some(1.0)
	if got := (Amounts{one, one, one}).Plus(Amounts{Used: one}); got != (Amounts{Used: model.Some(2.0)}) {
		t.Errorf("got %+v", got)
	}
}

func TestASpikeAndAGapLastThirtyDays(t *testing.T) {
	m, calm := newMemory(t, 1), map[string]Sample{"web": using(1)}
	m.run(Every, Every, map[string]Sample{"web": using(9)})
	m.run(day, time.Minute, calm)
	m.now = m.now.Add(day)
	m.run(27*day, time.Minute, calm)
	m.run(time.Hour, Every, calm)
	if points, _ := m.points("web", Longest); highest(points) != 9 || points[0].CPU.Used.Or(0) > 1.2 || len(points) != 28*24+2 {
		t.Errorf("got %d points, with a peak of %v", len(points), highest(points))
	}
	for since, want := range map[time.Duration]time.Duration{10 * time.Minute: Every, time.Hour: 20 * time.Second, day: 2 * time.Minute, 7 * day: 20 * time.Minute, Longest: time.Hour} {
		if points, step := m.points("web", since); step != want || len(points) > mostPoints+1 {
			t.Errorf("over %v: %d points, %v apart; want %v", since, len(points), step, want)
		}
	}
	m.run(3*day, time.Minute, calm)
	if oldest := m.segments[0].Span.From; oldest <= noon.Unix() || len(m.segments) > 800 {
		t.Errorf("after 32 days there are %d segments, from %v", len(m.segments), time.Unix(oldest, 0))
	}
}

func TestAWrongClockDeletesNothing(t *testing.T) {
	for _, jump := range []time.Duration{365 * day, -365 * day} {
		m := newMemory(t, 1)
		m.run(2*day, time.Minute, map[string]Sample{"web": using(1)})
		m.now = m.now.Add(jump)
		m.run(time.Hour, time.Minute, map[string]Sample{"web": using(5)})
		m.now = m.now.Add(-jump)
		m.run(time.Hour, time.Minute, map[string]Sample{"web": using(1)})
		if points, _ := m.points("web", Longest); len(points) != 49 || highest(points) != 1 {
			t.Errorf("after a jump of %v: %d points, with a peak of %v", jump, len(points), highest(points))
		}
	}
}

func TestAChartFallsBackOnTheTierThatHasItsStart(t *testing.T) {
	m, calm := newMemory(t, 1), map[string]Sample{"web": using(1)}
	m.run(time.Hour, Every, calm)
	m.restart()
	for _, want := range []time.Duration{20 * time.Second, 20 * time.Second, Every} {
		if points, step := m.points("web", 10*time.Minute); step != want || len(points) != int(10*time.Minute/step) {
			t.Errorf("at %v: %d points, %v apart; want %v", m.now, len(points), step, want)
		}
		m.run(6*time.Minute, Every, calm)
	}
}

func TestAFullTableKeepsSLOsAndTheBusiest(t *testing.T) {
	m := newMemory(t, 3)
	samples := map[string]Sample{Sum: {}, "slo": {Verdict: Unmeasured}, "cpu": using(2), "requests": {Reading: Reading{Rate: model.Some(500.0)}}}
	for n := range 100 {
		passing := maps.Clone(samples)
		passing[strconv.Itoa(n)] = using(0.1)
		m.run(time.Minute, 10*time.Second, passing)
	}
	for name := range samples {
		if points, _ := m.points(name, day); len(points) != 50 {
			t.Errorf("%q has %d points", name, len(points))
		}
	}
	if points, _ := m.points("99", day); len(points) > 0 || m.Dropped() == 0 {
		t.Errorf("the least busy has %d points, and %d were dropped", len(points), m.Dropped())
	}
}

func TestJudge(t *testing.T) {
	objective := model.Some(model.SLO{Quantile: 0.99, Target: time.Second})
	measured := func(observed time.Duration, r slo.Requests) slo.Measurement {
		return slo.Measurement{Requests: r, Observed: model.Some(observed)}
	}
	for name, c := range map[string]struct {
		slo  model.Optional[model.SLO]
		m    slo.Measurement
		want Verdict
	}{
		"no SLO":         {m: measured(time.Hour, slo.Requests{Slow: 100, Total: 100}), want: NoSLO},
		"fast":           {objective, measured(time.Millisecond, slo.Requests{Fast: 100, Total: 100}), Met},
		"slow":           {objective, measured(time.Hour, slo.Requests{Slow: 100, Total: 100}), Missed},
		"fails fast":     {objective, measured(time.Millisecond, slo.Requests{Fast: 50, Failed: 50, Total: 100}), Missed},
		"idle":           {objective, slo.Measurement{}, Unmeasured},
		"slow by chance": {objective, measured(time.Hour, slo.Requests{Fast: 20, Slow: 1, Total: 21}), Unmeasured},
	} {
		if got := Judge(c.slo, c.m); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAttainmentCountsOnlyItsRange(t *testing.T) {
	m := newMemory(t, 2)
	for _, spell := range []Verdict{Missed, Met, Met, Met, Unmeasured} {
		m.run(time.Hour, Every, map[string]Sample{"web": {Verdict: spell}, "db": using(1)})
	}
	for since, want := range map[time.Duration]Attainment{
		Longest:           {model.Some(0.75), 3 * 3600, 3600, 3600},
		122 * time.Minute: {model.Some(1.0), 62 * 60, 0, 3600},
		5 * time.Minute:   {UnmeasuredSeconds: 300},
	} {
		all := m.finish(m.Attainments(m.now, m.last(since), m.segments)).Attainment()
		charted := m.finish(m.Chart(m.now, m.last(since), m.segments, "web")).Attainment()
		if len(all) != 1 || all["web"] != want || charted["web"] != want {
			t.Errorf("over %v: got %+v and %+v, want %+v", since, all, charted, want)
		}
	}
}

func TestEverySampleCountsOnceAcrossRestartsAndJumps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, latest := newMemory(t, 1), noon
		var missed, peak float64
		for range rapid.IntRange(1, 12).Draw(t, "spells") {
			m.now = m.now.Add(time.Duration(rapid.IntRange(-3600, 20_000).Draw(t, "jump")) * time.Second)
			s, count := using(float64(rapid.IntRange(1, 100).Draw(t, "cores"))), rapid.IntRange(1, 40).Draw(t, "samples")
			every := rapid.SampledFrom([]time.Duration{Every, time.Minute, 7 * time.Minute}).Draw(t, "every")
			s.Verdict = Missed
			m.run(time.Duration(count)*every, every, map[string]Sample{"web": s})
			missed, peak = missed+float64(count)*Every.Seconds(), max(peak, s.CPU.Used.Or(0))
			if m.now.After(latest) {
				latest = m.now
			}
			if rapid.Bool().Draw(t, "restart") {
				m.restart()
			}
		}
		m.now = latest
		q := m.finish(m.Chart(m.now, m.last(Longest), m.segments, "web"))
		points, _ := q.Points()
		ordered := slices.IsSortedFunc(points, func(a, b Point) int { return a.Time.Compare(b.Time) })
		if got := q.Attainment()["web"].MissedSeconds; got != missed || highest(points) != peak || !ordered {
			t.Fatalf("got %v s and a peak of %v, want %v s and %v; in order: %v", got, highest(points), missed, peak, ordered)
		}
	})
}

func TestFitGivesUpDetailBeforeReach(t *testing.T) {
	var segments []Segment
	for n := range 300 {
		segments = append(segments, Segment{Sequence: uint64(n), Tier: Tier(1 + n%3), Size: 1})
	}
	for blocks, want := range map[int64][Coarsest + 1]int{300: {0, 100, 100, 100}, 200: {0, 50, 50, 100}, 60: {0, 10, 10, 40}, 0: {}} {
		kept, dropped := Fit(segments, blocks*diskBlock, Segment.DiskBytes)
		var got [Coarsest + 1]int
		for _, s := range kept {
			got[s.Tier]++
		}
		if got != want || dropped != 300-len(kept) || blocks > 0 && kept[len(kept)-1].Sequence != 299 {
			t.Errorf("in %d blocks: kept %v, want %v", blocks, got, want)
		}
	}
}

func TestDamageIsFoundAndNeverShown(t *testing.T) {
	m := newMemory(t, 2)
	m.run(time.Minute, Every, map[string]Sample{"a": using(1), "b": using(2)})
	whole := m.Flush()[1]
	survivors := func(data []byte) (n int) {
		err := decode(bytes.NewReader(data), whole.Size, func(block) bool { return true }, func(name string, s series) {
			if n++; len(s) != 3 || s[2].point().Reading != using(map[string]float64{"a": 1, "b": 2}[name]).Reading {
				t.Errorf("%q came back as %+v", name, s)
			}
		})
		if !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v for % x", err, data)
		}
		return n
	}
	for i := range whole.Data {
		flipped := slices.Clone(whole.Data)
		flipped[i] ^= 0x40
		if inFlipped, inShort := survivors(flipped), survivors(whole.Data[:i]); i == len(whole.Data)-1 && inFlipped+inShort != 2 {
			t.Error("damage to the last block cost the first one too")
		}
	}
}
