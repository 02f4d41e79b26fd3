package heal

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/profile"
)

const ms = time.Millisecond

// shop is an application behind a proxy that is no service. Its front calls
// auth, then back and ads at once, then mail. Back calls db, and mail calls log.
type shop struct {
	Watcher
	learner *profile.Learner
	now     time.Time
	slo     model.SLO
	// own holds own times that differ from the usual 10 ms.
	own      map[string]time.Duration
	observed model.Optional[time.Duration]
	// untraced is a service that sends no spans.
	untraced string
}

func newShop() *shop {
	return &shop{
		learner: profile.NewLearner(profile.DefaultLimits()), now: time.Unix(1e9, 0),
		slo: model.SLO{Quantile: 0.99, Target: 120 * ms}, own: map[string]time.Duration{},
	}
}

func (*shop) Service(name string) (string, bool) { return name, name != "proxy" }

func (s *shop) Latency(service string) model.Optional[model.Latency] {
	if observed, known := s.observed.Get(); known && service == "front" {
		return model.Some(model.Latency{SLO: s.slo, Observed: observed})
	}
	return model.Optional[model.Latency]{}
}

// visit works, and then makes each step's calls at once.
func (s *shop) visit(service string, steps ...[]*profile.Visit) *profile.Visit {
	v, took := &profile.Visit{Service: service, Operation: "get", Untraced: service == s.untraced}, max(s.own[service], 10*ms)
	for _, step := range steps {
		began := took
		for _, callee := range step {
			v.Calls = append(v.Calls, profile.Call{Callee: callee, Offset: began, Duration: callee.Duration.Or(0)})
			took = max(took, began+callee.Duration.Or(0))
		}
	}
	v.Duration = model.Some(took)
	return v
}

// run takes some looks, with some traces before each.
func (s *shop) run(looks, traces int) (f Findings) {
	type step = []*profile.Visit
	front := s.visit("front", step{s.visit("auth")}, step{s.visit("back", step{s.visit("db")}), s.visit("ads")}, step{s.visit("mail", step{s.visit("log")})})
	trace := profile.Trace{Entry: s.visit("proxy", step{front}), Route: "get"}
	for range looks {
		for range traces {
			if err := s.learner.Observe(trace, nil); err != nil {
				panic(err)
			}
			s.Observe(trace)
		}
		s.now, s.observed = s.now.Add(3*time.Second), front.Duration
		f = s.Evaluate(s.now, s.learner.Profile(), s)
	}
	return f
}

func keys[V any](m map[string]V) string { return strings.Join(slices.Sorted(maps.Keys(m)), " ") }

func TestWhoIsLateAndWhoWaits(t *testing.T) {
	for _, c := range []struct {
		slow, late, waiting string
	}{
		{"db", "db", "back front log mail"},
		{"back", "back", "front log mail"},
		{"auth", "auth", "ads back db front log mail"},
		{"log", "log", "front mail"},
		{"front", "front", ""},
		{"ads db", "ads db", "back front log mail"},
		{"proxy", "", ""},
	} {
		for _, healthyLooks := range []int{0, 3} {
			s := newShop()
			s.run(healthyLooks, 20)
			for slow := range strings.FieldsSeq(c.slow) {
				s.own[slow] = 300 * ms
			}
			if f := s.run(20, 20); keys(f.Late) != c.late || keys(f.Waiting) != c.waiting {
				t.Errorf("with %s slow after %d healthy looks, %q is late and %q waits", c.slow, healthyLooks, keys(f.Late), keys(f.Waiting))
			}
		}
	}
}

func TestACalleeWithNoSpansHasAShare(t *testing.T) {
	s := newShop()
	s.untraced = "db"
	if share, has := s.run(3, 20).Shares["db"]; !has || share.ShareOf != "front" || share.Slack() < comfortable {
		t.Errorf("while all is well its share is %v", share)
	}
	s.own["db"] = 300 * ms
	if share := s.run(20, 20).Shares["db"]; share.Slack() >= 0 {
		t.Errorf("when it is slow its share is %v", share)
	}
}

