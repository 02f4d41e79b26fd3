package wire

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testenv"
)

// work is how long a server takes over a request.
const work = 30 * time.Millisecond

// application answers as its query asks: after `ms`, with `status` and `bytes`. With `hang` it never does.
func application(w http.ResponseWriter, r *http.Request) {
	number := func(name string) int {
		n, _ := strconv.Atoi(r.URL.Query().Get(name))
		return n
	}
	_, _ = io.Copy(io.Discard, r.Body)
	time.Sleep(time.Duration(number("ms")) * time.Millisecond)
	if r.URL.Query().Has("hang") {
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
	if r.URL.Query().Has("events") {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	w.WriteHeader(max(number("status"), http.StatusOK))
	_, _ = w.Write(make([]byte, number("bytes")))
}

// serveHTTP serves the application, under TLS if there is a configuration.
func (h *host) serveHTTP(port int, config *tls.Config) {
	l := h.listen(port)
	if config != nil {
		config.Certificates = []tls.Certificate{certificate(h.t)}
		l = tls.NewListener(l, config)
	}
	server := &http.Server{Handler: http.HandlerFunc(application), ReadHeaderTimeout: time.Minute, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	h.t.Cleanup(func() { _ = server.Close() })
}

func certificate(t testing.TB) tls.Certificate {
	file := testenv.Certificate(t)
	return must(tls.LoadX509KeyPair(file, file))
}

func (h *host) transport() *http.Transport {
	transport := &http.Transport{DialContext: h.dialContext, ExpectContinueTimeout: time.Minute}
	h.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

func send(transport *http.Transport, url string, body int, header ...string) {
	r := must(http.NewRequest(http.MethodGet, url, nil))
	if body > 0 {
		r = must(http.NewRequest(http.MethodPost, url, strings.NewReader(strings.Repeat("x", body))))
	}
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	answer, err := transport.RoundTrip(r)
	check(err)
	defer answer.Body.Close()
	must(io.Copy(io.Discard, answer.Body))
}

func get(query string) string { return "GET /?" + query + " HTTP/1.1\r\nHost: test\r\n\r\n" }

func readAnswer(r *bufio.Reader) {
	answer, err := http.ReadResponse(r, nil)
	check(err)
	defer answer.Body.Close()
	must(io.Copy(io.Discard, answer.Body))
}

func TestHTTPIsTimedAtBothEnds(t *testing.T) {
	for _, tc := range []struct {
		name, peer, query string
		body              int
		header            []string
		oneEach, h2c      bool
	}{
		{name: "keep-alive", peer: address},
		{name: "IPv6", peer: "[" + serverIPv6 + "]:8080"},
		{name: "one connection a request", peer: address, oneEach: true},
		{name: "large answers", peer: address, query: "&bytes=3000000"},
		{name: "large requests", peer: address, body: 3000001},
		{name: "100 Continue", peer: address, body: 1000, header: []string{"Expect", "100-continue"}},
		{name: "h2c", peer: address, h2c: true},
		{name: "h2c with large requests", peer: address, h2c: true, body: 300000},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.serveHTTP(port, nil)
			transport := client.transport()
			if transport.DisableKeepAlives = tc.oneEach; tc.h2c {
				transport.Protocols = new(http.Protocols)
				transport.Protocols.SetUnencryptedHTTP2(true)
			}
			var want bounds
			for i := range 5 {
				delay := time.Duration(i) * work
				want.time(delay, func() {
					send(transport, fmt.Sprintf("http://%s/?ms=%d%s", tc.peer, delay.Milliseconds(), tc.query), tc.body, tc.header...)
				})
				time.Sleep(work)
			}
			want.hold(t, server.serves(outcome{succeeded: 5}).Succeeded)
			want.hold(t, client.called(tc.peer).Succeeded)
			if strays := [...]outcome{outcomeOf(server.called()), outcomeOf(client.served())}; strays != [2]outcome{} {
				t.Errorf("the server's calls and the client's requests are %+v", strays)
			}
		})
	}
}

func TestTheWaitToBeAcceptedCounts(t *testing.T) {
	server, client := newTimedHosts(t)
	l, conn := server.listen(port), client.dial()
	var want bounds
	want.time(10*work, func() {
		must(io.WriteString(conn, get("")))
		time.Sleep(10 * work)
		go func() {
			_ = (&http.Server{Handler: http.HandlerFunc(application), ReadHeaderTimeout: time.Minute}).Serve(l)
		}()
		readAnswer(bufio.NewReader(conn))
	})
	want.hold(t, server.serves(outcome{succeeded: 1}).Succeeded)
}

func TestPipelinedRequestsAreEachTimed(t *testing.T) {
	const requests = 12
	for _, tc := range []struct {
		name string
		// The client first sends so many requests in one write, and then one for each answer or after each pause.
		first   int
		pause   time.Duration
		request string
	}{
		{"in one write", requests, 0, get("ms=30")},
		{"in one write, with bodies", requests, 0, "POST /?ms=30 HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\n{}"},
		{"with four always waiting", 4, 0, get("ms=30")},
		{"faster than they are answered", 1, work / 3, get("ms=30")},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.serveHTTP(port, nil)
			conn := client.dial()
			var want bounds
			var before, sent []time.Time
			write := func(n int) {
				began := time.Now()
				must(io.WriteString(conn, strings.Repeat(tc.request, n)))
				for range n {
					before, sent = append(before, began), append(sent, time.Now())
				}
			}
			for write(tc.first); tc.pause > 0 && len(sent) < requests; write(1) {
				time.Sleep(tc.pause)
			}
			answers := bufio.NewReader(conn)
			for i := range requests {
				readAnswer(answers)
				// The server works on one request at a time.
				want.add(max(before[0].Add(time.Duration(i+1)*work).Sub(sent[i]), 0), time.Since(before[i]))
				if len(sent) < requests {
					write(1)
				}
			}
			want.hold(t, server.serves(outcome{succeeded: requests}).Succeeded)
		})
	}
}

