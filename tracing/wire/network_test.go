package wire

import (
	"math"
	"net/netip"
	"slices"
	"time"
)

// All times are multiples of tick, which the filter's clock can show exactly.
const tick = 10 * time.Microsecond

// stall is long enough for a request that waits through it to count as unanswered.
const stall = 3 * time.Second

// An event is a segment as the timed namespace sees it.
type event struct {
	at time.Duration
	segment
}

// An arrival is when some bytes first reached the timed namespace, or left it.
type arrival struct {
	from, to int
	at       time.Duration
}

// direction is one half of a simulated TCP connection. Its offsets count from the first byte after the SYN.
type direction struct {
	initial uint32
	text    string
	// The receiver has all before received.
	arrivals []arrival
	received int
	closed   bool
}

func (d *direction) seq(offset int) uint32 { return d.initial + 1 + uint32(offset) }

// had returns when the last of some bytes arrived.
func (d *direction) had(from, to int) (at time.Duration) {
	for _, a := range d.arrivals {
		if a.from < to && from < a.to {
			at = a.at
		}
	}
	return at
}

// A network carries a dialogue as TCP would. It knows when each byte arrived, and so the true latencies, with no parsing.
type network struct {
	choose
	ends
	dialogue *dialogue
	// A damaged network reorders, repeats and truncates segments, and takes some past the filter unseen.
	damaged bool
	// An untidy one cuts writes shorter than the dialogue's leastSegment, and pushes in the middle of them.
	untidy  bool
	options bool

	now    time.Duration
	halves map[bool]*direction
	events []event
	// late has the copies of segments that are still on their way.
	late []segment
	// asks has the offset that follows each request, and answers the offset of each answer's first byte.
	asks, answers map[int]int
	// accepted is when the server answered the SYN, which came at 0.
	accepted time.Duration
	// died is when the server died with the last request, if it did.
	died time.Duration
}

// newNetwork carries a dialogue to a server's port.
func newNetwork(d *dialogue, serverPort uint16, damaged bool) *network {
	c := d.choose
	n := &network{choose: c, dialogue: d, damaged: damaged, untidy: damaged && c.sometimes(4), options: c.sometimes(2), asks: map[int]int{}, answers: map[int]int{}}
	hosts := oneOf(c, [2]string{clientIPv4, serverIPv4}, [2]string{clientIPv6, serverIPv6})
	n.ends = ends{netip.AddrPortFrom(netip.MustParseAddr(hosts[0]), 40000), netip.AddrPortFrom(netip.MustParseAddr(hosts[1]), serverPort), c.sometimes(2)}
	n.halves = map[bool]*direction{}
	for _, byServer := range []bool{false, true} {
		// Sequence numbers wrap, or change their sign, within the first bytes.
		n.halves[byServer] = &direction{initial: oneOf[uint32](c, 1<<20, math.MaxUint32, math.MaxInt32) - uint32(16*c(256))}
	}

	n.open()
	for messages := d.messages; len(messages) > 0; {
		together := 1
		for together < len(messages) && messages[together].byServer == messages[0].byServer && c.sometimes(2) {
			together++
		}
		n.write(messages[:together])
		messages = messages[together:]
	}
	n.close()
	if damaged && c.sometimes(4) { // The agent starts in the middle of the connection.
		n.events = n.events[c(len(n.events)):]
	}
	return n
}

// newSegment acknowledges what its sender has received.
func (n *network) newSegment(byServer bool, flags byte, from, to int) segment {
	own, other := n.halves[byServer], n.halves[!byServer]
	s := segment{ends: n.ends, byServer: byServer, flags: flags, seq: own.seq(from), ack: other.seq(other.received), text: own.text[from:to], options: n.options}
	if other.closed {
		s.ack++
	}
	return s
}

// control returns a segment with no payload.
func (n *network) control(byServer bool, flags byte) segment {
	end := len(n.halves[byServer].text)
	return n.newSegment(byServer, flags, end, end)
}

func (n *network) show(s segment) {
	n.now += tick
	n.events = append(n.events, event{n.now, s})
}

// pass shows a segment, and on a damaged network perhaps a copy of an earlier one.
func (n *network) pass(s segment) (at time.Duration) {
	if n.damaged && len(n.late) > 0 && n.sometimes(8) {
		n.show(oneOf(n.choose, n.late...))
	}
	if n.damaged && n.sometimes(8) {
		n.late = append(n.late, s)
	}
	n.show(s)
	return n.now
}

func (n *network) open() {
	for _, s := range []segment{n.control(false, syn), n.control(true, syn|ack)} {
		if s.seq--; s.byServer && !n.dialogue.overlaps { // Of overlapping requests, any one may be charged with this wait.
			n.now = oneOf(n.choose, tick, 50*time.Millisecond)
			n.accepted = n.now
		}
		n.events = append(n.events, event{n.now, s})
		if n.damaged && n.sometimes(4) {
			n.late = append(n.late, s)
		}
	}
	n.pass(n.control(false, ack))
}

// isIdle reports whether the server has answered all that it has received.
func (n *network) isIdle() bool {
	for request, end := range n.asks {
		if _, answered := n.answers[request]; !answered && end <= n.halves[false].received {
			return false
		}
	}
	return true
}

