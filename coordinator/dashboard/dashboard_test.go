package dashboard_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/scaler"
	"trimtab/test/browser"
)

// tag would run a script, break an address and end a quotation, if it were anything but text.
const tag = `<img src=x onerror="window.ran=1">&#?`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) (*coordinator.Coordinator, http.Handler) {
	metrics := prometheus.NewRegistry()
	// The paper's policy uses a model as soon as it is trained.
	c, err := coordinator.Open(coordinator.Config{StateDir: dir, Scaler: scaler.Config{Policy: scaler.Paper, Window: 2 * time.Second}, Log: slog.New(slog.DiscardHandler), Metrics: metrics})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c, c.Server(metrics, func() error { return nil }).Handler
}

// second is one second of a host on which tag calls db, and is late if it is starved.
func second(n int, starved bool) model.Report {
	now, took, usage := time.Now(), 40*time.Millisecond, model.Usage{CPU: 0.1 + model.Cores(n%7)/50, Memory: 90 * model.MiB}
	container := func(name string) model.ContainerReport {
		c := model.ContainerReport{
			ID: name, Name: name + "_1", Service: name, ShortName: name, Managed: true, Labels: model.Labels{Enable: true, Class: model.Gold}, Usage: model.Some(usage),
			Limits: model.Limits{CPU: model.LimitOf[model.Cores](0.5), Memory: model.LimitOf(256 * model.MiB)},
		}
		c.Declared.CPU, c.Declared.Memory = model.LimitOf[model.Cores](1), c.Limits.Memory
		return c
	}
	r := model.Report{Node: "host" + tag, Mode: model.ModeEnforce, Host: model.Host{CPUs: "0-3", Memory: 8 * model.GiB}, Containers: []model.ContainerReport{container(tag), container("db")}}
	web := &r.Containers[0]
	if web.Labels.SLO = model.Some(model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond}); starved {
		took, web.Usage = 300*time.Millisecond, model.Some(model.Usage{CPU: 0.5, Throttled: 0.6, Memory: usage.Memory})
		web.Problems = []model.Problem{{Code: model.ProblemCPUCeiling, Message: "at its ceiling " + tag}}
		r.Actions = []model.Action{{Time: now, Name: web.Name, Service: tag, Outcome: model.OutcomeApplied, Decision: model.Decision{
			Knob: model.KnobCPU, Rule: model.RuleGrow, Cause: model.CauseCPU, From: model.Limits{CPU: model.LimitOf[model.Cores](0.25)}, To: web.Limits, Reason: "throttled " + tag,
		}}}
	}
	r.Containers[1].Timed = true
	r.Packets = []model.PacketReading{{Container: "db", Time: now, Packets: model.Packets{Ports: []model.PortTimings{{Port: 5432, Timings: model.Timings{Succeeded: model.Histogram{{Duration: 7 * time.Millisecond, Count: 10}}}}}}}}
	for i := range 10 {
		trace := model.TraceID{High: uint64(n), Low: uint64(i + 1)}
		r.Spans = append(r.Spans,
			model.Span{Trace: trace, ID: 1, Service: tag, Name: "/cart" + tag, Kind: model.KindServer, Start: now.Add(-took), Duration: model.Some(took)},
			model.Span{Trace: trace, ID: 2, Parent: 1, Service: "db", Name: "query", Kind: model.KindServer, Start: now.Add(-took / 2), Duration: model.Some(5 * time.Millisecond)})
	}
	db := netip.MustParseAddrPort("172.18.0.3:5432")
	r.Time, r.Containers[1].Addresses = now, []model.Address{{IP: db.Addr()}}
	r.Packets = append(r.Packets, model.PacketReading{Container: "client", Service: "client" + tag, Time: now, Packets: model.Packets{Calls: []model.CallTimings{
		{Peer: db, Timings: model.Timings{Succeeded: model.Histogram{{Duration: 5 * time.Millisecond, Count: 10}}}},
		{Peer: netip.MustParseAddrPort("198.51.100.1:443"), Timings: model.Timings{Unanswered: model.Histogram{{Duration: time.Second, Count: 2}}}},
	}}})
	return r
}

