package gossip

import (
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/fleet"
)

// BenchmarkReport is the work on one report of ten containers at either end, without encryption and the network.
func BenchmarkReport(b *testing.B) {
	report := fleet.Fleet(100).Node(1, 100).Report(time.Now())
	frame, err := encode(header{Route: string(Copy)}, report)
	if err != nil {
		b.Fatal(err)
	}
	b.Run("send", func(b *testing.B) {
		for b.Loop() {
			_, _ = encode(header{Route: string(Copy)}, report) // it has just succeeded
		}
		b.ReportMetric(float64(len(frame)), "bytes")
	})
	b.Run("receive", func(b *testing.B) {
		m, received := &Mesh{}, 0
		m.calls.open()
		Copy.Serve(m, func(model.Report) (struct{}, error) { received++; return struct{}{}, nil })
		b.ReportAllocs()
		for b.Loop() {
			m.receive(frame)
		}
		if received != b.N {
			b.Fatalf("received %d of %d", received, b.N)
		}
	})
}
