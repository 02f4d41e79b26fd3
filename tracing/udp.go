package tracing

import (
	"errors"
	"fmt"
	"math"
	"net"
	"sync"

	"trimtab/model"
	"trimtab/tracing/internal/queue"
	"trimtab/tracing/jaeger"
)

const (
	// socketBytes is asked of the kernel, to hold the bursts in which clients flush.
	socketBytes = 4 << 20
	// datagramBytes bounds the datagrams that wait to be decoded.
	datagramBytes = 8 * model.MiB
)

// ServeJaeger takes Jaeger's compact Thrift from conn, and returns nil once
// conn is closed.
func (r *Receiver) ServeJaeger(conn net.PacketConn) error {
	if udp, ok := conn.(*net.UDPConn); ok {
		_ = udp.SetReadBuffer(socketBytes) // a smaller one works too
	}
	// When a socket is full, the kernel drops datagrams from every sender alike. So the socket is emptied quickly into
	// a queue that gives each sender a fair share.
	waiting := queue.New(datagramBytes)
	var decoder sync.WaitGroup
	defer decoder.Wait()
	defer waiting.Close()
	decoder.Go(func() {
		for datagram := range waiting.All() {
			// UDP has no reply, so a failure of either step is only counted and logged.
			r.forwarder.Load().Jaeger.Offer(datagram)
			_, _ = r.ingest(datagram.Body, jaeger.DecodeThrift, datagram.From)
		}
	})

	overflow := refuse(busy, "this sender's datagrams come faster than they can be read: sample fewer traces")
	buffer := make([]byte, math.MaxUint16)
	for {
		n, address, err := conn.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("receive Jaeger spans on %v: %w", conn.LocalAddr(), err)
		}
		from := address.String()
		if r.forwarder.Load().SentFrom(from) {
			r.reject(refuseLoop(), 1, from)
		} else if refused := checkSize(int64(n), r.limits.RequestBytes); refused != nil {
			r.reject(refused, 1, from)
		} else if !waiting.Offer(queue.Batch{Body: buffer[:n], From: from, Sender: SenderAt(from)}) {
			r.reject(overflow, 1, from)
		}
	}
}
