package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"trimtab/model/route"
	"trimtab/test/testenv"
)

func TestOnlyATrustedProxyVouchesForAClient(t *testing.T) {
	t.Parallel()
	names := strings.Fields("X-Forwarded-Port X-Forwarded-User X-Forwarded-Host Forwarded X-Real-Ip Cf-Connecting-Ip Remote-User X-Original-Url")
	mimics := strings.Fields("X_Forwarded_For X-Forwarded_Proto X.Forwarded.Host X_Trimtab_Class")
	for trusted, networks := range map[bool][]netip.Prefix{false: nil, true: {netip.MustParsePrefix("127.0.0.1/32")}} {
		r := newRig(t, func(c *Config) { c.Trusted = networks }, service(t, "web", true, echo))
		for _, name := range append(names, mimics...) {
			for _, connection := range []string{"close", name + ", X-Forwarded-For"} {
				a := r.get("web.example/", name+": claimed", "Connection: "+connection)
				r.want(a, 200, "X-Forwarded-For: 127.0.0.1")
				if strings.Contains(a.body, "claimed") != (trusted && !strings.ContainsAny(name, "_.")) {
					t.Errorf("from a client that is trusted: %t, %s arrived as %s", trusted, name, a.body)
				}
			}
		}
		if a := r.get("web.example/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: "); a.status != 200 || strings.Contains(a.body, "Upgrade") {
			t.Errorf("the service was offered a tunnel: %s", a.body)
		}
	}
}

// onBridge gives a service a replica at a loopback address that stands for a container's.
func onBridge(t *testing.T, name, ip string, handler http.HandlerFunc) route.Backend {
	listener, err := net.Listen("tcp", ip+":0")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: hangAfter}}
	server.Start()
	t.Cleanup(server.Close)
	b := service(t, name, true)
	b.Replicas = []route.Replica{{ID: ip, Addrs: []netip.AddrPort{netip.MustParseAddrPort(listener.Addr().String())}}}
	return b
}

func TestOnlyAServiceThatMakesCallsGetsTickets(t *testing.T) {
	t.Parallel()
	for policy, want := range map[TicketPolicy]string{TicketsAuto: "false true false", TicketsAlways: "true true true", TicketsNever: "false false false"} {
		r := newRig(t, func(c *Config) { c.Tickets = policy }, onBridge(t, "web", "127.0.0.2", echo), onBridge(t, "cart", "127.0.0.3", echo))
		gets := func(host string) bool {
			a := r.get(host+"/", "Baggage: user=7, trimtab=forged")
			if r.want(a, 200, "user=7"); strings.Contains(a.body, "forged") {
				t.Errorf("a client's ticket was passed on: %s", a.body)
			}
			return strings.Contains(a.body, baggageMember)
		}
		before := gets("web.example")
		r.want(r.from("127.0.0.2", "cart"), 200, "")
		if got := fmt.Sprint(before, gets("web.example"), gets("cart.example")); got != want {
			t.Errorf("%s: got %s, want %s", policy, got, want)
		}
	}
}

func TestACallerThatIsRefusedForLackOfATicketGetsOne(t *testing.T) {
	t.Parallel()
	const forwarded = "X-Forwarded-For: 203.0.113.9"
	for name, c := range map[string]struct {
		client, header string
		ticketed       bool
	}{
		"a replica that passes its client's address on": {"127.0.0.2", forwarded, true},
		"a virtual IP":         {"127.0.0.9", "Accept: */*", true},
		"a proxy for a client": {"127.0.0.9", forwarded, false},
		"a stranger":           {"203.0.113.9", "Accept: */*", false},
	} {
		r := newRig(t, nil, onBridge(t, "web", "127.0.0.2", echo), onBridge(t, "cart", "127.0.0.3", echo))
		r.from(c.client, "cart", c.header)
		if got := strings.Contains(r.get("web.example/").body, baggageMember); got != c.ticketed {
			t.Errorf("after a call from %s, the service gets tickets: %t", name, got)
		}
	}
}

func TestARenamedReplicaIsVerifiedByItsNewName(t *testing.T) {
	t.Parallel()
	var name atomic.Value
	name.Store("before")
	web := onBridge(t, "web", "127.0.0.2", echo)
	verifier := byName(func(context.Context, string) ([]string, error) { return []string{name.Load().(string) + ".shop."}, nil })
	r := newRigWith(t, func(c *Config) { c.Verifiers = []Verifier{verifier} }, func(context.Context, route.Report) (route.Table, error) {
		b, replica := web, web.Replicas[0]
		replica.Name = name.Load().(string)
		b.Replicas = []route.Replica{replica}
		return route.Table{Backends: []route.Backend{b}}, nil
	})
	r.until("it is verified", func() bool {
		r.g.mu.Lock()
		defer r.g.mu.Unlock()
		b := r.g.directory.backends[web.Service]
		return b.bestTarget(b.Replicas[0], true).found() == route.Owned
	})
	name.Store("after")
	time.Sleep(ownershipLasts)
	r.until("it serves", func() bool { return r.get("web.example/").status == 200 })
}