// busyShop returns a site whose coordinator has learned a model, and goes on getting reports.
func busyShop(t *testing.T) (site http.Handler, dir string) {
	dir = t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		c, _ := open(t, dir)
		for n := range 400 {
			time.Sleep(time.Second)
			_, err := c.Exchange(t.Context(), second(n, n/40%2 == 0))
			must(t, err)
		}
	})
	c, site := open(t, dir)
	var feed sync.WaitGroup
	t.Cleanup(feed.Wait)
	feed.Go(func() {
		for n := 1000; t.Context().Err() == nil; n++ {
			_, _ = c.Exchange(t.Context(), second(n, true)) // if these fail, no page shows what it should
			_, _ = c.Routes(t.Context(), route.Report{ID: "g", Node: "edge", Demand: 540, Classes: []string{"gold", tag}, Queues: []route.Queue{
				{Service: tag, Replicas: 2, Load: admission.Load{InFlight: 6, Limit: model.Some(6.0), Waiting: []int{0, 4321}}},
			}})
			time.Sleep(time.Second)
		}
	})
	return site, dir
}

// lookAt checks a page on a desktop and on a phone. Drawn selects an element that it must have.
func lookAt(tab browser.Tab, name, address, drawn string, words ...string) {
	tab.Visit(address, words...)
	tab.Holds(`document.querySelector('` + drawn + `') && !document.querySelector('main img') && !window.ran && !/NaN|undefined|null|Infinity|\[object/.test(document.querySelector('main').innerHTML)`)
	tab.Holds(`performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin))`)
	tab.Shoot(name)
	tab.Look(360, "dark")
	tab.Holds(`document.documentElement.scrollWidth <= 360 && parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 64`)
	tab.Shoot(name + "-phone")
	tab.Look(1280, "light")
}

func TestEveryPage(t *testing.T) {
	t.Parallel()
	site, dir := busyShop(t)
	tab := browser.Open(t, site)
	service := "service?name=" + url.QueryEscape(tag)
	for _, page := range []struct {
		address, drawn string
		words          []string
	}{
		{"overview", ".bar", []string{tag + " misses its SLO", "trimtab manage '" + tag + "'", "SLO attainment", "/ 4.00 cores", "none, limited by " + tag, "0.50 / 0.50", "throttled " + tag}},
		{service, "circle.mark", []string{"cause: cpu", "Why the model gives a miss", "SHAP values", "SLO 200 ms", "limit 256 MiB", "cpu 0.25 → 0.50"}},
		{"service?name=db", ".line.used", []string{"Requests a second", "7.1 ms", "packets", "trimtab.slo=15ms"}},
		{"graphs", ".edge.critical", []string{tag + " /cart<img", "Critical path", "query", "Service map", "client" + tag, "198.51.100.1:443 2 unanswered"}},
		{"hosts", ".bar", []string{"host" + tag, "2 of 2", "/ 4", "180 MiB / 8 GiB", "nothing to place"}},
		{"gateway", ".bad .bar", []string{"On edge", "540", "Waiting, " + tag, "4321", "full"}},
	} {
		name, _, _ := strings.Cut(page.address, "?")
		lookAt(tab, name, page.address, page.drawn, page.words...)
	}

	t.Log("by keyboard: past the header to the first concern, whose focus outlasts an update")
	tab.Visit("overview", "its SLO")
	tab.Type(strings.Repeat(kb.Tab, 7))
	tab.Holds(`(window.seen ??= document.querySelector('.changes').innerText) !== document.querySelector('.changes').innerText`)
	tab.Type(kb.Enter)
	tab.Shows("SHAP values")
	tab.Type(strings.Repeat(kb.Tab, 2) + kb.Enter + strings.Repeat(kb.Tab, 6) + kb.ArrowLeft)
	tab.Holds(`document.querySelector('.picker [aria-current]').innerText === '1h' && document.querySelector('.plot .cursor')`)

	t.Log("a label says where it came from")
	token, err := api.ReadToken(filepath.Join(dir, api.AdminTokenFile))
	must(t, err)
	manage := httptest.NewRequest(http.MethodPost, api.PathManage, strings.NewReader(`{"service": "db", "labels": {"slo": "150ms"}}`))
	manage.Header.Set("Authorization", "Bearer "+token)
	site.ServeHTTP(httptest.NewRecorder(), manage)
	tab.Visit("service?name=db", "Set by", "150ms", "trimtab manage")
	tab.Shoot("labels")
}