func TestAnswersInOnePacketAreEachCounted(t *testing.T) {
	server, client := newTimedHosts(t)
	const answer = "HTTP/1.1 %d X\r\nVia: HTTP/1.1 proxy\r\nContent-Length: 0\r\n\r\n"
	server.accept(func(conn net.Conn) {
		for _, err := conn.Read(make([]byte, 4096)); err == nil; _, err = conn.Read(make([]byte, 4096)) {
			_, _ = fmt.Fprintf(conn, answer+answer+answer, 200, 503, 404)
		}
	})
	conn := client.dial()
	for range 2 {
		must(io.WriteString(conn, strings.Repeat(get(""), 3)))
		must(conn.Read(make([]byte, 4096)))
	}
	server.serves(outcome{succeeded: 4, failed: 2})
}

func TestABodyThatLooksLikeARequestMisleadsNoLaterOne(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, nil)
	conn := client.dial()
	answers := bufio.NewReader(conn)
	must(fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", len(get(""))))
	readAnswer(answers)
	for range 3 {
		must(io.WriteString(conn, get("")))
		readAnswer(answers)
		time.Sleep(10 * work)
	}
	server.serves(outcome{succeeded: 3})
}

func TestASlowUploadIsOwedNoAnswerUntilItEnds(t *testing.T) {
	for name, parts := range map[string][2]string{
		"with a length": {"content-LENGTH: 10\r\n\r\n12345", "67890"},
		"in chunks":     {"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", "0\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.serveHTTP(port, nil)
			conn := client.dial()
			must(io.WriteString(conn, "POST /?hang HTTP/1.1\r\nHost: test\r\n"+parts[0]))
			time.Sleep(model.UnansweredAfter + work)
			server.serves(outcome{})
			must(io.WriteString(conn, parts[1]))
			server.serves(outcome{unanswered: 1})
		})
	}
}

func TestThePROXYProtocolIsSkipped(t *testing.T) {
	for _, header := range []string{"PROXY TCP4 10.0.0.1 10.0.0.2 40000 80\r\n", "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c123456789012"} {
		t.Run(fmt.Sprint(len(header)), func(t *testing.T) {
			server, client := newTimedHosts(t)
			lines := []line{ask(header + get("")), answer("HTTP/1.1 503 Busy\r\n\r\n")}
			server.accept(func(conn net.Conn) { speak(conn, true, lines) })
			speak(client.dial(), false, lines)
			server.serves(outcome{failed: 1})
		})
	}
}

func TestFailures(t *testing.T) {
	reset := func(conn net.Conn) { check(conn.(*net.TCPConn).SetLinger(0)) }
	read := func(conn net.Conn) { _, _ = conn.Read(make([]byte, 4096)) }
	for _, tc := range []struct {
		name, request string
		serve         func(net.Conn)
		want          outcome
	}{
		{name: "5xx", request: get("status=503"), want: outcome{failed: 1}},
		{name: "5xx on a path like a stream's type", request: get("status=500&/event-service"), want: outcome{failed: 1}},
		{name: "4xx", request: get("status=404"), want: outcome{succeeded: 1}},
		{"reset", get(""), func(c net.Conn) { read(c); reset(c) }, outcome{failed: 1}},
		{"reset in an unknown protocol", "hello", func(c net.Conn) { read(c); reset(c) }, outcome{failed: 1}},
		{"closed with no answer", get(""), read, outcome{failed: 1}},
		{"closed after a farewell", "bye", read, outcome{}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			if tc.serve == nil {
				server.serveHTTP(port, nil)
			} else {
				server.accept(tc.serve)
			}
			conn := client.dial()
			must(io.WriteString(conn, tc.request))
			read(conn)
			server.serves(tc.want)
			if got := outcomeOf(client.called(address)); got != tc.want {
				t.Errorf("the caller has %+v", got)
			}
		})
	}
}