func TestACalleeWithNoSpansMissesItsShareOnlyBeyondChance(t *testing.T) {
	for _, c := range []struct {
		fast, slow int
		missed     bool
	}{{19, 1, false}, {197, 3, false}, {17, 3, true}, {190, 10, true}} {
		s := newShop()
		s.untraced = "db"
		s.run(1, c.fast)
		s.own["db"] = 300 * ms
		if share := s.run(1, c.slow).Shares["db"]; share.Observed <= share.SLO.Target || share.Inconclusive == c.missed {
			t.Errorf("with %d fast and %d slow calls its share is %v", c.fast, c.slow, share)
		}
	}
}

func TestAPeerIsNotTakenForItsNamesakeInAnotherStack(t *testing.T) {
	for service, want := range map[string]bool{"redis": false, "shop_redis": false, "Shop_Redis": false, "blog_redis": true, "sho_redis": true, "blog_cache": false} {
		if got := (entry{service: "shop_api"}).matchesOtherStack("redis", service); got != want {
			t.Errorf("%s is a mere namesake: %v", service, got)
		}
	}
}

func TestPooledRequestsAreHealed(t *testing.T) {
	s, limits := newShop(), profile.DefaultLimits()
	limits.RequestTypes = 1
	s.learner, s.own["db"] = profile.NewLearner(limits), 300*ms
	if err := s.learner.Observe(profile.Trace{Entry: s.visit("proxy"), Route: "first"}, nil); err != nil {
		t.Fatal(err)
	}
	if f := s.run(20, 20); keys(f.Late) != "db" {
		t.Errorf("%q is late", keys(f.Late))
	}
}

func TestLatenessMustPersistBothWays(t *testing.T) {
	s := newShop()
	for i, step := range []struct {
		db            time.Duration
		looks, traces int
		late          string
	}{
		{0, 3, 20, ""},
		{200 * ms, 2, 20, ""},
		{0, 1, 20, ""},
		{200 * ms, 2, 20, ""},
		{200 * ms, 3, 3, ""}, // too few for a look
		{200 * ms, 1, 3, "db"},
		{0, 2, 20, "db"},
		{40 * ms, 9, 20, "db"}, // a slack of 0.25 keeps it late,
		{0, 3, 20, ""},
		{40 * ms, 9, 20, ""}, // but does not make it so
		{300 * ms, 3, 20, "db"},
		{300 * ms, 10, 0, ""},
	} {
		s.own["db"] = step.db
		if f := s.run(step.looks, step.traces); keys(f.Late) != step.late {
			t.Fatalf("step %d: late is %v, want %q", i, f.Late, step.late)
		}
	}
}

func TestBudgetsStayAsTheyWereWhenHealthy(t *testing.T) {
	s := newShop()
	s.run(3, 20)
	s.own["db"] = 200 * ms
	f := s.run(20, 20)
	const want = "db (get) is late: its own time was over its budget of 20 ms in 20 of 20 visits, by 180 ms on average, with front at p99 250 ms against 120 ms"
	if f.Waiting["front"] != want {
		t.Errorf("the reason is %q", f.Waiting["front"])
	}
	if db, auth := f.Shares["db"], f.Shares["auth"]; db.SLO.Target != 20*ms || db.Observed != 200*ms || db.ShareOf != "front" || auth.Slack() != 0.5 {
		t.Errorf("db has %v, and auth %v", db, auth)
	}
	if keys(f.Shares) != "ads auth back db log mail" || keys(f.Sensitivity) != "ads auth back db front log mail" {
		t.Errorf("got %+v", f)
	}
}

func TestNobodyLooksLateBehindAComfortableEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newShop()
		for range rapid.IntRange(1, 4).Draw(t, "spells") {
			slow := rapid.SampledFrom([]string{"front", "auth", "back", "ads", "db", "mail", "log"}).Draw(t, "service")
			s.own[slow] = time.Duration(rapid.IntRange(0, 200).Draw(t, "ms")) * ms
			s.run(rapid.IntRange(1, 3).Draw(t, "looks"), 10)
		}
		s.observed = model.Some(time.Duration(rapid.IntRange(1, 80).Draw(t, "entry")) * ms)
		var f Findings
		for range persistence {
			f = s.Evaluate(s.now, s.learner.Profile(), s)
			for service, share := range f.Shares {
				if share.Slack() < comfortable {
					t.Fatalf("%s has %v", service, share)
				}
			}
		}
		if len(f.Late)+len(f.Waiting) > 0 || len(f.Shares) != 6 {
			t.Fatalf("got %+v", f)
		}
	})
}
