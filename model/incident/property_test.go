package incident

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func seconds(t *rapid.T, name string, least, most int) time.Duration {
	return time.Duration(rapid.IntRange(least, most).Draw(t, name)) * second
}

func TestAMissOfFifteenSecondsIsOneAndOneOfFiveIsNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t)
		api, backup := s.add("api").withSLO(), s.add("backup")
		s.run(seconds(t, "before", 1, 10))
		length, began := rapid.SampledFrom([]time.Duration{second, 5 * second, 15 * second, 16 * second, minute}).Draw(t, "length"), s.now
		relieve := s.starve(api, backup)
		s.run(length)
		relieve()
		s.run(70 * second)
		switch all := s.all(); {
		case length < opensAfter && len(all) == 0:
		case length < opensAfter, len(all) != 1, all[0].Open(),
			all[0].Began.Sub(began).Abs() > datedWithin, all[0].Seen.Sub(began.Add(length)).Abs() > datedWithin:
			t.Fatalf("a miss from %v for %v gave %+v", began, length, all)
		}
	})
}

func TestFlappingIsOneIncidentAndAFewMessages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t)
		api, backup := s.add("api").withSLO(), s.add("backup")
		var sent []Incident
		for range rapid.IntRange(2, 4).Draw(t, "spells") {
			relieve := s.starve(api, backup)
			s.run(seconds(t, "bad", 20, 30))
			sent = append(sent, s.announce()...)
			relieve()
			s.run(seconds(t, "well", 1, 200))
			sent = append(sent, s.announce()...)
		}
		if all := s.all(); len(all) != 1 || len(sent) > 3 || sent[len(sent)-1].Open() != all[0].Open() {
			t.Fatalf("sent %+v\nof %+v", sent, all)
		}
	})
}

// TestAnyHistoryLeavesSoundRecords also restarts and replaces the coordinator at any moment.
func TestAnyHistoryLeavesSoundRecords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t)
		web, api := s.add("web"), s.add("api").withSLO()
		s.run(20 * second)
		mend := func(a *app) {
			a.state, a.failing, a.latency, a.cpuWait, a.cpu, a.Problems = model.StateRunning, 0, 10*time.Millisecond, 0, 0.1, nil
		}
		events := []func(a, other *app){
			func(a, other *app) { s.starve(a, other) },
			func(a, other *app) { a.failing, a.waitsOn = 20, other.Name },
			func(a, _ *app) { s.kill(a) },
			func(a, _ *app) { s.crash(a) },
			func(a, _ *app) { a.has(model.ProblemRestartLoop, "has exited") },
			func(a, _ *app) { a.state = removed },
			func(a, _ *app) { mend(a) },
			func(a, _ *app) { s.raiseWeight(a, model.OutcomeApplied) },
			func(_, _ *app) { s.silent = !s.silent },
			func(_, _ *app) { s.restart() },
			func(_, _ *app) { s.failOver() },
		}
		told := map[uint64]Incident{}
		runAndCheck := func(d time.Duration) {
			s.run(d)
			for _, i := range s.announce() {
				if last, before := told[i.ID]; before && last.Open() == i.Open() && last.Relapses == i.Relapses {
					t.Fatalf("announced twice: %+v", i)
				}
				told[i.ID] = i
			}
			checkRecords(t, s)
		}
		for range rapid.IntRange(1, 10).Draw(t, "events") {
			pair := rapid.Permutation([]*app{web, api}).Draw(t, "apps")
			events[rapid.IntRange(0, len(events)-1).Draw(t, "event")](pair[0], pair[1])
			runAndCheck(seconds(t, "wait", 0, 70))
		}
		mend(web)
		mend(api)
		s.silent = false
		runAndCheck(relapseEndsAfter + minute)
		for _, i := range s.all() {
			if last, began := told[i.ID]; i.Open() || began && last.Open() {
				t.Fatalf("once all is well, this is not over or its end was not told: %+v", i)
			}
		}
	})
}

func checkRecords(t *rapid.T, s *sim) {
	all, open := s.all(), map[key]bool{}
	for _, i := range all {
		switch cause := s.find(i.CausedBy); {
		case i.Open() && open[i.key()]:
			t.Fatalf("two are open for the same trouble: %+v", all)
		case i.Seen.Before(i.Began), i.Seen.After(s.now), i.Open() != (i.Ending == ""), i.Announced > i.Stage():
			t.Fatalf("unsound: %+v", i)
		case i.CausedBy != 0 && (cause == nil || cause.Service == i.Service || cause.CausedBy == i.ID):
			t.Fatalf("%+v points to %+v", i, cause)
		case !strings.HasPrefix(i.Summary, i.Service+i.Node+": "), strings.Contains(i.Summary, "%!"):
			t.Fatalf("the summary is %q", i.Summary)
		}
		open[i.key()] = open[i.key()] || i.Open()
	}
	if stored := throughJSON(t, all); !reflect.DeepEqual(stored, all) {
		t.Fatalf("stored %+v\nas %+v", all, stored)
	}
}