func TestRefusalsCountUnderThePortOnlyIfItWasServed(t *testing.T) {
	server, client := newTimedHosts(t)
	l := server.listen(port)
	if open := must(server.tap.ListeningPorts()); len(open) != 1 || open[0] != port {
		t.Errorf("before any connection, the open ports are %v", open)
	}
	client.dial()
	check(l.Close())
	for _, to := range []string{address, address, serverIPv4 + ":22", serverIPv4 + ":23", serverIPv4 + ":24"} {
		if _, err := client.dialContext(t.Context(), "tcp", to); err == nil {
			t.Fatalf("%s accepted", to)
		}
	}
	// Closing the listener resets the connection that it had not accepted.
	if got := [...]int{server.served(port).Refused, server.served(0).Refused, client.called(serverIPv4 + ":22").Refused}; got != [...]int{3, 3, 1} {
		t.Errorf("refusals on the port, on closed ports and of one call are %v", got)
	}
}

func TestARequestIsUnansweredUntilItsClientGivesUp(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, nil)
	conn := client.dial()
	var want bounds
	want.time(1100*time.Millisecond, func() {
		must(io.WriteString(conn, get("hang")))
		time.Sleep(1100 * time.Millisecond)
		if age := server.serves(outcome{unanswered: 1}).Unanswered[0].Duration; age < time.Second {
			t.Errorf("it has waited %v", age)
		}
		if got := outcomeOf(client.called(address)); got != (outcome{unanswered: 1}) {
			t.Errorf("the caller has %+v", got)
		}
		check(conn.Close())
	})
	want.hold(t, server.serves(outcome{failed: 1}).Failed)
}

func TestAClientThatClosesItsHalfIsStillAnswered(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, nil)
	conn := client.dial()
	must(io.WriteString(conn, get("ms=30")))
	check(conn.(*net.TCPConn).CloseWrite())
	readAnswer(bufio.NewReader(conn))
	server.serves(outcome{succeeded: 1})
}

func TestStreamsOverHTTPAreNeverSlow(t *testing.T) {
	t.Run("events that the client asks for", func(t *testing.T) {
		server, client := newTimedHosts(t)
		server.serveHTTP(port, nil)
		must(io.WriteString(client.dial(), "GET /?hang HTTP/1.1\r\nHost: test\r\nAccept: text/event-stream\r\n\r\n"))
		time.Sleep(2 * model.UnansweredAfter)
		server.serves(outcome{unpaired: model.UnpairedStream})
	})
	t.Run("events with a late first one", func(t *testing.T) {
		server, client := newTimedHosts(t)
		server.serveHTTP(port, nil)
		transport := client.transport()
		send(transport, "http://"+address+"/?events&ms=100", 0)
		send(transport, "http://"+address+"/", 0)
		server.serves(outcome{succeeded: 1, unpaired: model.UnpairedStream})
	})
	t.Run("a WebSocket", func(t *testing.T) {
		server, client := newTimedHosts(t)
		server.accept(func(conn net.Conn) {
			must(conn.Read(make([]byte, 4096)))
			must(io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"))
			<-t.Context().Done()
		})
		conn := client.dial()
		must(io.WriteString(conn, get("")))
		must(conn.Read(make([]byte, 4096)))
		must(io.WriteString(conn, "\x81\x02hi"))
		time.Sleep(2 * model.UnansweredAfter)
		server.serves(outcome{unpaired: model.UnpairedStream})
	})
}

func TestExcludedPathsCountNowhere(t *testing.T) {
	server, client := newHosts(t)
	long := "/" + strings.Repeat("x", MaxPrefix-1)
	server.attach(Settings{Exclude: []Exclusion{{Prefix: "/healthz"}, {Prefix: "/poll"}, {Prefix: long}}})
	server.serveHTTP(port, nil)
	must(io.WriteString(client.dial(), "GET /poll/1?hang HTTP/1.1\r\nHost: test\r\n\r\n"))
	transport := client.transport()
	for _, path := range []string{"/healthz", "/healthz?status=500", long + "/more", "/health", "/api/healthz", long[:MaxPrefix-1]} {
		send(transport, "http://"+address+path, 0)
		send(transport, "http://"+address+path, 100)
	}
	time.Sleep(2 * model.UnansweredAfter)
	server.serves(outcome{succeeded: 6})

	check(server.tap.Configure(Settings{}))
	send(transport, "http://"+address+"/healthz", 0)
	server.serves(outcome{succeeded: 7})
}

func TestConcurrentStreamsArePairedByTheirIDs(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, nil)
	transport := client.transport()
	transport.Protocols, transport.MaxConnsPerHost = new(http.Protocols), 1
	transport.Protocols.SetUnencryptedHTTP2(true)
	var (
		want     bounds
		mu       sync.Mutex
		requests sync.WaitGroup
	)
	for i := range 60 {
		requests.Go(func() {
			began, delay := time.Now(), time.Duration(i*7%10)*work
			send(transport, fmt.Sprintf("http://%s/?ms=%d", address, delay.Milliseconds()), 0)
			mu.Lock()
			defer mu.Unlock()
			want.add(delay, time.Since(began))
		})
	}
	requests.Wait()
	send(transport, "http://"+address+"/?status=500", 0)
	send(transport, "http://"+address+"/?status=503", 0)
	send(transport, "http://"+address+"/?status=429", 0)
	got := server.serves(outcome{succeeded: 61, failed: 2}).Succeeded
	want.add(0, time.Hour)
	want.hold(t, got)
}
