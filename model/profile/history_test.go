package profile

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func observe(t fataler, l *Learner, v *Visit, c Conditions) {
	if err := l.Observe(Trace{Entry: v, Route: "/"}, func(string, time.Time) Conditions { return c }); err != nil {
		t.Fatal(err)
	}
}

func reloaded(t fataler, l *Learner) *Learner {
	data, err := l.Export("e", "/")
	if err != nil {
		t.Fatal(err)
	}
	next := NewLearner(l.limits)
	if err := next.Import(data); err != nil {
		t.Fatal(err)
	}
	return next
}

func TestSensitivityOutlastsTheHistory(t *testing.T) {
	l := NewLearner(DefaultLimits())
	for _, spell := range []struct {
		what      string
		takes     int
		throttled bool
		s         int
	}{
		{"calm", 100, false, 3},
		{"throttled", 150, true, 2},
		{"calm again", 100, false, 2},
		{"a slower release", 200, false, 2},
		{"which throttling does not hurt", 200, true, 1},
	} {
		for i := range 10 * l.limits.History {
			observe(t, l, visit("e", spell.takes+i%5), Conditions{Throttled: model.Some(spell.throttled)})
		}
		l = reloaded(t, l)
		if got := l.Profile().Requests[0].Stages[0].Terms; got.S != spell.s || got.SAssumed != (spell.what == "calm") {
			t.Errorf("after %q: got %+v, want S of %d", spell.what, got, spell.s)
		}
	}
}

func TestResourcesAreOfTheLatestSeconds(t *testing.T) {
	limits := DefaultLimits()
	limits.History = 2
	l := NewLearner(limits)
	for second, r := range []Resources{{CPU: 9}, {CPU: 1, Memory: 100, Network: model.Some[model.Bytes](7)}, {CPU: 2, Memory: 300}} {
		v := visit("e", 1)
		v.Start = time.Unix(int64(second+1), 0)
		for range 1 + 5*second {
			observe(t, l, v, Conditions{Resources: model.Some(r)})
		}
	}
	observe(t, l, visit("e", 1), Conditions{})
	want := Resources{CPU: 1.5, Memory: 200, Network: model.Some[model.Bytes](7)}
	if got := l.Profile().Requests[0].Stages[0].Resources; got != model.Some(want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestARestartChangesNothingThatIsLearned(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := DefaultLimits()
		limits.History, limits.Latencies = 4, 3
		steady, restarted := NewLearner(limits), NewLearner(limits)
		for range rapid.IntRange(1, 8).Draw(t, "traces") {
			entry := drawVisit(t, 2)
			entry.Service = "e"
			c := Conditions{Throttled: model.Some(rapid.Bool().Draw(t, "throttled")), Resources: model.Some(Resources{CPU: 1, HostLoad: model.Some(0.5)})}
			observe(t, steady, entry, c)
			observe(t, restarted, entry, c)
			restarted = reloaded(t, restarted)
		}
		if got, want := restarted.Profile(), steady.Profile(); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestReadsHistoryFormat1AndNoDamagedOne(t *testing.T) {
	data, err := os.ReadFile("testdata/history-1.bin")
	if err != nil {
		t.Fatal(err)
	}
	l := NewLearner(DefaultLimits())
	for i := range data {
		flipped, says := slices.Clone(data), "checksum"
		if flipped[i] ^= 3; i == 0 {
			says = "format 2"
		}
		if err := l.Import(flipped); err == nil || !strings.Contains(err.Error(), says) || l.Import(data[:i]) == nil {
			t.Fatalf("changed or cut at byte %d: got %v", i, err)
		}
	}
	if err := l.Import(data); err != nil {
		t.Fatal(err)
	}
	if r := l.Profile().Requests[0]; r.Count != 3 || r.shape() != "a b<a" || r.Stages[0].Own.P50 != 60 || r.Latency.P50 != 100 {
		t.Errorf("got %+v", r)
	}
}

func TestQueueKeepsOrderInLittleRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r queue[int]
		var all []int
		keep := rapid.IntRange(1, 300).Draw(t, "keep")
		for i := range rapid.IntRange(1, 2000).Draw(t, "added") {
			r.add(i)
			r.keepLast(keep)
			all = append(all, i)
		}
		if !slices.Equal(r.kept, all[max(0, len(all)-keep):]) || cap(r.room) > keep+keep/4+1 {
			t.Fatalf("kept %v in room for %d", r.kept, cap(r.room))
		}
	})
}
