package wire

import "time"

// readPosition is how far a server's kernel has received a connection and its program has read it, as sequence numbers.
type readPosition struct {
	received, read uint32
	// since is when the program was first seen at this position with more to read.
	since monotonic
}

// dropThoseRead keeps the waiters whose protocol is known to owe an answer, and those whose request lies unread in the
// server's socket. Any other request may be a message that gets no answer, or a read that blocks on purpose.
func (t *Tap) dropThoseRead(now monotonic, waiters []waiter) (unanswered []waiter, err error) {
	var doubtful []waiter
	before := t.reads
	t.reads = map[bpfFlow]readPosition{}
	for _, w := range waiters {
		switch last, known := before[w.flow]; {
		case w.isOwed():
			unanswered = append(unanswered, w)
		case known && last.read == w.received():
			t.reads[w.flow] = last // Nothing has come since it was all read, so the socket need not be asked.
		case w.Serving:
			doubtful = append(doubtful, w)
		}
	}
	if len(doubtful) == 0 {
		return unanswered, nil
	}
	unread, err := t.namespace.unreadBytes()
	for _, w := range doubtful {
		n := unread[addrPort(w.flow.Remote, w.flow.RemotePort)]
		at, last := readPosition{w.received(), w.received() - n, now}, before[w.flow]
		stuck := n > 0 && at.read == last.read && last.read != last.received
		if stuck {
			at.since = last.since
		}
		// A busy reader is often a little behind. It has stopped only if the whole request is unread, or if it has read
		// nothing since the last check.
		switch t.reads[w.flow] = at; {
		case n > 0 && int32(at.read-w.TurnSeq) <= 0:
			unanswered = append(unanswered, w)
		case stuck:
			w.longest = time.Duration(now-at.since) + time.Second
			unanswered = append(unanswered, w)
		}
	}
	return unanswered, err
}

// received returns the sequence number up to which the server has the client's data, without the FIN, which counts as a
// byte.
func (c *bpfConnection) received() uint32 {
	if c.Halves[client].Closed {
		return c.AckedSeq - 1
	}
	return c.AckedSeq
}
