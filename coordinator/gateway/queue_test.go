package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/route"
	"trimtab/model/vmlp"
	"trimtab/test/testenv"
)

// full returns a gateway whose service is busy with the one request that it can take.
func full(t *testing.T, change func(*Config), slo time.Duration) (*rig, *gate) {
	g := newGate(t)
	web := service(t, "web", true, g.serve)
	web.SLO = model.Some(model.SLO{Quantile: 0.99, Target: slo})
	r := newRig(t, change, web)
	r.fill()
	r.later("web.example/hold")
	r.holds(1, 0, 0, 0)
	return r, g
}

func TestWithRoomToSpareNothingWaits(t *testing.T) {
	r := newRig(t, nil, service(t, "web", true, newGate(t).serve))
	for range 200 {
		r.later("web.example/hold")
	}
	r.holds(200, 0, 0, 0)
}

func TestAFullServiceIsServedByClass(t *testing.T) {
	r, g := full(t, nil, time.Hour)
	var answers []<-chan answer
	for path, n := range map[string]int{"/bronze": 3, "/silver": 9, "/gold": 2} {
		for range n {
			answers = append(answers, r.later("web.example"+path))
		}
	}
	r.holds(1, 2, 9, 3)
	r.want(r.get("web.example/poll"), 200, "")
	g.open()
	for _, a := range answers {
		r.want(<-a, 200, "")
	}
	if got := g.paths(); len(got) != 16 || strings.Join(got[:4], "") != "/hold/poll/gold/gold" {
		t.Errorf("the service saw %q", got)
	}
}

func TestRefusalsSayWhenToComeBack(t *testing.T) {
	refused := func(r *rig, a answer, code string) {
		t.Helper()
		if r.want(a, 503, ""); a.header.Get("Retry-After") == "" || a.header.Get("X-Trimtab-Refusal") != code {
			t.Errorf("got %v, want %s", a.header, code)
		}
	}
	r, _ := full(t, nil, 50*time.Millisecond)
	var a answer
	testenv.Eventually(t, "a request is shed", func() error {
		r.later("web.example/hold")
		if a = r.get("web.example/"); a.status != 503 {
			return errors.New(a.body)
		}
		return nil
	})
	refused(r, a, "shed")
	if problems := route.Shedding([]route.Report{r.g.report()}); len(problems) != 1 || !strings.Contains(problems[0].Message, "shop_web") {
		t.Errorf("the problems are %+v", problems)
	}

	r, _ = full(t, func(c *Config) { c.MaxWaiting, c.MaxRequests = 1, 3 }, time.Hour)
	r.later("web.example/bronze")
	r.holds(1, 0, 0, 1)
	refused(r, r.get("web.example/bronze"), "queue-full")
	r.later("web.example/gold")
	r.holds(1, 1, 0, 1)
	refused(r, r.get("web.example/"), "max-requests")
}

func TestARequestThatHangsDoesNotKeepOthersOut(t *testing.T) {
	r, _ := full(t, nil, 50*time.Millisecond)
	testenv.Eventually(t, "another is served beside it", func() error {
		if a := r.get("web.example/"); a.status != 200 {
			return errors.New(a.body)
		}
		return nil
	})
	r.holds(1, 0, 0, 0)
}

func TestOneClientCannotTakeEveryRequest(t *testing.T) {
	r := newRig(t, func(c *Config) { c.MaxRequests = 20 }, service(t, "web", true, newGate(t).serve))
	for range 18 {
		r.later("web.example/hold")
	}
	r.holds(18, 0, 0, 0)
	r.want(r.get("web.example/"), 503, "max-requests")
	other := httptest.NewRecorder()
	if r.g.ServeHTTP(other, httptest.NewRequest(http.MethodGet, "http://web.example/", nil)); other.Code != 200 {
		t.Errorf("another client got %d", other.Code)
	}
}

func TestAClientThatLeavesFreesItsPlace(t *testing.T) {
	r, g := full(t, nil, time.Hour)
	for _, body := range []io.Reader{nil, strings.NewReader("order")} {
		ctx, leave := context.WithCancel(t.Context())
		go r.do(ctx, "POST web.example/gone", body)
		r.holds(1, 0, 1, 0)
		leave()
		r.holds(1, 0, 0, 0)
	}
	g.open()
	if r.want(r.get("web.example/next"), 200, ""); strings.Join(g.paths(), "") != "/hold/next" {
		t.Errorf("the service saw %q", g.paths())
	}
}

func TestASlowUploadSaysNothingOfTheService(t *testing.T) {
	web := service(t, "web", true, echo)
	web.SLO = model.Some(model.SLO{Quantile: 0.99, Target: 10 * time.Millisecond})
	r := newRig(t, nil, web)
	answered := make(chan answer)
	var senders []*io.PipeWriter
	for range 12 {
		body, sender := io.Pipe()
		senders = append(senders, sender)
		go func() { answered <- r.do(t.Context(), "POST web.example/", body) }()
		fmt.Fprint(sender, strings.Repeat("slow ", 2000))
	}
	r.holds(12, 0, 0, 0)
	time.Sleep(50 * time.Millisecond)
	for _, sender := range senders {
		fmt.Fprint(sender, "upload")
		sender.Close()
		r.want(<-answered, 200, "slow upload")
	}
	if q := r.g.report().Queues[0]; q.Limit.Known() {
		t.Errorf("got %+v", q)
	}
}

