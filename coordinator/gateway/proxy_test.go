package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func TestARequestArrivesAsItWasSent(t *testing.T) {
	r := newRig(t, withTickets, service(t, "web", true, echo))
	const target = "WEB.example:8080/a%2Fb/../c?x=1;y=%zz"
	for _, size := range []int{1, readAheadBytes, 1 << 20} {
		text := strings.Repeat("x", size)
		for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} {
			a := r.do(t.Context(), "PUT "+target, body, "Baggage: user=7", "Cookie: a=b")
			if r.want(a, 200, "HTTP/1.1 PUT "+target); !strings.HasSuffix(a.body, "\n"+text) || !strings.Contains(a.body, ",user=7") || !strings.Contains(a.body, "a=b") {
				t.Fatalf("of %d bytes: %.400q", size, a.body)
			}
			if got := a.header.Get("Baggage"); got != "user=7" {
				t.Errorf("the client was shown the baggage %q", got)
			}
		}
	}
}

func TestHTTP2WithAndWithoutTLS(t *testing.T) {
	grpc := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto, " ", r.Header.Get("X-Forwarded-Proto"))
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	}
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	plain := &http.Transport{Protocols: new(http.Protocols)}
	plain.Protocols.SetUnencryptedHTTP2(true)

	for scheme, client := range map[string]*http.Client{"http": {Transport: plain}, "https": lender.Client()} {
		r := newRig(t, func(c *Config) {
			if scheme == "https" {
				c.TLS = &tls.Config{Certificates: lender.TLS.Certificates}
			}
		}, service(t, "web", false, grpc))
		for kind, inner := range map[string]string{"application/grpc": "HTTP/2.0", "text/plain": "HTTP/1.1"} {
			response, err := client.Post(scheme+"://"+r.addr+"/pkg.Shop/Buy", kind, io.MultiReader(strings.NewReader("x")))
			r.must(err)
			body, _ := io.ReadAll(response.Body)
			if response.Body.Close(); response.ProtoMajor != 2 || string(body) != inner+" "+scheme || response.Trailer.Get("Grpc-Status") != "0" {
				t.Errorf("%s over %s: %s %q %v", kind, scheme, response.Proto, body, response.Trailer)
			}
		}
		client.CloseIdleConnections()
	}
}

// upgrade switches protocols, and then repeats what it is sent.
func upgrade(w http.ResponseWriter, _ *http.Request) {
	conn, stream, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, stream)
}

// socket returns a way to say a line over an upgraded connection, and hear it back.
func (r *rig) socket() (say func() error, hangUp func()) {
	conn, err := net.Dial("tcp", r.addr)
	r.must(err)
	fmt.Fprint(conn, "GET /ws HTTP/1.1\r\nHost: web.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	r.must(err)
	if response.Body.Close(); response.StatusCode != http.StatusSwitchingProtocols {
		r.Fatal(response.Status)
	}
	return func() error {
		fmt.Fprintln(conn, "hello")
		_, err := reader.ReadString('\n')
		return err
	}, func() { conn.Close() }
}

func TestStreamsFlowAndHoldNoPlace(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/ws", upgrade)
	mux.HandleFunc("/", echo)
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "data: first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	r := newRig(t, nil, service(t, "web", true, mux.ServeHTTP))
	r.fill()
	say, hangUp := r.socket()
	defer hangUp()
	request, _ := http.NewRequest(http.MethodGet, "http://"+r.addr+"/events", nil)
	request.Host = "web.example"
	events, err := r.client.Do(request)
	r.must(err)
	defer events.Body.Close()
	_, err = bufio.NewReader(events.Body).ReadString('\n')
	r.must(err)
	r.want(r.get("web.example/"), 200, "GET")
	r.must(say())
}

func TestAReplicaThatCannotBeDialledIsPassedOver(t *testing.T) {
	var served atomic.Int64
	count := func(w http.ResponseWriter, r *http.Request) { served.Add(1); echo(w, r) }
	for _, size := range []int{0, 10, 1 << 20} {
		served.Store(0)
		r := newRig(t, nil, service(t, "web", true, nil, count, nil))
		body := bytes.Repeat([]byte("x"), size)
		for range 4 {
			r.want(r.do(t.Context(), "POST web.example/", bytes.NewReader(body)), 200, string(body))
		}
		if served.Load() != 4 {
			t.Errorf("4 requests of %d bytes were served %d times", size, served.Load())
		}
	}
	r := newRig(t, nil, service(t, "web", true, nil), service(t, "none", true))
	r.want(r.get("web.example/"), 502, "did not answer")
	r.want(r.get("none.example/"), 503, "no replica")
}

func TestARequestThatAReplicaHasSeenIsNotSentAgain(t *testing.T) {
	var seen atomic.Int64
	dies := func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/fatal" {
			seen.Add(1)
			panic(http.ErrAbortHandler)
		}
	}
	r := newRig(t, nil, service(t, "web", true, dies, dies))
	for _, method := range []string{"GET", "HEAD", "POST", "PUT"} {
		for _, body := range []string{"", "order"} {
			r.get("web.example/") // Go's transport would repeat a request on a connection that it has reused
			r.get("web.example/")
			if r.want(r.do(t.Context(), method+" web.example/fatal", strings.NewReader(body), "Idempotency-Key: 1"), 502, ""); seen.Swap(0) != 1 {
				t.Errorf("a %s of %q was sent again", method, body)
			}
		}
	}
}

