package wire

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"trimtab/test/testenv"
)

// BenchmarkFilter reports the time that the kernel's own statistics give the filter for one request and its answer.
// It includes the two readings of the clock for each packet that those take.
func BenchmarkFilter(b *testing.B) {
	testenv.NeedRoot(b)
	m := must(Open(0))
	b.Cleanup(func() { check(m.Close()) })
	s := newScript(b, recording(m))
	defer must(ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)).Close()
	ok := "HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/html\r\nContent-Length: 1000\r\nConnection: keep-alive\r\n\r\n" + filler(1000)
	browser := "GET /products/7 HTTP/1.1\r\nHost: shop.example\r\nUser-Agent: " + filler(110) + "\r\nAccept: " + strings.Repeat("text/html,", 9) +
		"\r\nAccept-Encoding: gzip\r\nAccept-Language: en\r\nCookie: " + filler(400) + "\r\n\r\n"
	always := func(request, answer string) func(int) (string, string) {
		return func(int) (string, string) { return request, answer }
	}
	for clientPort, tc := range []struct {
		name     string
		exchange func(n int) (request, answer string)
	}{
		{"Redis", always(command("GET", "key"), "$-1\r\n")},
		{"HTTP1", always(get(""), ok)},
		{"HTTP1 from a browser", always(browser, ok)},
		{"gRPC", func(n int) (string, string) {
			call := frame(headersFrame, endHeaders, 2*n+1, "\x83"+filler(9))
			return call + frame(dataFrame, endStream, 2*n+1, filler(20)), call + frame(dataFrame, 0, 2*n+1, filler(20)) + frame(headersFrame, endHeaders|endStream, 2*n+1, "\x88")
		}},
	} {
		b.Run(tc.name, func(b *testing.B) {
			spent := func() float64 { return float64(must(s.tap.namespace.entry.Stats()).Runtime) }
			e, asked, answered, before := fromPort(uint16(40000+clientPort)), uint32(1), uint32(1), spent()
			for n := 0; b.Loop(); n++ {
				request, answer := tc.exchange(n)
				s.send(segment{ends: e, flags: ack | psh, seq: asked, ack: answered, text: request})
				asked += uint32(len(request))
				s.send(segment{ends: e, byServer: true, flags: ack | psh, seq: answered, ack: asked, text: answer})
				answered += uint32(len(answer))
			}
			b.ReportMetric((spent()-before)/float64(b.N), "ns/op")
			s.send(segment{ends: e, flags: rst, seq: asked})
		})
	}
}