// write sends messages of one side as one write.
func (n *network) write(messages []message) {
	byServer := messages[0].byServer
	// Forty of these pauses are too short for a request to count as unanswered.
	half, pause := n.halves[byServer], time.Duration(1+n.choose(200))*2*tick
	if !byServer && n.isIdle() && n.sometimes(2) {
		pause = stall
	}
	n.now += pause
	from := len(half.text)
	for _, m := range messages {
		if m.answers > 0 {
			n.answers[m.answers] = len(half.text)
		}
		if half.text += m.text; m.asks > 0 {
			n.asks[m.asks] = len(half.text)
		}
	}

	cuts := n.cut(from, len(half.text))
	if n.damaged && n.sometimes(4) {
		i, j := n.choose(len(cuts)), n.choose(len(cuts))
		cuts[i], cuts[j] = cuts[j], cuts[i]
	}
	for i, cut := range cuts {
		if i > 0 && !byServer && n.isIdle() && n.sometimes(8) {
			n.now += stall
		}
		n.deliver(byServer, cut[0], cut[1], cut[1] == len(half.text))
	}
}

// cut returns the first offset of each segment of a write, and the one after its last.
func (n *network) cut(from, to int) (cuts [][2]int) {
	least := n.dialogue.leastSegment
	if n.untidy {
		least = 1
	}
	for from < to {
		size := max(oneOf(n.choose, 60000, 1448, 536, 1+n.choose(256), 1+n.choose(16)), least)
		if from == 0 && !n.untidy {
			size = max(size, 32) // The protocol is known from these.
		}
		cuts = append(cuts, [2]int{from, min(from+size, to)})
		from += size
	}
	return cuts
}

func (n *network) deliver(byServer bool, from, to int, last bool) {
	half, flags := n.halves[byServer], byte(ack)
	// The parsers of HTTP need no flag to find a message's end.
	if last || n.dialogue.leastSegment == 1 && from > 0 && n.sometimes(4) {
		flags |= psh
	}
	s, harm := n.newSegment(byServer, flags, from, to), 0
	if n.damaged {
		harm = n.choose(16)
	}
	switch harm {
	case 13: // The receiver drops a truncated packet, so it is sent again.
		broken := s
		broken.truncated = 1 + n.choose(min(len(s.text)+20, 256))
		n.show(broken)
	case 14: // A retransmission also has bytes that have arrived.
		if from == half.received {
			s = n.newSegment(byServer, flags, from-n.choose(min(from+1, 256)), to)
		}
	}
	at := n.now
	if harm != 15 {
		at = n.pass(s)
	}
	half.arrivals = append(half.arrivals, arrival{from, to, at})
	for next := 0; next >= 0; {
		if next = slices.IndexFunc(half.arrivals, func(a arrival) bool { return a.from == half.received }); next >= 0 {
			half.received = half.arrivals[next].to
		}
	}
	if n.damaged || n.sometimes(2) {
		n.pass(n.control(!byServer, ack))
	}
}

func (n *network) close() {
	if last := n.dialogue.lastRequest; last != "" && n.sometimes(4) {
		request := len(n.dialogue.verdicts) + 1
		n.dialogue.verdicts[request] = fails
		n.write([]message{{text: last, asks: request}})
		n.now += 100 * tick
		n.died = n.pass(n.control(true, oneOf[byte](n.choose, rst, fin)|ack))
		return
	}
	n.now += oneOf(n.choose, 0, stall)
	if byServer := n.sometimes(2); n.sometimes(3) {
		n.pass(n.control(byServer, rst|ack))
	} else {
		for _, side := range []bool{byServer, !byServer} {
			n.pass(n.control(side, fin|ack))
			n.halves[side].closed = true
		}
	}
	for _, s := range n.late {
		if s.flags&rst == 0 && n.sometimes(2) {
			n.showAfterClose(s)
		}
	}
}

// showAfterClose shows a late copy, and what a kernel says to it.
func (n *network) showAfterClose(s segment) {
	n.show(s)
	switch {
	case n.sometimes(2): // The socket is in TIME-WAIT.
		n.show(n.control(!s.byServer, ack))
	case s.flags == syn:
		n.show(segment{ends: n.ends, byServer: true, flags: syn | ack, seq: 7, ack: s.seq + 1})
		n.show(segment{ends: n.ends, flags: rst, seq: s.seq + 1})
	default:
		n.show(segment{ends: n.ends, byServer: !s.byServer, flags: rst, seq: s.ack})
	}
}

// truth returns the latencies of the requests by their verdicts. Each runs from when the server had
// all of the request to when the first byte of the answer was sent.
func (n *network) truth() map[verdict][]time.Duration {
	latencies, carried := map[verdict][]time.Duration{}, n.accepted
	for request := 1; request <= len(n.dialogue.verdicts); request++ {
		answered := n.died
		if first, has := n.answers[request]; has {
			answered = n.halves[true].had(first, first+1)
		}
		carried += answered - n.halves[false].had(0, n.asks[request])
		if v := n.dialogue.verdicts[request]; v != isHandshake {
			latencies[v], carried = append(latencies[v], carried), 0
		}
	}
	return latencies
}
