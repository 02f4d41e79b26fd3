package coordinator

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/bbolt"

	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing"
)

const ms = time.Millisecond

// traffic plays web, which works for 10 ms and then calls db.
type traffic struct {
	fixture
	report model.Report
	traces uint64
	route  string
	db     time.Duration
	// skew is the error of db's clock, and batch the seconds between its reports.
	skew    time.Duration
	batch   int
	pending []model.Span
}

func newTraffic(f fixture) *traffic {
	r := &traffic{fixture: f, report: shop(), route: "/cart", db: 20 * ms, batch: 1}
	for i := range r.report.Containers {
		c := &r.report.Containers[i]
		c.Managed, c.Declared.CPU = true, c.Limits.CPU
	}
	return r
}

// trace returns spans with no kinds: two of web, and one of db.
func (r *traffic) trace(start time.Time) []model.Span {
	r.traces++
	span := func(id model.SpanID, service, name string, start time.Time, d time.Duration) model.Span {
		return model.Span{Trace: model.TraceID{Low: r.traces}, ID: id, Parent: id - 1, Service: service, Name: name, Start: start, Duration: model.Some(d)}
	}
	called := start.Add(10 * ms)
	return []model.Span{span(1, "web", r.route, start, 10*ms+r.db), span(2, "web", "call", called, r.db), span(3, "db", "query", called.Add(r.skew), r.db)}
}

// run reports once a second, with ten requests in each.
func (r *traffic) run(seconds int) (policy model.Policy) {
	for range seconds {
		report := r.report
		report.Containers = slices.Clone(report.Containers)
		for i := range 10 {
			spans := r.trace(time.Now().Add(time.Duration(i) * 60 * ms))
			report.Spans, r.pending = append(report.Spans, spans[:2]...), append(r.pending, spans[2])
		}
		if len(r.pending) >= 10*r.batch {
			report.Spans, r.pending = append(report.Spans, r.pending...), nil
		}
		time.Sleep(time.Second)
		policy = r.exchange(report)
	}
	return policy
}

// settle lets every pending trace close.
func (f fixture) settle() {
	for range 4 {
		time.Sleep(10 * time.Second)
		f.exchange(shop())
	}
}

func (f fixture) profile() (p api.Profile) {
	f.t.Helper()
	_, body := f.serve(request{path: api.PathProfile})
	must(f.t, json.Unmarshal([]byte(body), &p))
	return p
}

func (f fixture) shows(path string, words ...string) {
	f.t.Helper()
	_, body := f.serve(request{path: path})
	for _, word := range words {
		if !strings.Contains(body, word) {
			f.t.Errorf("no %q in %s", word, body)
		}
	}
}

func TestACalleeHasAShareBeforeItsTracesCloseAndKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		r.run(5)
		if requests := r.profile().Requests; len(requests) > 0 {
			t.Errorf("open traces were learned from: %+v", requests)
		}
		for second := range 60 {
			if l, _ := r.run(1).Services["shop_db"].Latency.Get(); l.ShareOf != "shop_web" || l.Observed != 20*ms {
				t.Fatalf("after %d s, db has %+v", 6+second, l)
			}
		}
	})
}

func TestLateCalleeIsHealedAndThenLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		db := r.run(40).Services["shop_db"]
		if l, _ := db.Latency.Get(); l.ShareOf != "shop_web" || l.Observed != 20*ms || l.Slack() < 0.8 || db.Sensitivity.Or(0) != 3 || db.Healing.Rule != "" {
			t.Errorf("while all is well, db has %+v", db)
		}
		r.shows(api.PathStatus, `"share_of":"shop_web"`)
		r.shows(api.PathExplain+"?service=db", "its share of the SLO of shop_web")

		r.db = 300 * ms
		if services := r.run(60).Services; services["shop_db"].Healing.Rule != model.RuleStretch || services["shop_web"].Healing.Rule != "" {
			t.Fatalf("with db late, the policy is %+v", services)
		}
		r.shows(api.PathExplain+"?service=web", `"cause":"downstream"`, "shop_db (query) is late")
		r.shows("/metrics", `trimtab_healing_late{service="shop_db"} 1`, `trimtab_healing_services{node="one",rule="stretch"} 1`, `volatility_ratio{entry="web",route="/cart"}`)

		r.db = 20 * ms
		if db := r.run(45).Services["shop_db"]; db.Healing.Rule != "" {
			t.Errorf("after it has recovered, db has %+v", db)
		}
	})
}

func TestSensitivityIsLearnedWhateverTheClocks(t *testing.T) {
	for _, skew := range []time.Duration{0, time.Hour, -time.Hour, 4 * time.Second, -4 * time.Second} {
		for throttledTakes, want := range map[time.Duration]int{20 * ms: 1, 60 * ms: 2} {
			synctest.Test(t, func(t *testing.T) {
				r := newTraffic(open(t, t.TempDir()))
				r.skew, r.batch = skew, 10
				for range 4 {
					r.db, r.report.Containers[1].Usage = 20*ms, model.Some(model.Usage{})
					r.run(10)
					r.db, r.report.Containers[1].Usage = throttledTakes, model.Some(model.Usage{Throttled: 0.8})
					r.run(10)
				}
				if got := r.run(1).Services["shop_db"].Sensitivity.Or(0); got != want {
					t.Errorf("skew %v, %v when throttled: S is %d, want %d", skew, throttledTakes, got, want)
				}
			})
		}
	}
}

func TestStagesAreJoinedWithResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		replica := r.report.Containers[1]
		replica.ID, replica.Usage = "replica", model.Some(model.Usage{CPU: 0.25, Memory: 10 * model.MiB})
		r.report.Host.CPUs, r.report.Containers, r.skew = "0-3", append(r.report.Containers, replica), time.Hour
		for second := range model.Bytes(20) {
			// Its container restarts halfway.
			traffic := model.Traffic{Received: second % 10 * 1000, Sent: second % 10 * 500}
			r.report.Containers[1].Usage = model.Some(model.Usage{CPU: 0.5, Memory: 30 * model.MiB, Traffic: model.Some(traffic)})
			r.run(1)
		}
		stages := r.restart().profile().Requests[0].Stages
		for i, want := range []profile.Resources{
			{CPU: 0.25, Memory: 64 * model.MiB, HostLoad: model.Some(0.25)},
			{CPU: 0.375, Memory: 20 * model.MiB, Network: model.Some[model.Bytes](1500), HostLoad: model.Some(0.25)},
		} {
			if got := stages[i].Resources; got != model.Some(want) {
				t.Errorf("%s has %+v, want %+v", stages[i].Service, got, want)
			}
		}
	})
}

func TestInnerSpansStopCountingOnceTracesAreKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		r.run(1)
		r.settle()
		// Each comes without its parent.
		for _, span := range r.trace(time.Now()) {
			report := shop()
			report.Spans = []model.Span{span}
			r.exchange(report)
		}
		if services := r.state.Snapshot().Services; services["shop_web"].Spans != 1 || services["shop_db"].Spans != 1 {
			t.Errorf("one request counts as %+v", services)
		}
	})
}

func TestProfilesSurviveAStopAKillAndDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		r.run(1)
		r.route = "/search"
		r.run(1)
		r.settle()
		want := r.profile().Profile

		// A copy of the open file is what a kill would leave.
		file, err := os.ReadFile(filepath.Join(r.dir, store.FileName))
		must(t, err)
		killed := t.TempDir()
		must(t, os.WriteFile(filepath.Join(killed, store.FileName), file, 0o600))
		after := open(t, killed)
		if got := after.profile().Profile; len(got.Requests) != 2 || !reflect.DeepEqual(got, want) {
			t.Errorf("after a kill the profile is %+v, want %+v", got, want)
		}
		if got := after.exchange(shop()).Services["shop_db"]; !got.Sensitivity.Known() {
			t.Errorf("after a kill db has %+v", got)
		}

		r.run(1)
		f := r.restart()
		if got := f.profile().Requests; len(got) != 2 || got[0].Count != 20 {
			t.Errorf("after a stop with traces pending, the requests are %+v", got)
		}

		key := sha256.Sum256(fmt.Appendf(nil, "%q %q", want.Requests[0].Service, want.Requests[0].Route))
		must(t, f.db().Update(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte(store.Profiles))
			return bucket.Put(key[:], bytes.ReplaceAll(bucket.Get(key[:]), []byte("query"), []byte("qUery")))
		}))
		f = f.restart()
		if got := f.profile().Requests; len(got) != 1 || got[0].Route != "/search" {
			t.Errorf("with one damaged, the requests are %+v", got)
		}
		f.shows(api.PathStatus, "1 of the request types", "checksum")
		if problems := f.restart().views.Status().Problems; len(problems) > 0 {
			t.Errorf("the damage outlasts another restart: %v", problems)
		}
	})
}

func TestTraceLimitsAreCountedAndNamed(t *testing.T) {
	learning := func(types, stages int) profile.Limits {
		return profile.Limits{RequestTypes: types, Stages: stages, History: 10, Latencies: 10}
	}
	for limit, c := range map[string]struct {
		Config
		traces int64
	}{
		"max-trace-spans":   {Config{Traces: tracing.Limits{TraceSpans: 2}}, 2},
		"max-trace-depth":   {Config{Traces: tracing.Limits{Depth: 2}}, 2},
		"max-stages":        {Config{Learning: learning(9, 2)}, 1},
		"max-services":      {Config{MaxServices: 1}, 1},
		"max-request-types": {Config{Learning: learning(1, 9)}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := fixture{t: t, metrics: prometheus.NewPedanticRegistry()}
			c.StateDir, c.Log, c.Metrics = t.TempDir(), slog.New(slog.DiscardHandler), f.metrics
			var err error
			f.Coordinator, err = Open(c.Config)
			must(t, err)
			defer f.Close()
			r, report := newTraffic(f), shop()
			report.Spans = slices.Concat(r.trace(time.Now()), r.trace(time.Now()))
			if report.Spans[3].Name = "/search"; limit == "max-services" {
				report.Spans[3].Service = "db"
			}
			f.exchange(report)
			f.settle()
			f.shows(api.PathStatus, "raise --"+limit, fmt.Sprintf(`"rejected":%d,`, 3*c.traces))
			if c.traces > 0 {
				f.shows("/metrics", fmt.Sprintf("trimtab_traces_rejected_total{limit=%q} %d", limit, c.traces))
			}
		})
	}
}

// BenchmarkLearning is one second of 1,000 traces, each of three spans.
func BenchmarkLearning(b *testing.B) {
	r, now := newTraffic(open(b, b.TempDir())), time.Now()
	r.exchange(r.report)
	b.ReportAllocs()
	for b.Loop() {
		report := r.report
		for range 1000 {
			report.Spans = append(report.Spans, r.trace(now)...)
		}
		now = now.Add(time.Second)
		r.profiler.Observe(now, &report, state.Observed{Names: r.state.Names()}, r.state.Latencies)
	}
}
