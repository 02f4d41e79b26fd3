package gateway

import (
	"cmp"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strings"
	"time"

	"trimtab/model/route"
	"trimtab/model/schedule"
)

const classHeader = "X-Trimtab-Class"

// call is one HTTP request: a new one, or an inner call that a service makes for one.
type call struct {
	g *Gateway
	w http.ResponseWriter
	r *http.Request

	backend *backend
	class   string
	trusted bool
	// client is set for an untrusted one's new request.
	client netip.Prefix
	// ticket is what it passes on. Root is the new request that an inner call is for, if that came in here.
	ticket ticket
	inner  bool
	root   *call
	// ticketed is set if the service is given the ticket.
	ticketed bool
	// body is nil if the request has none.
	body *body
	// outcome is the metrics' word for what became of it.
	outcome string

	// Under the gateway's lock, and fixed once it has been let in.
	request schedule.Request
	verdict verdict
	decided chan struct{}
	machine string
	// planned is set for an inner call that stands for a stage, and settled once the scheduler has heard of the end.
	planned, settled bool
	admitted         time.Duration
	// The timers are for a request with no answer, a slow upload, and a gRPC call that goes on.
	lapse, uploading, streaming *time.Timer

	proxy   httputil.ReverseProxy
	replica *schedule.Replica
	health  schedule.Health
	// upload is set once the service has answered a request with a body over HTTP/1.1. It may then pause for maxPause.
	upload   *upload
	maxPause time.Duration
	// hungUp is set if the service closed the connection during the upload, and awaitsStatus if a gRPC status is to come in trailers.
	hungUp, awaitsStatus bool
}

// identify finds out who is asking for what. It takes a header's word only where that is a genuine ticket, or the client trusted.
func (c *call) identify(open int64) *refusal {
	g, r := c.g, c.r
	if r.Method == http.MethodConnect || r.Method == http.MethodTrace { // which would show the ticket
		return noTunnel
	}
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	client := peer.Addr().Unmap().WithZone("")
	c.trusted = slices.ContainsFunc(g.config.Trusted, func(p netip.Prefix) bool { return p.Contains(client) })
	t, genuine := g.tickets.read(r.Header)
	fresh := genuine && time.Since(t.issued).Abs() < ticketLasts
	relayed := relayed(r.Header)
	host := route.HostOf(r.Host)

	g.mu.Lock()
	defer g.mu.Unlock()
	from := g.directory.replicas[client]
	// A ticket may leak, so it counts only from where the application's calls can come.
	if from == nil && (relayed || !c.trusted && !client.IsLoopback() && !g.directory.isNeighbour(client)) {
		genuine, fresh = false, false
	}
	caller := from
	if root := g.live[t.request]; genuine && t.gateway == g.tickets.gateway && root != nil && (fresh || !root.settled) {
		c.root = root
	}
	// A ticket whose request has ended here is that of work left running. It queues like any other.
	if c.inner = c.root != nil || fresh && t.gateway != g.tickets.gateway; c.inner {
		c.ticket, g.steers = t, true
	}
	if c.root != nil {
		from = c.root.backend
	} else if c.inner {
		g.scheduler.Blind(g.now() + ticketLasts) // calls cross gateways, so some of this one's go elsewhere
	}
	// A call by name counts even if it is refused below. Its caller would otherwise never get the ticket that it lacks.
	if c.inner || g.directory.IsServiceName(host) {
		if caller != nil {
			caller.callsUntil = g.now() + callsRemembered
		} else if !relayed && !c.trusted && client != route.HostAddress && g.directory.isNeighbour(client) {
			g.unknownCallsUntil = g.now() + callsRemembered
		}
	}
	if !c.inner && !c.trusted {
		c.client, _ = client.Prefix(min(client.BitLen(), 64))
	}
	// The last tenth is kept for clients that do not have a tenth already.
	most := g.config.MaxRequests
	greedy := c.client.IsValid() && open > int64(most-most/10) && g.openBy[c.client] > most/10 && most >= 10
	insider := c.inner || fresh || !relayed && (c.trusted || client.IsLoopback() || from != nil)

	switch c.backend = g.directory.find(host, insider, from); {
	case !c.inner && g.draining:
		return draining
	// Inner calls get room of their own, or a flood could stop the requests in hand from ending.
	case greedy, open > 2*int64(most), !c.inner && open > int64(most):
		if c.backend != nil {
			c.backend.shed.Add(g.now())
		}
		return tooMany
	case g.directory.backends == nil:
		return starting
	case c.backend == nil:
		return noRoute
	}
	if caller != nil {
		caller.callsUntil = g.now() + callsRemembered
	}
	if c.class = c.classify(host); c.client.IsValid() {
		g.openBy[c.client]++
	}
	return nil
}

func (c *call) classify(host string) string {
	config := &c.g.config
	if c.root != nil {
		return c.root.class
	}
	if c.trusted {
		if asked := strings.ToLower(strings.TrimSpace(c.r.Header.Get(classHeader))); slices.Contains(config.Classes.Names, asked) {
			return asked
		}
	}
	return cmp.Or(config.Rules.Class(config.Classes, c.r.Method, host, c.r.URL.Path), config.Classes.Of(c.backend.Class))
}
