package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"trimtab/model/route"
)

// hangAfter only keeps a broken test from hanging.
const hangAfter = 30 * time.Second

// peer is one end of a connection that a test drives byte by byte.
type peer struct {
	*testing.T
	net.Conn
	in *bufio.Reader
}

func newPeer(t *testing.T, conn net.Conn, err error) *peer {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(hangAfter))
	return &peer{t, conn, bufio.NewReader(conn)}
}

// between sends the start of a request, with \n for line ends, and returns both ends of the gateway.
func between(t *testing.T, start string) (client, replica *peer, request *http.Request) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	web := service(t, "web", true)
	web.Hosts, web.Replicas = []string{"*"}, []route.Replica{{Addrs: []netip.AddrPort{netip.MustParseAddrPort(listener.Addr().String())}}}
	conn, err := net.Dial("tcp", newRig(t, nil, web).addr)
	client = newPeer(t, conn, err)
	client.say(start)
	conn, err = listener.Accept()
	replica = newPeer(t, conn, err)
	if request, err = http.ReadRequest(replica.in); err != nil {
		t.Fatal(err)
	}
	return client, replica, request
}

func (p *peer) say(text string) {
	p.Helper()
	if _, err := io.WriteString(p, strings.ReplaceAll(text, "\n", "\r\n")); err != nil {
		p.Fatal(err)
	}
}

func (p *peer) answer(status int) *http.Response {
	p.Helper()
	response, err := http.ReadResponse(p.in, nil)
	if err != nil || response.StatusCode != status {
		p.Fatalf("got %+v, %v; want %d", response, err, status)
	}
	return response
}

func (p *peer) hears(r io.Reader, want string) {
	p.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		p.Fatalf("got %d bytes, %.40q, %v; want %d, %.40q", n, got, err, len(want), want)
	}
}

func (p *peer) ends(r io.Reader, cleanly bool) {
	p.Helper()
	rest, err := io.ReadAll(r)
	if timeout, ok := errors.AsType[net.Error](err); (err == nil) != cleanly || cleanly && len(rest) > 0 || ok && timeout.Timeout() {
		p.Fatalf("it ended with %.40q, %v", rest, err)
	}
}

// framings give a body's header, the form of one part, and its end.
func framings(length int) map[string][3]string {
	return map[string][3]string{
		"length":  {fmt.Sprint("Content-Length: ", length), "%[2]s", ""},
		"chunked": {"Transfer-Encoding: chunked", "%x\n%s\n", "0\n\n"},
	}
}

func (p *peer) part(framing [3]string, text string) {
	p.Helper()
	p.say(fmt.Sprintf(framing[1], len(text), text))
}

func TestBothBodiesFlowAtOnce(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 25_000} {
		for up, upload := range framings(4 * size) {
			for down, download := range framings(4 * size) {
				t.Run(fmt.Sprint(size, up, down), func(t *testing.T) {
					client, replica, request := between(t, "POST / HTTP/1.1\nHost: web\n"+upload[0]+"\n\n")
					replica.say("HTTP/1.1 200 OK\n" + download[0] + "\n\n")
					response := client.answer(200)
					defer response.Body.Close()
					for _, letter := range "abcd" {
						text := strings.Repeat(string(letter), size)
						client.part(upload, text)
						replica.hears(request.Body, text)
						replica.part(download, text)
						client.hears(response.Body, text)
					}
					client.say(upload[2])
					replica.ends(request.Body, true)
					replica.say(download[2])
					client.ends(response.Body, true)
					if kind, guessed := response.Header["Content-Type"]; guessed {
						t.Errorf("the answer was given the type %s", kind)
					}
				})
			}
		}
	}
}

func TestAnUploadOutlastsACompleteAnswer(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]string{"empty": "Content-Length: 0\n\n", "short": "Content-Length: 2\n\nok", "chunked": "Transfer-Encoding: chunked\n\n0\n\n"} {
		for up, upload := range framings(8) {
			t.Run(name+up, func(t *testing.T) {
				t.Parallel()
				client, replica, request := between(t, "POST / HTTP/1.1\nHost: web\n"+upload[0]+"\n\n")
				replica.say("HTTP/1.1 202 Accepted\n" + answer)
				defer client.answer(202).Body.Close()
				for range 2 {
					time.Sleep(100 * time.Millisecond) // past the 50 ms after which the transport closes
					client.part(upload, "slow")
					replica.hears(request.Body, "slow")
				}
				client.say(upload[2])
				replica.ends(request.Body, true)
			})
		}
	}
}

