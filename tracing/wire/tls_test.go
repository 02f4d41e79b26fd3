package wire

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testenv"
)

// serveNginx puts nginx, and so OpenSSL, in front of the application.
func (h *host) serveNginx(protocols string) *os.Process {
	h.serveHTTP(9000, nil)
	dir, pem := h.t.TempDir(), testenv.Certificate(h.t)
	config := filepath.Join(dir, "nginx.conf")
	check(os.WriteFile(config, fmt.Appendf(nil, `daemon off; master_process off; pid %[1]s/pid; events {}
		http { access_log off; server {
			listen 8080 %[3]s; ssl_certificate %[2]s; ssl_certificate_key %[2]s; ssl_protocols TLSv1.2 TLSv1.3;
			location / { proxy_pass http://127.0.0.1:9000; proxy_buffering off; }
		} }`, dir, pem, protocols), 0o600))
	return h.start("nginx", "-e", "stderr", "-c", config).Process
}

func clientConfig(version uint16, protocols ...string) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, ServerName: "test", MaxVersion: version, NextProtos: protocols}
}

func TestTLSHandshakesAndTicketsAreNoRequests(t *testing.T) {
	servers := map[string]func(*host){
		"nginx": func(h *host) { h.serveNginx("ssl") },
		"Go":    func(h *host) { h.serveHTTP(port, &tls.Config{NextProtos: []string{"http/1.1"}}) },
	}
	for name, serve := range servers {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			for _, offers := range [][]string{nil, {"h2", "http/1.1"}} {
				t.Run(fmt.Sprint(name, " ", tls.VersionName(version), " offered ", offers), func(t *testing.T) {
					server, client := newTimedHosts(t)
					serve(server)
					config := clientConfig(version, offers...)
					config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
					var want bounds
					// All but the first connection resume a session. Some wait before they ask, and some never ask.
					for i, requests := range []int{1, 1, 3, 0, 1, 2} {
						if i == 4 {
							config.ClientSessionCache = nil
						}
						began := time.Now()
						conn := tls.Client(client.dial(), config)
						check(conn.Handshake())
						handshake := time.Since(began)
						time.Sleep(time.Duration(i%2) * 2 * work)
						for range requests {
							began = time.Now()
							must(io.WriteString(conn, get("ms=30")))
							readAnswer(bufio.NewReader(conn))
							want.add(work, handshake+time.Since(began))
						}
						check(conn.Close())
					}
					want.hold(t, server.serves(outcome{succeeded: 8}).Succeeded)
					want.hold(t, client.called().Succeeded)
				})
			}
		}
	}
}

func TestTheWaitForAHandshakeBelongsToTheFirstRequest(t *testing.T) {
	server, client := newTimedHosts(t)
	nginx := server.serveNginx("ssl")
	check(nginx.Signal(syscall.SIGSTOP))
	var want bounds
	began, conn, shaken := time.Now(), tls.Client(client.dial(), clientConfig(tls.VersionTLS13)), make(chan error)
	go func() { shaken <- conn.Handshake() }()
	server.serves(outcome{unanswered: 1})
	check(nginx.Signal(syscall.SIGCONT))
	check(<-shaken)
	answers := bufio.NewReader(conn)
	for _, least := range []time.Duration{model.UnansweredAfter, 0} {
		must(io.WriteString(conn, get("")))
		readAnswer(answers)
		want.add(least, time.Since(began))
		began = time.Now()
	}
	want.hold(t, server.serves(outcome{succeeded: 2}).Succeeded)
}

func TestHTTP2UnderTLSIsNotMeasured(t *testing.T) {
	servers := map[string]func(*host){
		"nginx": func(h *host) { h.serveNginx("ssl http2") },
		"Go":    func(h *host) { h.serveHTTP(port, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}) },
	}
	for name, serve := range servers {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			t.Run(name+" "+tls.VersionName(version), func(t *testing.T) {
				server, client := newTimedHosts(t)
				serve(server)
				transport := client.transport()
				transport.TLSClientConfig, transport.Protocols = clientConfig(version), new(http.Protocols)
				transport.Protocols.SetHTTP1(true)
				transport.Protocols.SetHTTP2(true)
				for i := range 20 {
					send(transport, fmt.Sprintf("https://%s/?ms=%d", address, i%3*10), 0)
					if i%4 > 0 {
						transport.CloseIdleConnections()
					}
				}
				server.serves(outcome{unpaired: model.UnpairedHTTP2TLS})
			})
		}
	}
}