func TestATicketShowsNothingOfItsRequest(t *testing.T) {
	ts, err := newTickets("secret")
	if err != nil {
		t.Fatal(err)
	}
	first, second := http.Header{}, http.Header{}
	ts.write(first, ticket{gateway: 1, request: 2, stage: 3})
	ts.write(second, ticket{gateway: 1, request: 2, stage: 3})
	a, b := first.Get(baggage), second.Get(baggage)
	for i := len(baggageMember); i+8 <= len(a); i++ {
		if a[i:i+8] == b[i:i+8] {
			t.Fatalf("%s and %s can be linked", a, b)
		}
	}
	if got, genuine := ts.read(first); !genuine || got.request != 2 || got.stage != 3 {
		t.Errorf("got %+v, %t", got, genuine)
	}
}

func TestNoRequestGoesToAnAddressThatWasGivenAway(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"fresh", "stale", "silent"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			var givenAway, sourceGone atomic.Bool
			var strays, checks atomic.Int64
			web := onBridge(t, "web", "127.0.0.2", func(w http.ResponseWriter, _ *http.Request) {
				if w.Header().Set("Connection", "close"); givenAway.Load() {
					strays.Add(1)
				}
			})
			web.Replicas = append(web.Replicas, onBridge(t, "web", "127.0.0.3", echo).Replicas...)
			web.Replicas[0].Unconfirmed, web.Replicas[1].Unconfirmed = state == "silent", state == "silent"
			verifier := func(r route.Replica, _ netip.Addr) func(context.Context) route.Ownership {
				return func(context.Context) route.Ownership {
					if checks.Add(1); givenAway.Load() && r.ID == "127.0.0.2" {
						return route.Lost
					}
					return route.Owned
				}
			}
			r := newRigWith(t, func(c *Config) { c.Verifiers = []Verifier{verifier} }, untilGone(&sourceGone, web))
			r.until("both are verified", func() bool { return checks.Load() >= 2 && r.g.report().Queues[0].Replicas == 2 })
			if state == "stale" {
				sourceGone.Store(true)
				r.until("the table is stale", r.stale)
			}
			r.want(r.get("web.example/"), 200, "")
			givenAway.Store(true)
			time.Sleep(ownershipLasts)
			for range 10 {
				r.want(r.get("web.example/"), 200, "GET")
			}
			if strays.Load() > 0 {
				t.Errorf("%d requests reached the new owner", strays.Load())
			}
		})
	}
}

func TestAnAddressThatCannotBeVerifiedKeepsOnlyItsOpenConnections(t *testing.T) {
	t.Parallel()
	var sourceGone atomic.Bool
	r := newRigWith(t, nil, untilGone(&sourceGone, onBridge(t, "web", "127.0.0.2", echo)))
	r.g.transports.http1.IdleConnTimeout = 0
	r.until("the table is stale", func() bool {
		r.want(r.get("web.example/"), 200, "")
		sourceGone.Store(true)
		return r.stale()
	})
	r.want(r.get("web.example/"), 200, "")
	r.g.transports.close()
	r.want(r.get("web.example/"), 503, "no replica")
	if problems := fmt.Sprint(r.g.report().Problems); !strings.Contains(problems, "shop_web get no new connections") {
		t.Errorf("the problems are %s", problems)
	}
	sourceGone.Store(false)
	r.until("it serves again", func() bool { return r.get("web.example/").status == 200 })
}

func untilGone(gone *atomic.Bool, backends ...route.Backend) Source {
	return func(context.Context, route.Report) (route.Table, error) {
		if gone.Load() {
			return route.Table{}, errors.New("gone")
		}
		return route.Table{Backends: backends}, nil
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	testenv.Eventually(r.T, what, func() error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (r *rig) stale() bool {
	r.g.mu.Lock()
	defer r.g.mu.Unlock()
	return !r.g.tableIsFresh()
}

func TestAnAddressIsVerifiedByProcessOrByName(t *testing.T) {
	const id = "0123456789abcdef"
	replica, addr := route.Replica{ID: id, Name: "web.1.task"}, netip.MustParseAddr("10.0.1.5")
	process := func(container, ip string) fstest.MapFS {
		return fstest.MapFS{
			"7/cgroup":       {Data: []byte("0::/system.slice/docker-" + container + ".scope\n")},
			"7/net/fib_trie": {Data: []byte("Local:\n  |-- 10.0.1.5\n     /32 link UNICAST\n  |-- " + ip + "\n     /32 host LOCAL\n")},
		}
	}
	names := func(names ...string) Verifier {
		return byName(func(context.Context, string) ([]string, error) { return names, nil })
	}
	for name, c := range map[string]struct {
		verifier Verifier
		want     route.Ownership
	}{
		"its process":                  {byProcess(process(id, "10.0.1.5")), route.Owned},
		"restarted at another address": {byProcess(process(id, "10.0.1.50")), route.Lost},
		"another's process":            {byProcess(process("fedcba", "10.0.1.5")), route.Lost},
		"its name":                     {names("web.1.task.shop."), route.Owned},
		"its short id":                 {names("0123456789ab.shop."), route.Owned},
		"another task's name":          {names("web.1.task2.shop."), route.Lost},
		"no name":                      {names(), route.Unanswered},
	} {
		if got := c.verifier(replica, addr)(t.Context()); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
