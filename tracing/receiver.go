package tracing

import (
	"cmp"
	"fmt"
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
)

const (
	// sinkSpans is the most that the sink gets at once, so that a large
	// request is never in memory as spans all together.
	sinkSpans = 512
	logEvery  = 10 * time.Second
	// maxMessageBytes bounds a refusal, which may quote its input.
	maxMessageBytes = 400
	// rememberedBatches is how many refused batches are recognized when they come again.
	rememberedBatches = 1 << 15
)

// reason is why input was rejected.
type reason int

const (
	badSpan reason = iota
	malformed
	tooLarge
	unsupported
	busy
	loop
	browser
)

var reasonNames = [...]string{"bad_span", "malformed", "too_large", "unsupported", "busy", "loop", "browser"}

// refusal is a request that yielded no span.
type refusal struct {
	reason  reason
	message string
}

func refuse(why reason, format string, args ...any) *refusal {
	return &refusal{why, plainUpTo(fmt.Sprintf(format, args...), maxMessageBytes)}
}

// Receiver takes in spans from the network. It is safe for concurrent use, and
// is a prometheus.Collector.
type Receiver struct {
	limits   Limits
	sink     func([]model.Span)
	log      *slog.Logger
	lanes    lanes
	backends atomic.Pointer[backends]
	hasRoom  func(model.Sender) bool

	mu        sync.Mutex
	consumers *consumers
	// counted holds the hashes of batches that reached the sink but no backend's
	// queue, and that their senders were told to send again.
	counted fair.Recent[uint64, bool]

	accepted atomic.Int64
	rejected [len(reasonNames)]struct {
		count atomic.Int64
		log   rate.Sometimes
	}
	acceptedDesc, rejectedDesc, forwardedDesc *prometheus.Desc
}

// NewReceiver returns a receiver that hands good spans to sink, which owns the slice,
// is called concurrently and must not block. The spans of one call have one sender.
func NewReceiver(limits Limits, sink func([]model.Span), log *slog.Logger) *Receiver {
	r := &Receiver{
		limits: limits.orDefaults(), sink: sink, log: log, lanes: newLanes(),
		hasRoom: func(model.Sender) bool { return true }, consumers: newConsumers(), counted: fair.Recent[uint64, bool]{Size: rememberedBatches},
		acceptedDesc: prometheus.NewDesc("trimtab_spans_accepted_total", "Spans received and understood.", nil, nil),
		rejectedDesc: prometheus.NewDesc("trimtab_spans_rejected_total",
			"Bad spans, and one for each request that was refused whole.", []string{"reason"}, nil),
		forwardedDesc: prometheus.NewDesc("trimtab_span_batches_forwarded_total",
			"Batches for a backend: sent, retried, failed for good, refused for a full queue, or dropped.", []string{"protocol", "result"}, nil),
	}
	r.backends.Store(&backends{})
	for i := range r.rejected {
		r.rejected[i].log.Interval = logEvery
	}
	return r
}

// AskBefore makes the receiver tell a sender to try again while hasRoom says that
// the sink could not keep its spans. It must be called before any are received.
func (r *Receiver) AskBefore(hasRoom func(model.Sender) bool) { r.hasRoom = hasRoom }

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

// Describe implements prometheus.Collector.
func (r *Receiver) Describe(ch chan<- *prometheus.Desc) {
	ch <- r.acceptedDesc
	ch <- r.rejectedDesc
	ch <- r.forwardedDesc
}

// Collect implements prometheus.Collector.
func (r *Receiver) Collect(ch chan<- prometheus.Metric) {
	ch <- prometheus.MustNewConstMetric(r.acceptedDesc, prometheus.CounterValue, float64(r.accepted.Load()))
	for i, name := range reasonNames {
		ch <- prometheus.MustNewConstMetric(r.rejectedDesc, prometheus.CounterValue, float64(r.rejected[i].count.Load()), name)
	}
	for _, b := range r.backends.Load().all() {
		for result, name := range resultNames {
			ch <- prometheus.MustNewConstMetric(r.forwardedDesc, prometheus.CounterValue, float64(b.results[result].Load()), b.protocol, name)
		}
	}
}

// losses are the bad spans of a batch.
type losses struct {
	count int64
	first *refusal
}

// accept hands a batch to the sink and its parcel to a backend, which may be nil. It
// forwards before it decodes, since the backend may read what Trimtab cannot.
//
// When the backend's queue is full the sender is told to try again. The sink gets
// the spans all the same, and only once, so that an absent backend stops no measuring.
func (r *Receiver) accept(batch []byte, p parcel, f format, from string) (losses, *refusal) {
	if !r.hasRoom(p.sender) {
		return losses{}, r.reject(refuse(busy, "too many of this sender's spans wait to be measured: send this batch again"), 1, from)
	}
	if f.backend == nil {
		return r.ingest(batch, f.decode, from)
	}
	queued, hash := f.backend.queue.offer(p), maphash.Bytes(hashSeed, batch)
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
		lost, refused = r.ingest(batch, f.decode, from)
	}
	if !queued {
		f.backend.note(r.log, resultRefused, errQueueFull)
		refused = cmp.Or(refused, refuse(busy, "%v: send this batch again", errQueueFull))
	}
	return lost, refused
}

// ingest decodes a batch into the sink. It refuses one that has spans but no
// good ones.
func (r *Receiver) ingest(batch []byte, decode decoder, from string) (losses, *refusal) {
	var (
		spans  []model.Span
		good   int64
		lost   losses
		sender = SenderAt(from)
	)
	flush := func() {
		if n := len(spans); n > 0 {
			r.mu.Lock()
			r.consumers.mark(spans)
			r.mu.Unlock()
			r.sink(spans)
			r.accepted.Add(int64(n))
			spans = nil
		}
	}
	err := decode(batch, func(s model.Span, err error) {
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

// reject counts a refusal, logs it unless one like it was logged just now, and
// returns it.
func (r *Receiver) reject(refused *refusal, count int64, from string) *refusal {
	tally := &r.rejected[refused.reason]
	total := tally.count.Add(count)
	tally.log.Do(func() {
		r.log.Warn("rejected spans", "reason", reasonNames[refused.reason], "cause", refused.message, "from", from, "total", total)
	})
	return refused
}
