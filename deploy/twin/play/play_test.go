package play

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/reporter/recorder"

	"trimtab/internal/load"
	"trimtab/model/profile"
	"trimtab/test/testenv"
	"trimtab/tracing"
)

// start plays every service of an application on loopback.
func start(t *testing.T, app *Application, sampling float64) (*recorder.ReporterRecorder, map[string]*httptest.Server) {
	t.Helper()
	spans, servers := recorder.NewReporter(), map[string]*httptest.Server{}
	app.Addresses = map[string]string{}
	for _, name := range app.Services() {
		handler, err := app.Handler(name, Options{Spans: spans, Sampling: sampling, Bytes: 100})
		if err != nil {
			t.Fatal(err)
		}
		servers[name] = httptest.NewUnstartedServer(handler)
		app.Addresses[name] = servers[name].Listener.Addr().String()
	}
	for _, server := range servers {
		server.Start()
		t.Cleanup(server.Close)
	}
	return spans, servers
}

func open(t *testing.T, name string) *Application {
	t.Helper()
	app, err := Open(name)
	if err != nil {
		t.Fatal(err)
	}
	return app
}

func send(t *testing.T, app *Application, requests int) {
	t.Helper()
	request := app.Mix(http.DefaultClient, 1)
	for n := range requests {
		if err := request(t.Context(), n); err != nil {
			t.Fatal(err)
		}
	}
}

func analyze(t *testing.T, spans []model.SpanModel) profile.Profile {
	t.Helper()
	data, err := json.Marshal(spans)
	if err != nil {
		t.Fatal(err)
	}
	limits := profile.DefaultLimits()
	limits.History = 1000
	analyzer := tracing.NewAnalyzer(tracing.DefaultLimits(), limits)
	if err := analyzer.Read("the twin", bytes.NewReader(data)); err != nil {
		t.Fatal(err)
	}
	return analyzer.Finish().Profile
}

// outline returns the stages by their paths from the entry, and for each the
// calls that it is after. Unlike indexes, those do not depend on which of two
// parallel calls happened to start first. Zipkin's names are in lower case.
func outline(stages []profile.Stage) (byPath map[string]profile.Stage, after map[string][]string) {
	byPath, after = map[string]profile.Stage{}, map[string][]string{}
	paths := make([]string, len(stages))
	for i, s := range stages {
		paths[i] += strings.ToLower(fmt.Sprintf(" > %s %s", s.Service, s.Operation))
		for _, taken := byPath[paths[i]]; taken; _, taken = byPath[paths[i]] {
			paths[i] += "'"
		}
		byPath[paths[i]] = s
		for _, before := range s.After {
			after[paths[i]] = append(after[paths[i]], paths[before])
		}
		slices.Sort(after[paths[i]])
		for _, call := range s.Calls {
			paths[call] = paths[i]
		}
	}
	return byPath, after
}

// near allows four standard errors. The draws are seeded, so it is not chance
// whether a test passes.
func near(got, want float64, samples int) bool {
	return math.Abs(got-want) <= 4*math.Sqrt(want*(1-want)/float64(samples))
}

func compare(want, got profile.Request) error {
	wanted, wantedAfter := outline(want.Stages)
	found, foundAfter := outline(got.Stages)
	if len(found) != len(wanted) || got.Partial+got.Failed > 0 {
		return fmt.Errorf("%d stages of %d, with %d traces partial and %d failed", len(found), len(wanted), got.Partial, got.Failed)
	}
	for path, w := range wanted {
		switch f, ok := found[path]; {
		case !ok || f.Untraced != w.Untraced || f.Async != w.Async:
			return fmt.Errorf("%s is %+v, want %+v", path, f, w)
		case !slices.Equal(foundAfter[path], wantedAfter[path]):
			return fmt.Errorf("%s is after %q, want %q", path, foundAfter[path], wantedAfter[path])
		case !near(f.Share, w.Share, int(float64(f.Own.Samples)/f.Share)):
			return fmt.Errorf("%s has a share of %.2f, want %.2f", path, f.Share, w.Share)
		// A busy machine can only add to a time.
		case f.Own.P50 < w.Own.P10-0.002:
			return fmt.Errorf("%s has own times of %+v, want %+v", path, f.Own, w.Own)
		}
	}
	return nil
}