func TestLargeBodiesUnderTLS(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, &tls.Config{})
	conn := tls.Client(client.dial(), clientConfig(tls.VersionTLS13))
	answers := bufio.NewReader(conn)
	var want bounds
	for _, size := range []int{0, 1 << 20, 1 << 20} {
		want.time(work, func() {
			must(fmt.Fprintf(conn, "POST /?ms=30&bytes=%[1]d HTTP/1.1\r\nHost: test\r\nContent-Length: %[1]d\r\n\r\n%s", size, make([]byte, size)))
			readAnswer(answers)
		})
	}
	want.hold(t, server.serves(outcome{succeeded: 3}).Succeeded)
}

func TestAWebSocketUnderTLSIsNeverSlow(t *testing.T) {
	server, client := newTimedHosts(t)
	config := &tls.Config{Certificates: []tls.Certificate{certificate(t)}}
	server.accept(func(raw net.Conn) {
		conn := tls.Server(raw, config)
		for _, pause := range []time.Duration{0, 1100 * time.Millisecond} {
			must(conn.Read(make([]byte, 4096)))
			time.Sleep(pause)
			must(io.WriteString(conn, "an answer to the upgrade, and then some news"))
		}
	})
	conn := tls.Client(client.dial(), clientConfig(tls.VersionTLS13))
	for _, size := range []int{200, 20} {
		must(conn.Write(make([]byte, size)))
		must(conn.Read(make([]byte, 4096)))
	}
	server.serves(outcome{succeeded: 1, unpaired: model.UnpairedStream})
}

func TestAHungHTTPSServerFails(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, &tls.Config{NextProtos: []string{"http/1.1"}})
	conn := tls.Client(client.dial(), clientConfig(tls.VersionTLS13, "http/1.1"))
	must(io.WriteString(conn, get("hang")))
	server.serves(outcome{unanswered: 1})
	check(conn.Close())
	server.serves(outcome{failed: 1})
}

// record is an encrypted one of TLS 1.3.
func record(length int) string {
	return string(append([]byte{23, 3, 3, byte(length >> 8), byte(length)}, make([]byte, length)...))
}

// Java sends one ticket, and pads its records.
func TestJavasRecords(t *testing.T) {
	hello := func(kind byte, rest string) string {
		body := "\x03\x03" + string(make([]byte, 33)) + rest + "\x00\x06\x00\x2b\x00\x02\x03\x04"
		return string([]byte{22, 3, 3, 0, byte(len(body) + 4), kind, 0, 0, byte(len(body))}) + body
	}
	handshake := []line{
		{false, 0, hello(1, "\x00\x02\x13\x02\x01\x00")}, {true, 0, hello(2, "\x13\x02\x00") + record(900)},
		{false, 0, record(85) + record(200)}, {true, 0, record(1100)},
	}
	for name, tc := range map[string]struct {
		lines []line
		want  outcome
	}{
		"a ticket is no answer": {nil, outcome{unpaired: model.UnpairedOutOfTurn}},
		"an alert is no request": {
			[]line{answer(record(300)), ask(record(200)), answer(record(300)), ask(record(35)), answer(record(35))},
			outcome{succeeded: 1, unpaired: model.UnpairedOutOfTurn},
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			lines := slices.Concat(handshake, tc.lines)
			server.accept(func(conn net.Conn) {
				speak(conn, true, lines)
				_, _ = io.Copy(io.Discard, conn)
			})
			conn := client.dial()
			speak(conn, false, lines)
			time.Sleep(10 * work)
			check(conn.Close())
			server.serves(tc.want)
		})
	}
}

func TestCurlAgainstNginx(t *testing.T) {
	testenv.NeedProgram(t, "curl")
	for _, options := range [][]string{{"--http2"}, {"--http2", "--tls-max", "1.2"}, {"--http1.1", "--header", "Expect: 100-continue", "--data", "x"}} {
		t.Run(fmt.Sprint(options), func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.serveNginx("ssl")
			var want bounds
			for range 10 {
				curl := exec.Command("curl", append(options, "--silent", "--insecure", "--noproxy", "*", "https://"+address+"/?ms=30")...)
				want.time(work, func() { client.inside(func() { check(curl.Run()) }) })
			}
			want.hold(t, server.serves(outcome{succeeded: 10}).Succeeded)
		})
	}
}
