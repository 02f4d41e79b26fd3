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
	// maxServing bounds the calls that are being answered. More are dropped, and time out. An agent has one report in flight,
	// so there is room for each of the nodes that a coordinator accepts, and for other calls beside them.
	maxServing = 5000
)

// Route names one kind of call, with its question and its answer.
type Route[Question, Answer any] string

// header starts each message. On the wire, a byte with the protocol's version is
// followed by the header and the body, as two lines of JSON, deflated.
type header struct {
	// Route is empty in an answer. ID pairs an answer with its call, and is zero if no answer is wanted.
	Route string         `json:"route,omitempty"`
	ID    uint64         `json:"id,omitzero"`
	From  netip.AddrPort `json:"from,omitzero"`
	Error string         `json:"error,omitempty"`
	stamp
}

// A receiver takes one message. The body is valid only until it returns.
type receiver func(h header, body []byte)

// callTable holds the handlers of routes, and the calls that wait for an answer. A memberlist stream goes only one way,
// so an answer arrives on a stream of its own and must be matched to its call.
type callTable struct {
	serving chan struct{}
	reports admission
	// sender and sequence make the stamps of this member's messages.
	sender   uint64
	sequence atomic.Uint64

	mu       sync.Mutex
	handlers map[string]receiver
	waiting  map[uint64]receiver
}

func (s *callTable) open() {
	s.reports.open()
	s.serving, s.sender = make(chan struct{}, maxServing), rand.Uint64()|1
	s.handlers, s.waiting = map[string]receiver{}, map[uint64]receiver{}
}

// Serve answers the calls on a route, each in a goroutine of its own.
func (r Route[Question, Answer]) Serve(m *Mesh, serve func(Question) (Answer, error)) {
	// An agent sends one report at a time. Other calls overlap, and may arrive in any order.
	isReport := string(r) == string(Exchange) || string(r) == string(Copy)
	wait := longestWait
	if string(r) == string(Copy) {
		wait = longestCopyWait
	}
	filter := replayFilter{latest: fair.Recent[uint64, uint64]{Size: maxSenders}}
	m.calls.mu.Lock()
	defer m.calls.mu.Unlock()
	m.calls.handlers[string(r)] = func(h header, body []byte) {
		var answer Answer
		var err error
		work := func() {
			var question Question
			if err = json.Unmarshal(body, &question); err == nil {
				answer, err = serve(question)
			}
		}
		if !isReport {
			work()
		} else if !filter.passes(h.stamp) || !m.calls.reports.do(wait, work) {
			return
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
	m.calls.waiting[id] = func(h header, body []byte) {
		var got result
		if got.err = errors.New(h.Error); h.Error == "" {
			got.err = json.Unmarshal(body, &got.answer)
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

func (s *callTable) take(id uint64) receiver {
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
	message := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(message)
	inflate(message, frame[1:])
	first, body, _ := bytes.Cut(message.Bytes(), []byte{'\n'})
	var h header
	if json.Unmarshal(first, &h) != nil {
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

// Compressors and buffers are pooled, since a deflater holds over a megabyte, and a coordinator reads many messages a second.
var (
	deflaters = sync.Pool{New: func() any { w, _ := flate.NewWriter(nil, flate.BestSpeed); return w }}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(bytes.NewReader(nil)) }}
	buffers   = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// inflate replaces the contents of message. One that is damaged or too long is cut short, and then fails as JSON.
func inflate(message *bytes.Buffer, deflated []byte) {
	inflater := inflaters.Get().(io.Reader)
	defer inflaters.Put(inflater)
	_ = inflater.(flate.Resetter).Reset(bytes.NewReader(deflated), nil)
	message.Reset()
	_, _ = message.ReadFrom(io.LimitReader(inflater, maxMessageBytes))
}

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
