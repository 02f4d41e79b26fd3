package tracing

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/test/testenv"
	"trimtab/tracing/internal/queue"
)

// clientAt sends from one of loopback's addresses.
func clientAt(t *testing.T, host byte, http2 bool) *http.Client {
	transport := &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}}).DialContext, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestUnfinishedUploadsKeepNobodyOut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		floodHost      byte
		http2          bool
		stalled, bytes int
	}{
		"small": {2, false, maxRequests + 6, 1}, "large": {2, false, maxLarge + 2, int(2 * smallBytes)},
		"HTTP/2": {2, true, maxRequests + 6, 1}, "from the same address": {1, false, maxRequests + 6, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(Limits{})
			url, flood := listen(t, r.Zipkin())+zipkinPath, clientAt(t, c.floodHost, c.http2)
			padding := strings.Repeat(" ", c.bytes)
			var uploads sync.WaitGroup
			defer uploads.Wait()
			for range c.stalled {
				rest, unfinished := io.Pipe()
				defer unfinished.Close()
				uploads.Go(func() {
					if reply, err := flood.Post(url, jsonType, io.MultiReader(strings.NewReader("["+padding), rest)); err == nil {
						reply.Body.Close()
					}
				})
			}
			full := r.slots.requests
			if c.bytes > int(smallBytes) {
				full = r.slots.large
			}
			testenv.Eventually(t, "the flood holds every slot", func() error {
				full.mu.Lock()
				defer full.mu.Unlock()
				if len(full.holders) < full.slots {
					return fmt.Errorf("it holds %d", len(full.holders))
				}
				return nil
			})
			reply, err := clientAt(t, 1, c.http2).Post(url, jsonType, strings.NewReader(spantest.ZipkinTrace+padding))
			if err != nil {
				t.Fatal(err)
			}
			reply.Body.Close()
			if reply.StatusCode != http.StatusAccepted {
				t.Errorf("got %s", reply.Status)
			}
		})
	}
}

// scriptedConn delivers each datagram from its sender, and is then closed.
type scriptedConn struct {
	net.PacketConn
	datagrams []queue.Batch
	ended     func()
}

func (c *scriptedConn) ReadFrom(buffer []byte) (int, net.Addr, error) {
	if len(c.datagrams) == 0 {
		c.ended()
		return 0, nil, net.ErrClosed
	}
	next := c.datagrams[0]
	c.datagrams = c.datagrams[1:]
	return copy(buffer, next.Body), must(net.ResolveUDPAddr("udp", next.From)), nil
}

func TestAFloodOfDatagramsCostsOnlyItsOwn(t *testing.T) {
	const sent = 300
	flood := queue.Batch{From: "192.0.2.1:1", Body: spantest.JaegerThrift(spantest.Span(1, 0, "flood", server, 0, 9), "padding", strings.Repeat("x", 60_000))}
	service := queue.Batch{From: "192.0.2.2:1", Body: flood.Body}
	r := newRig(Limits{})
	r.mu.Lock() // the sink stalls until all have come, as under more than it can take
	if err := r.ServeJaeger(&scriptedConn{datagrams: append(slices.Repeat([]queue.Batch{flood}, sent), service), ended: r.mu.Unlock}); err != nil {
		t.Fatal(err)
	}
	if counts := r.Counts(); r.senders[SenderAt(service.From)] != 1 || counts.Rejected == 0 || counts.Accepted+counts.Rejected != sent+1 {
		t.Errorf("heard %v, and counted %+v", r.senders, counts)
	}
}

func TestAFloodOfTracesClosesOnlyItsOwnEarly(t *testing.T) {
	const flood, service = 1, 2
	from := func(sender model.Sender, trace uint64) func(*model.Span) {
		return func(s *model.Span) { s.Sender, s.Trace.Low = sender, trace }
	}
	a := newAssembly(Limits{PendingBytes: 64 * model.KiB})
	a.Add(spantest.Epoch, spantest.Span(2, 1, "db", server, 1, 1, from(service, 1)))
	for i := range uint64(5000) {
		a.Add(spantest.Epoch, spantest.Span(1, 0, "made-up", server, 0, 1, from(flood, i+2)))
	}
	a.Add(spantest.Epoch, spantest.Span(1, 0, "web", server, 0, 5, from(service, 1)))
	previewed := false
	for trace := range a.Preview(5) {
		previewed = previewed || trace.Sender == service && sketch(trace.Entry) == "web 4 (1+1 db 1)"
	}
	if counts := a.Counts(); !previewed || counts.Late > 0 || counts.Early == 0 {
		t.Errorf("previewed is %v, with %+v", previewed, counts)
	}
}