func TestInnerCallsPassTheQueueAndForgeriesDoNot(t *testing.T) {
	g, tickets := newGate(t), make(chan string, 100)
	web := service(t, "web", true, func(w http.ResponseWriter, r *http.Request) {
		tickets <- "Baggage: " + r.Header.Get("Baggage")
		g.serve(w, r)
		echo(w, r)
	})
	secret := func(s string) func(*Config) { return func(c *Config) { c.Secret, c.Tickets = s, TicketsAlways } }
	r, peer, stranger := newRig(t, secret("ours"), web), newRig(t, secret("ours"), web), newRig(t, secret("theirs"), web)
	ticketOf := func(r *rig) string { r.get("web.example/"); return <-tickets }
	ended, ofPeer, ofStranger := ticketOf(r), ticketOf(peer), ticketOf(stranger)
	old := http.Header{}
	peer.g.tickets.write(old, ticket{gateway: 1, request: 1, issued: time.Now().Add(-2 * ticketLasts)})

	r.fill()
	r.later("web.example/hold")
	live := <-tickets
	altered := []byte(live)
	altered[len("Baggage: trimtab=")+20] ^= 1
	for i, forged := range []string{ended, ofStranger, string(altered), "Baggage: " + old.Get("Baggage"), "Baggage: trimtab=", "Baggage: trimtab=AAAA.1"} {
		r.later("web.example/", forged)
		r.holds(1, 0, i+1, 0)
	}
	r.later("web.example/", live, "X-Forwarded-For: 192.0.2.9")
	r.holds(1, 0, 7, 0)
	// Swarm's ingress mesh and Docker's published ports give a stranger a private address.
	for _, from := range []string{"192.0.2.1", "10.0.0.2", "172.18.0.1"} {
		if got := r.from(from, "web", live).status; got != 404 {
			t.Errorf("a ticket from %s got %d", from, got)
		}
	}
	r.want(r.get("web/gold", live), 200, "X-Trimtab-Class: silver")
	r.want(r.get("web/", "Baggage: a=b", strings.Replace(live, "=", " = ", 1)+";property"), 200, "")
	r.want(r.get("web/", ofPeer), 200, "")
}

func TestARequestIsPlannedOnlyIfTimelinesAreAskedFor(t *testing.T) {
	for planned, with := range map[bool][]vmlp.Mechanism{false: nil, true: {vmlp.Timelines}} {
		web := service(t, "web", true, newGate(t).serve)
		web.Kinds = []vmlp.Kind{{Route: "GET /hold", Stages: []vmlp.Stage{
			{Service: "shop_web", Time: time.Millisecond}, {Service: "shop_db", Time: time.Millisecond, After: []int{0}},
		}}}
		r := newRig(t, func(c *Config) { c.With = with }, web)
		r.later("web.example/hold")
		r.holds(1, 0, 0, 0)
		r.g.mu.Lock()
		request := &r.g.live[r.g.lastID].request
		// Its type counts either way, for when to shed it and what its turn costs.
		p, expected := r.g.planner.(*vmlpPlanner)
		if expected {
			_, expected = p.Expects(request, 0, "shop_db", func(string) bool { return true })
		}
		if expected != planned || request.Route == "" {
			t.Errorf("with %v, it is planned: %t, and of the type %v", with, expected, request.Route)
		}
		r.g.mu.Unlock()
	}
}

func TestWithNoSpansARouteIsNamedFromItsPath(t *testing.T) {
	g := newGate(t)
	hold := func(http.ResponseWriter, *http.Request) { <-g.opened }
	r := newRig(t, nil, service(t, "web", true, hold, hold))
	r.later("web.example/users/42/orders?page=2")
	r.holds(1, 0, 0, 0)
	r.g.mu.Lock()
	defer r.g.mu.Unlock()
	if request := &r.g.live[r.g.lastID].request; request.Route != "GET /users/*/orders" || request.Entry.Replicas != 2 {
		t.Errorf("its route is %q, at a service of %d replicas", request.Route, request.Entry.Replicas)
	}
}

func TestRoutesOutlastTheirSource(t *testing.T) {
	r := newRig(t, nil, service(t, "web", true, echo))
	var asked atomic.Int64
	dead := func(context.Context, route.Report) (route.Table, error) {
		asked.Add(1)
		return route.Table{}, errors.New("gone")
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go r.g.reportLoop(ctx, FirstOf(dead, dead))
	testenv.Eventually(t, "both were asked twice", func() error {
		if asked.Load() < 4 {
			return errors.New("not yet")
		}
		return nil
	})
	r.want(r.get("web.example/"), 200, "")
}