func TestAnEarlyRefusalReachesAClientThatIsStillSending(t *testing.T) {
	t.Parallel()
	for range 10 {
		client, replica, _ := between(t, "POST / HTTP/1.1\nHost: web\nContent-Length: 1000000000\n\n")
		go func() {
			for block := make([]byte, 64<<10); ; {
				if _, err := client.Write(block); err != nil {
					return
				}
			}
		}()
		replica.hears(replica.in, "\x00")
		replica.say("HTTP/1.1 413 Too Large\nContent-Length: 7\n\ntoo big")
		replica.Close()
		response := client.answer(413)
		client.hears(response.Body, "too big")
		response.Body.Close()
		client.Close()
	}
}

func TestABodyThatIsCutNeverEndsCleanly(t *testing.T) {
	t.Parallel()
	for name, framing := range framings(8) {
		for _, answered := range []bool{false, true} {
			t.Run(fmt.Sprint("upload ", name, answered), func(t *testing.T) {
				client, replica, request := between(t, "POST / HTTP/1.1\nHost: web\n"+framing[0]+"\n\n")
				if client.part(framing, "half"); answered {
					replica.say("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n")
					defer client.answer(200).Body.Close()
				}
				replica.hears(request.Body, "half")
				client.Close()
				replica.ends(request.Body, false)
			})
		}
		for _, version := range []string{"1.0", "1.1"} {
			t.Run("download "+name+version, func(t *testing.T) {
				client, replica, _ := between(t, "GET / HTTP/"+version+"\nHost: web\n\n")
				replica.say("HTTP/1.1 200 OK\n" + framing[0] + "\n\n")
				replica.part(framing, "half")
				response := client.answer(200)
				defer response.Body.Close()
				client.hears(response.Body, "half")
				replica.Close()
				client.ends(response.Body, false)
			})
		}
	}
	t.Run("a whole download to HTTP/1.0", func(t *testing.T) {
		client, replica, _ := between(t, "GET / HTTP/1.0\n\n")
		replica.say("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n3\nall\n0\n\n")
		response := client.answer(200)
		defer response.Body.Close()
		client.hears(response.Body, "all")
		client.ends(response.Body, true)
	})
	t.Run("a service that goes while the client is silent", func(t *testing.T) {
		client, replica, _ := between(t, "POST / HTTP/1.1\nHost: web\nContent-Length: 8\n\nhalf")
		replica.Close()
		client.answer(502).Body.Close()
	})
}

func TestTheServiceDecidesWhetherAClientContinues(t *testing.T) {
	t.Parallel()
	const start = "POST / HTTP/1.1\nHost: web\nExpect: 100-continue\nContent-Length: 4\n\n"
	const continues, headers = "HTTP/1.1 100 Continue\n\n", "HTTP/1.1 200 OK\nConnection: close\nContent-Length: 2\n\n"
	for name, says := range map[string][2]string{"it says so": {continues, headers}, "it answers": {headers, ""}, "it is silent": {"", headers}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, replica, request := between(t, start)
			replica.say(says[0])
			client.answer(100).Body.Close()
			client.say("body")
			replica.hears(request.Body, "body")
			replica.say(says[1] + "ok")
			client.in = bufio.NewReader(strings.NewReader(strings.ReplaceAll(client.rest(), "HTTP/1.1 100 Continue\r\n\r\n", "")))
			response := client.answer(200)
			defer response.Body.Close()
			client.hears(response.Body, "ok")
		})
	}
	client, replica, _ := between(t, start)
	replica.say("HTTP/1.1 401 Unauthorized\nContent-Length: 0\n\n")
	client.answer(401).Body.Close()
}