func TestEmptyPagesSayWhatToDo(t *testing.T) {
	c, site := open(t, t.TempDir())
	var down atomic.Bool
	tab := browser.Open(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		site.ServeHTTP(w, r)
	}))
	tab.Visit("graphs", "No calls", "No trace has arrived", "9411")
	tab.Visit("hosts", "systemctl enable --now trimtab-agent")
	tab.Visit("gateway", "gateway-listen")
	tab.Visit("service?name=web", "no containers are running", "See all services")
	tab.Visit("nonsense?range=__proto__", "trimtab doctor", "Start any container", "No limit has changed")
	tab.Shoot("empty")

	down.Store(true)
	tab.Shows("does not answer", "what you see is from", "Start any container")
	down.Store(false)
	tab.Holds(`!document.querySelector('#trouble').innerText`)

	t.Log("what is unknown is neither met nor zero")
	unknown := second(0, false)
	unknown.Spans, unknown.Packets, unknown.Containers[0].Usage = nil, nil, model.Optional[model.Usage]{}
	for page, word := range map[string]string{"overview": "not measured", "hosts": "– / 4"} {
		_, err := c.Exchange(t.Context(), unknown)
		must(t, err)
		tab.Visit(page, word)
	}
}

func TestStoppedAndFailingServicesNeedAttention(t *testing.T) {
	c, site := open(t, t.TempDir())
	r := second(0, false)
	for i := range r.Spans {
		r.Spans[i].Failed = true
	}
	db := r.Containers[1]
	db.Usage, db.Problems = model.Optional[model.Usage]{}, []model.Problem{{Code: model.ProblemDown, Message: "exited with 137"}}
	r.Containers, r.Stopped = r.Containers[:1], []model.StoppedContainer{{ContainerReport: db, State: model.StateDown}}
	r.OOMKills = []model.OOMKills{{Service: "db", Count: 1, Last: r.Time, Limit: model.Some(256 * model.MiB)}}
	tab := browser.Open(t, site)
	for page, words := range map[string][]string{
		"overview":        {tag + " fails requests", "100% failing", "db is down", "exited with 137", "lack of memory"},
		"service?name=db": {"cause: memory", "exited with 137"},
		"hosts":           {"1 of 1"},
	} {
		_, err := c.Exchange(t.Context(), r)
		must(t, err)
		tab.Visit(page, words...)
		tab.Holds(`!/NaN|undefined|null|\[object/.test(document.querySelector('main').innerHTML)`)
	}
}

// Only a Swarm has such a service, so its explanation is made up here.
func TestAServiceThatNeverStartedHasAPage(t *testing.T) {
	_, site := open(t, t.TempDir())
	tab := browser.Open(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != api.PathExplain {
			site.ServeHTTP(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(api.Explanation{Service: "mail", Reason: "Swarm ran none of its tasks", Containers: []api.Container{}})
	}))
	tab.Visit("service?name=mail", "down", "Swarm ran none of its tasks", "No readings")
}

func TestAnotherHostIsAskedForTheToken(t *testing.T) {
	dir := t.TempDir()
	_, site := open(t, dir)
	tab := browser.Open(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = "192.0.2.1:1234"
		site.ServeHTTP(w, r)
	}))
	token, err := api.ReadToken(filepath.Join(dir, api.ReadTokenFile))
	must(t, err)
	tab.Visit("hosts", "wants a token")
	tab.Type(strings.Repeat(kb.Tab, 7) + "x" + kb.Enter)
	tab.Shows("That token was refused")
	tab.Type(kb.Backspace + token + kb.Enter)
	tab.Shows("Placement plan")
}