func TestAStopDrains(t *testing.T) {
	var r *rig
	held := newGate(t)
	front := func(w http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/ws" {
			upgrade(w, in)
			return
		}
		held.serve(w, in)
		fmt.Fprint(w, "inner ", r.get("cart/", "Baggage: "+in.Header.Get("Baggage")).status)
	}
	r = newRig(t, withTickets, service(t, "web", true, front), service(t, "cart", false, echo))
	r.want(r.get("web.example/"), 200, "inner 200")
	r.fill()
	say, hangUp := r.socket()
	first := r.later("web.example/hold")
	r.holds(1, 0, 0, 0)
	queued := r.later("web.example/")
	r.holds(1, 0, 1, 0)

	r.stop()
	testenv.Eventually(t, "it says that it is stopping", func() error {
		if r.g.Healthy() == nil {
			return context.DeadlineExceeded
		}
		return nil
	})
	r.want(r.get("web.example/"), 503, "stopping")
	held.open()
	r.want(<-first, 200, "inner 200")
	r.want(<-queued, 200, "inner 200")
	select {
	case <-r.stopped:
		t.Fatal("it stopped under a WebSocket")
	case <-time.After(100 * time.Millisecond):
	}
	r.must(say())
	hangUp()
}

func TestADrainEnds(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Drain = 50 * time.Millisecond }, service(t, "web", true, upgrade))
	say, hangUp := r.socket()
	defer hangUp()
	r.stop()
	<-r.stopped
	testenv.Eventually(t, "the socket is cut", func() error {
		if say() == nil || r.g.open.Load() > 0 {
			return context.DeadlineExceeded
		}
		return nil
	})
}

func TestOnlyATrustedClientIsTakenAtItsWord(t *testing.T) {
	claims := []string{"X-Trimtab-Class: GOLD", "X-Forwarded-For: 192.0.2.9", "X-Forwarded-Proto: https", "X-Real-Ip: 192.0.2.9", "Forwarded: for=192.0.2.9"}
	r := newRig(t, withTickets, service(t, "web", true, echo))
	for path, class := range map[string]string{"/": "silver", "/bronze/x": "bronze", "/gold": "gold", "/golden": "silver", "/BRONZE": "bronze", "/bronze;x": "bronze", "/gold/../x": "bronze", "/gold/%2e%2e/x": "bronze"} {
		a := r.get("web.example"+path, append(claims, "Connection: X-Trimtab-Class, Baggage")...)
		if r.want(a, 200, "X-Trimtab-Class: "+class); strings.Contains(a.body, "192.0.2.9") || strings.Contains(a.body, "https") || !strings.Contains(a.body, baggageMember) {
			t.Errorf("%s arrived as %s", path, a.body)
		}
	}

	r = newRig(t, func(c *Config) { c.Trusted = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")} }, service(t, "web", true, echo))
	for _, header := range []string{"X-Trimtab-Class: gold", "X-Forwarded-For: 192.0.2.9, 127.0.0.1", "X-Forwarded-Proto: https"} {
		r.want(r.get("web.example/bronze", claims...), 200, header)
	}
	r.want(r.get("web.example/bronze", "X-Trimtab-Class: platinum"), 200, "X-Trimtab-Class: bronze")
}

func TestAStrangerReachesOnlyTheLabelledHosts(t *testing.T) {
	hidden := newGate(t)
	cart := service(t, "cart", false, hidden.serve)
	r := newRig(t, nil, service(t, "web", true, echo), cart)
	direct := cart.Replicas[0].Addrs[0].String()
	for _, target := range []string{"GET http://cart/", "GET http://shop_cart:80/", "GET http://" + direct + "/", "CONNECT " + direct, "CONNECT web.example:80", "TRACE http://web.example/"} {
		method, url, _ := strings.Cut(target, " ")
		request, recorder := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
		request.Header.Set("Baggage", "trimtab="+strings.Repeat("A", 54)+".0")
		if r.g.ServeHTTP(recorder, request); recorder.Code != 404 && recorder.Code != 405 {
			t.Errorf("%s: %d", target, recorder.Code)
		}
	}
	r.want(r.get("cart/", "X-Forwarded-For: 192.0.2.9"), 404, "no service")
	if got := hidden.paths(); len(got) > 0 {
		t.Errorf("the inner service saw %q", got)
	}
	r.want(r.get("cart/"), 200, "")
}
