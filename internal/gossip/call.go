package gossip

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/memberlist"

	"trimtab/model/fair"
)

const (
	// maxFrameBytes is under the 20 MiB at which memberlist ends a stream.
	maxFrameBytes   = 16 << 20
	maxMessageBytes = 128 << 20
	// maxServing bounds the calls that are being answered. More are dropped, and time out.
	maxServing = 512
)

// Route names one kind of call, with its question and its answer.
type Route[Question, Answer any] string

// header starts each message. On the wire, a byte with the protocol's version is
// followed by the header and the body, as two JSON values, deflated.
type header struct {
	// Route is empty in an answer. ID pairs an answer with its call, and is zero if no answer is wanted.
	Route string         `json:"route,omitempty"`
	ID    uint64         `json:"id,omitzero"`
	From  netip.AddrPort `json:"from,omitzero"`
	Error string         `json:"error,omitempty"`
	stamp
}

// callTable holds the handlers of routes, and the calls that wait for an answer. A memberlist stream goes only one way,
// so an answer arrives on a stream of its own and must be matched to its call.
type callTable struct {
	serving chan struct{}
	// sender and sequence make the stamps of this member's messages.
	sender   uint64
	sequence atomic.Uint64

	mu       sync.Mutex
	handlers map[string]func(header, *json.Decoder)
	waiting  map[uint64]func(header, *json.Decoder)
}

func (s *callTable) open() {
	s.serving, s.sender = make(chan struct{}, maxServing), rand.Uint64()|1
	s.handlers, s.waiting = map[string]func(header, *json.Decoder){}, map[uint64]func(header, *json.Decoder){}
}

// Serve answers the calls on a route, each in a goroutine of its own.
func (r Route[Question, Answer]) Serve(m *Mesh, serve func(Question) (Answer, error)) {
	// An agent sends one report at a time. Other calls overlap, and may arrive in any order.
	ordered := string(r) == string(Exchange) || string(r) == string(Copy)
	filter := replayFilter{latest: fair.Recent[uint64, uint64]{Size: maxSenders}}
	m.calls.mu.Lock()
	defer m.calls.mu.Unlock()
	m.calls.handlers[string(r)] = func(h header, body *json.Decoder) {
		if ordered && !filter.passes(h.stamp) {
			return
		}
		var question Question
		var answer Answer
		err := body.Decode(&question)
		if err == nil {
			answer, err = serve(question)
		}
		if h.ID != 0 {
			reply(m, h, answer, err)
		}
	}
}

func reply[Answer any](m *Mesh, call header, answer Answer, err error) {
	var frame []byte
	if err == nil {
		frame, err = encode(header{ID: call.ID}, answer)
	}
	if err != nil {
		frame, _ = encode(header{ID: call.ID, Error: err.Error()}, struct{}{})
	}
	_ = m.send(call.From, frame) // the caller times out
}

// Call asks one member, and waits for its answer until ctx ends.
func (r Route[Question, Answer]) Call(ctx context.Context, m *Mesh, to Member, question Question) (none Answer, _ error) {
	type result struct {
		answer Answer
		err    error
	}
	id, results := rand.Uint64()|1, make(chan result, 2)
	frame, err := encode(header{Route: string(r), ID: id, From: m.Self().Addr, stamp: m.calls.nextStamp()}, question)
	if err != nil {
		return none, err
	}
	m.calls.mu.Lock()
	m.calls.waiting[id] = func(h header, body *json.Decoder) {
		var got result
		if got.err = errors.New(h.Error); h.Error == "" {
			got.err = body.Decode(&got.answer)
		}
		results <- got
	}
	m.calls.mu.Unlock()
	defer func() { m.calls.take(id) }()

	go func() {
		if err := m.send(to.Addr, frame); err != nil {
			results <- result{err: err}
		}
	}()
	var got result
	select {
	case got = <-results:
	case <-ctx.Done():
		got.err = fmt.Errorf("no answer at %v: %w", to.Addr, ctx.Err())
	}
	if got.err != nil {
		return none, fmt.Errorf("%s on %s: %w", to.Role, to.Node, got.err)
	}
	return got.answer, nil
}

func (s *callTable) take(id uint64) func(header, *json.Decoder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiter := s.waiting[id]
	delete(s.waiting, id)
	return waiter
}

func (m *Mesh) send(to netip.AddrPort, frame []byte) error {
	return m.list.SendReliable(&memberlist.Node{Addr: to.Addr().AsSlice(), Port: to.Port()}, frame)
}

// receive runs in the goroutine that memberlist gives each stream.
func (m *Mesh) receive(frame []byte) {
	select {
	case m.calls.serving <- struct{}{}:
		defer func() { <-m.calls.serving }()
	default:
		return
	}
	if len(frame) == 0 || frame[0] != Protocol {
		return // the sender can see from this member's digest that the protocols differ
	}
	inflated := inflaters.Get().(io.Reader)
	defer inflaters.Put(inflated)
	_ = inflated.(flate.Resetter).Reset(bytes.NewReader(frame[1:]), nil)
	body := json.NewDecoder(io.LimitReader(inflated, maxMessageBytes))
	var h header
	if body.Decode(&h) != nil {
		return
	}
	m.calls.mu.Lock()
	handler := m.calls.handlers[h.Route]
	m.calls.mu.Unlock()
	if h.Route == "" {
		handler = m.calls.take(h.ID)
	}
	if handler != nil {
		handler(h, body)
	} else if h.Route != "" && h.ID != 0 {
		reply(m, h, struct{}{}, fmt.Errorf("it does not serve %q; it may be starting, or be of an older release", h.Route))
	}
}

// Compressors are pooled, since a deflater holds over a megabyte.
var (
	deflaters = sync.Pool{New: func() any { w, _ := flate.NewWriter(nil, flate.BestSpeed); return w }}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(bytes.NewReader(nil)) }}
)

func encode[Body any](h header, body Body) ([]byte, error) {
	frame := bytes.NewBuffer([]byte{Protocol})
	deflater := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	deflater.Reset(frame)
	encoder := json.NewEncoder(deflater)
	if err := errors.Join(encoder.Encode(h), encoder.Encode(body), deflater.Close()); err != nil {
		return nil, fmt.Errorf("encode a message: %w", err)
	}
	if frame.Len() > maxFrameBytes {
		return nil, fmt.Errorf("encode a message: the limit is %d MiB after compression", maxFrameBytes>>20)
	}
	return frame.Bytes(), nil
}