// rest reads up to the end of an answer that says ok.
func (p *peer) rest() string {
	var all []byte
	for !bytes.HasSuffix(all, []byte("ok")) {
		b, err := p.in.ReadByte()
		if err != nil {
			p.Fatalf("after %q: %v", all, err)
		}
		all = append(all, b)
	}
	return string(all)
}

func TestTrailersPassButVouchForNobody(t *testing.T) {
	t.Parallel()
	for _, announced := range []string{"", "Trailer: Digest, X-Forwarded-User\n"} {
		client, replica, request := between(t, "POST / HTTP/1.1\nHost: web\nTransfer-Encoding: chunked\n"+announced+"\n2\nhi\n0\nDigest: up\nX-Forwarded-User: root\nX_Real_IP: 192.0.2.9\n\n")
		replica.hears(request.Body, "hi")
		replica.ends(request.Body, true)
		replica.say("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n0\nDigest: down\nBaggage: trimtab=x\n\n")
		response := client.answer(200)
		client.ends(response.Body, true)
		if response.Body.Close(); fmt.Sprint(request.Trailer, response.Trailer) != "map[Digest:[up]] map[Digest:[down]]" {
			t.Errorf("the trailers were %v and %v", request.Trailer, response.Trailer)
		}
	}
}

func TestAnUpgradeLosesNoByte(t *testing.T) {
	t.Parallel()
	client, replica, _ := between(t, "GET / HTTP/1.1\nHost: web\nConnection: Upgrade\nUpgrade: websocket\n\nearly")
	replica.say("HTTP/1.1 101 Switching Protocols\nConnection: Upgrade\nUpgrade: websocket\n\nfirst")
	client.answer(101).Body.Close()
	replica.hears(replica.in, "early")
	client.hears(client.in, "first")
	if err := closeWrite(client.Conn); err != nil {
		t.Fatal(err)
	}
	replica.ends(replica.in, true)
	replica.say("last")
	client.hears(client.in, "last")
}

func TestAnHTTP2StreamFlowsBothWays(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, service(t, "web", false, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for buffer := make([]byte, 4); control.Flush() == nil; _, _ = w.Write(buffer) {
			if _, err := io.ReadFull(r.Body, buffer); err != nil {
				w.Header().Set(http.TrailerPrefix+grpcStatus, "0")
				w.Header().Set(http.TrailerPrefix+"Digest", fmt.Sprint(r.Trailer.Get("Digest"), " ", err))
				return
			}
		}
	}))
	for _, kind := range []string{"application/grpc", "text/plain"} {
		body, sender := io.Pipe()
		request, _ := http.NewRequest(http.MethodPost, "http://"+r.addr, body)
		request.Header.Set("Content-Type", kind)
		request.Trailer = http.Header{"Digest": {"up"}}
		response, err := r.http2().Do(request)
		r.must(err)
		client := &peer{T: t}
		for _, text := range []string{"ping", "pong"} {
			fmt.Fprint(sender, text)
			client.hears(response.Body, text)
		}
		sender.Close()
		client.ends(response.Body, true)
		if response.Body.Close(); response.Trailer.Get("Digest") != "up EOF" {
			t.Errorf("%s: the trailers were %v", kind, response.Trailer)
		}
	}
}

func TestABodyThatWasReadWhileItWaitedArrivesWhole(t *testing.T) {
	t.Parallel()
	held := newGate(t)
	r := newRig(t, nil, service(t, "web", true, func(w http.ResponseWriter, r *http.Request) { held.serve(w, r); echo(w, r) }))
	r.fill()
	r.later("web.example/hold")
	r.holds(1, 0, 0, 0)
	answers := map[string]chan answer{}
	for _, size := range []int{1, readAheadBytes / 10, readAheadBytes} {
		text, answered := strings.Repeat("0123456789", size), make(chan answer, 2)
		answers[text] = answered
		for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} {
			go func() { answered <- r.do(t.Context(), "POST web.example/", body) }()
		}
	}
	r.holds(1, 0, 6, 0)
	held.open()
	for text, answered := range answers {
		for range 2 {
			if a := <-answered; !strings.HasSuffix(a.body, "\n"+text) {
				t.Errorf("%d bytes came back as %d %.200q", len(text), a.status, a.body)
			}
		}
	}
}
