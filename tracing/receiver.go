package tracing

import (
	"cmp"
	"hash/maphash"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/tracing/internal/consumer"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/internal/forward"
	"trimtab/tracing/internal/queue"
)

const (
	// sinkSpans is the most spans that the sink gets in one call, so that a large batch is never all in memory in its
	// decoded form.
	sinkSpans = 512
	logEvery  = 10 * time.Second
	// rememberedBatches is how many refused batches are recognized when they come again.
	rememberedBatches = 1 << 15
)

// Receiver takes in spans from the network. It is safe for concurrent use, and
// is a prometheus.Collector.
type Receiver struct {
	limits    Limits
	sink      func([]model.Span)
	log       *slog.Logger
	slots     uploadSlots
	forwarder atomic.Pointer[forward.Forwarder]
	hasRoom   func(model.Sender) bool
	// forwardBytes bounds the batches that wait for one backend.
	forwardBytes model.Bytes

	mu        sync.Mutex
	consumers *consumer.Classifier
	// counted holds the hashes of batches that reached the sink but no backend's
	// queue, and that their senders were told to send again.
	counted fair.Recent[uint64, bool]

	accepted atomic.Int64
	rejected [len(reasons)]struct {
		count atomic.Int64
		log   rate.Sometimes
	}
}

// NewReceiver returns a receiver that hands good spans to sink, which owns the slice,
// is called concurrently and must not block. The spans of one call have one sender.
func NewReceiver(limits Limits, sink func([]model.Span), log *slog.Logger) *Receiver {
	r := &Receiver{
		limits: limits.orDefaults(), sink: sink, log: log, slots: newUploadSlots(), forwardBytes: 32 * model.MiB,
		hasRoom: func(model.Sender) bool { return true }, consumers: consumer.NewClassifier(), counted: fair.Recent[uint64, bool]{Size: rememberedBatches},
	}
	r.forwarder.Store(forward.Start(forward.Config{}))
	for i := range r.rejected {
		r.rejected[i].log.Interval = logEvery
	}
	return r
}

// SetBackpressure sets up backpressure: while hasRoom says that the sink could not keep a sender's spans, the receiver tells
// that sender to try again. It must be called before any spans are received.
func (r *Receiver) SetBackpressure(hasRoom func(model.Sender) bool) { r.hasRoom = hasRoom }

// hashSeed differs between processes, so that two hosts' containers with one address are two senders.
var hashSeed = maphash.MakeSeed()

// SenderAt identifies the sender at an IP address and port. All ports of an address are one sender.
func SenderAt(address string) model.Sender {
	from, _ := netip.ParseAddrPort(address) // all that have no IP address are one sender too
	return model.Sender(maphash.Comparable(hashSeed, from.Addr().Unmap().As16()))
}

// Counts returns the totals so far.
func (r *Receiver) Counts() model.SpanCounts {
	counts := model.SpanCounts{Accepted: r.accepted.Load()}
	for i := range r.rejected {
		counts.Rejected += r.rejected[i].count.Load()
	}
	return counts
}

var (
	acceptedDesc = prometheus.NewDesc("trimtab_spans_accepted_total", "Spans received and understood.", nil, nil)
	rejectedDesc = prometheus.NewDesc("trimtab_spans_rejected_total", "Bad spans, and one for each request that was refused whole.", []string{"reason"}, nil)
)

// Describe implements prometheus.Collector.
func (r *Receiver) Describe(ch chan<- *prometheus.Desc) {
	ch <- acceptedDesc
	ch <- rejectedDesc
	r.forwarder.Load().Describe(ch)
}

// Collect implements prometheus.Collector.
func (r *Receiver) Collect(ch chan<- prometheus.Metric) {
	ch <- prometheus.MustNewConstMetric(acceptedDesc, prometheus.CounterValue, float64(r.accepted.Load()))
	for i, reason := range reasons {
		ch <- prometheus.MustNewConstMetric(rejectedDesc, prometheus.CounterValue, float64(r.rejected[i].count.Load()), reason.name)
	}
	r.forwarder.Load().Collect(ch)
}

// losses are the bad spans of a batch.
type losses struct {
	count int64
	first *refusal
}

// accept hands a decompressed batch to the sink, and the batch as it was sent to the backend. It forwards before it
// decodes, since the backend may read what Trimtab cannot.
//
// When the backend's queue is full, the sender is told to try again. The sink still gets the spans, and only once, so
// that measuring goes on while a backend is down.
func (r *Receiver) accept(batch []byte, sent queue.Batch, f format) (losses, *refusal) {
	if !r.hasRoom(sent.Sender) {
		return losses{}, r.reject(refuse(busy, "too many of this sender's spans wait to be measured: send this batch again"), 1, sent.From)
	}
	queued, hash := f.backend.Offer(sent), maphash.Bytes(hashSeed, batch)
	r.mu.Lock()
	_, again := r.counted.Get(hash)
	if queued {
		r.counted.Delete(hash)
	} else {
		r.counted.Put(hash, true)
	}
	r.mu.Unlock()

	var (
		lost    losses
		refused *refusal
	)
	if !again {
		lost, refused = r.ingest(batch, f.decode, sent.From)
	}
	if !queued {
		refused = cmp.Or(refused, refuse(busy, "%v: send this batch again", forward.ErrQueueFull))
	}
	return lost, refused
}

// ingest decodes a batch into the sink. It refuses one that has spans but no
// good ones.
func (r *Receiver) ingest(batch []byte, decoder decode.Func, from string) (losses, *refusal) {
	var (
		spans  []model.Span
		good   int64
		lost   losses
		sender = SenderAt(from)
	)
	flush := func() {
		if n := len(spans); n > 0 {
			r.mu.Lock()
			r.consumers.Classify(spans)
			r.mu.Unlock()
			r.sink(spans)
			r.accepted.Add(int64(n))
			spans = nil
		}
	}
	err := decoder(batch, func(s model.Span, err error) {
		if err != nil {
			if lost.count++; lost.first == nil {
				lost.first = refuse(badSpan, "span %d of the batch: %v", good+1, err)
			}
			return
		}
		good++
		s.Sender = sender
		if spans = append(spans, s); len(spans) == sinkSpans {
			flush()
		}
	})
	if err != nil {
		return lost, r.reject(refuse(malformed, "read span batch: %v", err), 1, from)
	}
	flush()
	if lost.count > 0 {
		if refused := r.reject(lost.first, lost.count, from); good == 0 {
			return lost, refused
		}
	}
	return lost, nil
}

// reject counts a refusal and returns it. It logs each reason at most once in 10 s.
func (r *Receiver) reject(refused *refusal, count int64, from string) *refusal {
	tally := &r.rejected[refused.reason]
	total := tally.count.Add(count)
	tally.log.Do(func() {
		r.log.Warn("rejected spans", "reason", reasons[refused.reason].name, "cause", refused.message, "from", from, "total", total)
	})
	return refused
}
