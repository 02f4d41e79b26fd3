package gateway

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/test/testenv"
)

// rig is a gateway on loopback, in front of real HTTP servers.
type rig struct {
	*testing.T
	g    *Gateway
	addr string
	// stop begins the drain, and stopped is closed at its end.
	stop    context.CancelFunc
	stopped chan struct{}
	client  *http.Client
}

func newRig(t *testing.T, change func(*Config), backends ...route.Backend) *rig {
	return newRigWith(t, change, func(context.Context, route.Report) (route.Table, error) { return route.Table{Backends: backends}, nil })
}

func withTickets(c *Config) { c.Tickets = TicketsAlways }

func newRigWith(t *testing.T, change func(*Config), source Source) *rig {
	classes, _ := route.ParseClasses("gold=5,silver=3,bronze=2")
	rules, _ := route.ParseRules("gold=/gold, bronze=/bronze, unqueued=/poll")
	config := Config{
		Classes: classes, Rules: rules, Discipline: admission.CarryOn, MaxWaiting: 100, MaxRequests: 1000, Drain: time.Minute,
		Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewPedanticRegistry(),
	}
	if change != nil {
		change(&config)
	}
	ctx, stop := context.WithCancel(t.Context())
	r := &rig{T: t, stop: stop, stopped: make(chan struct{}), client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	r.g, err = New(config)
	r.must(err)
	r.g.began = r.g.began.Add(-time.Minute) // which leaves fill a past to work in
	r.addr = listener.Addr().String()
	go func() {
		defer close(r.stopped)
		if err := r.g.Serve(ctx, listener, source); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		<-r.stopped
		r.g.mu.Lock()
		defer r.g.mu.Unlock()
		if len(r.g.live)+len(r.g.openBy) > 0 || r.g.queuedOrInFlight() > 0 {
			t.Errorf("%d requests are still open, and %d hold a place", len(r.g.live), r.g.queuedOrInFlight())
		}
	})
	testenv.Eventually(t, "the gateway has its routes", r.g.Healthy)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// service has a replica for each handler, and is public at NAME.example if host is set.
func service(t *testing.T, name string, host bool, handlers ...http.HandlerFunc) route.Backend {
	b := route.Backend{Service: "shop_" + name, ShortName: name, Class: model.Silver, SLO: model.Some(model.SLO{Quantile: 0.99, Target: time.Hour})}
	if host {
		b.Hosts = []string{name + ".example"}
	}
	for _, handler := range handlers {
		server := httptest.NewUnstartedServer(handler)
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		if server.Start(); handler == nil {
			server.Close()
		}
		t.Cleanup(server.Close)
		b.Replicas = append(b.Replicas, route.Replica{Addrs: []netip.AddrPort{netip.MustParseAddrPort(server.Listener.Addr().String())}})
	}
	return b
}

type answer struct {
	status int
	header http.Header
	body   string
}

// do takes a target such as "POST web.example/cart", and headers as "Name: value". A request that fails has status 0.
func (r *rig) do(ctx context.Context, target string, body io.Reader, headers ...string) answer {
	method, url, _ := strings.Cut(target, " ")
	host, path, _ := strings.Cut(url, "/")
	request, err := http.NewRequestWithContext(ctx, method, "http://"+r.addr+"/"+path, body)
	if err != nil {
		return answer{body: err.Error()}
	}
	request.Host = host
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (r *rig) get(url string, headers ...string) answer {
	return r.do(context.Background(), "GET "+url, nil, headers...)
}

// from makes a request as if it came from an address.
func (r *rig) from(client, host string, headers ...string) answer {
	request, recorder := httptest.NewRequest(http.MethodGet, "http://"+host+"/", nil), httptest.NewRecorder()
	request.RemoteAddr = client + ":1234"
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	r.g.ServeHTTP(recorder, request)
	return answer{recorder.Code, recorder.Header(), recorder.Body.String()}
}

// later sends a request in the background.
func (r *rig) later(url string, headers ...string) <-chan answer {
	answered := make(chan answer, 1)
	go func() { answered <- r.get(url, headers...) }()
	return answered
}

func (r *rig) want(a answer, status int, body string) {
	r.Helper()
	if a.status != status || !strings.Contains(a.body, body) {
		r.Fatalf("got %d %q, want %d %q", a.status, a.body, status, body)
	}
}

// holds waits until shop_web has some requests in flight, and some of gold, silver and bronze waiting.
func (r *rig) holds(inFlight int, waiting ...int) {
	r.Helper()
	testenv.Eventually(r.T, fmt.Sprint(inFlight, " are in flight and ", waiting, " wait"), func() error {
		r.g.mu.Lock()
		defer r.g.mu.Unlock()
		if load := r.g.directory.backends["shop_web"].entry.Load(); load.InFlight != inFlight || !slices.Equal(load.Waiting, waiting) {
			return fmt.Errorf("%+v", load)
		}
		return nil
	})
}

// fill teaches admission that shop_web takes one request at a time.
func (r *rig) fill() {
	g := r.g
	g.mu.Lock()
	defer g.mu.Unlock()
	web, e, now := g.directory.backends["shop_web"], g.admission.NewEntry(), g.now()-10*time.Second
	e.SLO = model.Some(model.SLO{Quantile: 0.99, Target: time.Microsecond})
	arrive := func() []*admission.Request {
		pair := []*admission.Request{{Entry: e}, {Entry: e}}
		g.admission.Arrive(now, pair[0])
		g.admission.Arrive(now, pair[1])
		return pair
	}
	for range 3 {
		pair := arrive()
		now += 100 * time.Microsecond
		g.admission.Finish(now, pair[0])
		g.admission.Finish(now, pair[1])
	}
	// The second of this pair waits until the probe of the limit has ended.
	pair := arrive()
	g.planner.Advance(now + time.Second)
	g.planner.Advance(g.now())
	g.admission.Leave(g.now(), pair[0])
	if e.SLO, web.entry = web.entry.SLO, e; e.Load().Limit != model.Some(1.0) || g.queuedOrInFlight() > 0 {
		r.Fatalf("the entry is not full: %+v", e.Load())
	}
}

// gate is a handler that notes each path, and holds requests for /hold until it is opened.
type gate struct {
	opened chan struct{}
	open   func()
	mu     sync.Mutex
	seen   []string
}

func newGate(t *testing.T) *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) serve(_ http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	g.seen = append(g.seen, r.URL.Path)
	g.mu.Unlock()
	if r.URL.Path == "/hold" {
		<-g.opened
	}
}

func (g *gate) paths() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.seen)
}

// echo answers with the request as it came.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header()["Baggage"] = r.Header["Baggage"]
	fmt.Fprintf(w, "%s %s %s%s\n", r.Proto, r.Method, r.Host, r.RequestURI)
	_ = r.Header.Write(w)
	_, _ = w.Write(body)
}

// http2 returns a client that speaks HTTP/2 without TLS.
func (r *rig) http2() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	context.AfterFunc(r.Context(), transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}