func checkRoundTrip(t *testing.T, app *Application, requests int) {
	t.Helper()
	recorded, _ := start(t, app, 1)
	send(t, app, requests)
	var spans []model.SpanModel
	// Asynchronous calls may still be running.
	testenv.Eventually(t, "the spans give the profile", func() error {
		spans = append(spans, recorded.Flush()...)
		got := analyze(t, spans).Requests
		for _, want := range app.Requests {
			i := slices.IndexFunc(got, func(r profile.Request) bool { return strings.EqualFold(r.Name(), want.Name()) })
			if i < 0 || len(got) != len(app.Requests) {
				return fmt.Errorf("%s is not one of just %d request types", want.Name(), len(app.Requests))
			}
			if !near(float64(got[i].Count)/float64(requests), float64(want.Count)/float64(app.count()), requests) {
				return fmt.Errorf("%s is %d of %d requests", want.Name(), got[i].Count, requests)
			}
			if err := compare(want, got[i]); err != nil {
				return fmt.Errorf("%s: %w", want.Name(), err)
			}
		}
		return nil
	})
}

func TestRoundTripOfTheTwins(t *testing.T) {
	t.Run("socialnetwork", func(t *testing.T) { checkRoundTrip(t, open(t, "socialnetwork"), 250) })
	t.Run("trainticket", func(t *testing.T) { checkRoundTrip(t, open(t, "trainticket"), 120) })
}

// randomTree makes its calls in rounds that fork and join. Of other orders,
// traces cannot tell a call that waits from one that always happens to be later.
func randomTree(random *rand.Rand, operation string, depth int) *tree {
	own := profile.Millis(0.05 + 0.1*random.Float64())
	n := &tree{Stage: profile.Stage{
		Service: string(rune('a' + random.IntN(4))), Operation: operation, Share: 1,
		Own: profile.Distribution{Min: own, P10: own, P50: own, P90: 2 * own, P99: 2 * own, Max: 2 * own},
	}}
	var previous []int
	for range min(depth, 1+random.IntN(3)) {
		var round []int
		for range 1 + random.IntN(2) {
			callee := randomTree(random, operation+string(rune('g'+len(n.callees))), random.IntN(depth))
			callee.After, callee.Share = previous, []float64{1, 1, 0.8, 0.6}[random.IntN(4)]
			switch random.IntN(5) {
			case 0:
				callee.Untraced, callee.callees = true, nil
			case 1:
				callee.Async = true
			}
			if !callee.Async {
				round = append(round, len(n.callees))
			}
			n.callees = append(n.callees, callee)
		}
		if round != nil {
			previous = round
		}
	}
	return n
}

func TestRoundTripOfRandomGraphs(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			entry := randomTree(rand.New(rand.NewPCG(seed, 0)), "/r", 3)
			request := profile.Request{Service: entry.Service, Route: entry.Operation, Count: 1, Stages: entry.appendStages(nil, nil)}
			checkRoundTrip(t, &Application{Profile: profile.Profile{Requests: []profile.Request{request}}}, 60)
		})
	}
}

func TestSamplingKeepsTracesWhole(t *testing.T) {
	app := open(t, "socialnetwork")
	app.Requests = app.Requests[:1]
	spans, _ := start(t, app, 0.5)
	send(t, app, 60)
	got := analyze(t, spans.Flush()).Requests[0]
	if got.Count == 60 || got.Estimated != 2*got.Count || got.Partial > 0 ||
		slices.ContainsFunc(got.Stages, func(s profile.Stage) bool { return s.Share != 1 }) {
		t.Errorf("half of 60 requests gave %+v", got)
	}
}

func TestFaultsAreAnswered(t *testing.T) {
	app := open(t, "trainticket")
	_, servers := start(t, app, 1)
	for _, path := range []string{"/?request=2&stage=0", "/?request=0&stage=99", "/?request=0&stage=-1", "/?request=0&stage=1", "/?request=x&stage=0", "/"} {
		err := load.Get(http.DefaultClient, servers["ts-gateway-service"].URL+path)(t.Context(), 0)
		if err == nil || !strings.Contains(err.Error(), "404") {
			t.Errorf("%s gave %v, want 404", path, err)
		}
	}
	servers["ts-order-other-service"].Close()
	if err := app.Check(t.Context(), http.DefaultClient); err == nil || !strings.Contains(err.Error(), `cheapest"`) {
		t.Errorf("without a service that only getCheapest needs, got %v", err)
	}
}

func TestOpenRefusesWhatCannotBePlayed(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":1}`: "count above zero",
		`{"version":1,"requests":[{"count":1,"stages":[{"calls":[0]}]}]}`: "must be a later stage",
	} {
		path := filepath.Join(t.TempDir(), "profile.json")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}
