package spans

import (
	"container/list"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/tracing"
)

// maxConnections on each listener keeps a flood from using up the descriptors
// that sampling needs.
const maxConnections = 1024

// connectionLimit bounds a listener's connections. At the limit, it finds the sender with the most connections and
// closes the one that has been idle longest, so that a flood keeps no other sender out.
type connectionLimit struct {
	most   int
	log    *slog.Logger
	warned rate.Sometimes

	mu    sync.Mutex
	count fair.Usage[int]
	// byAge holds each sender's connections, the longest idle first.
	byAge map[model.Sender]*list.List
	open  map[net.Conn]*list.Element
}

func newConnectionLimit(most int, log *slog.Logger) *connectionLimit {
	return &connectionLimit{
		most: most, log: log, warned: rate.Sometimes{Interval: 10 * time.Second},
		byAge: map[model.Sender]*list.List{}, open: map[net.Conn]*list.Element{},
	}
}

// track is an http.Server's ConnState hook.
func (l *connectionLimit) track(conn net.Conn, state http.ConnState) {
	sender := tracing.SenderAt(conn.RemoteAddr().String())
	l.mu.Lock()
	defer l.mu.Unlock()
	switch element := l.open[conn]; {
	case state == http.StateNew:
		if l.count.Total() >= l.most {
			l.evict()
		}
		if l.byAge[sender] == nil {
			l.byAge[sender] = list.New()
		}
		l.open[conn] = l.byAge[sender].PushBack(conn)
		l.count.Add(sender, 1)
	case element == nil: // it was evicted
	case state == http.StateClosed || state == http.StateHijacked:
		l.remove(sender, conn)
	default:
		l.byAge[sender].MoveToBack(element)
	}
}

func (l *connectionLimit) evict() {
	sender := l.count.Heaviest()
	conn := l.byAge[sender].Front().Value.(net.Conn)
	l.remove(sender, conn)
	_ = conn.Close()
	l.warned.Do(func() {
		l.log.Warn("a span listener is at its limit, so it closes connections of the sender that has most",
			"listener", conn.LocalAddr(), "limit", l.most, "from", conn.RemoteAddr())
	})
}

func (l *connectionLimit) remove(sender model.Sender, conn net.Conn) {
	l.byAge[sender].Remove(l.open[conn])
	delete(l.open, conn)
	l.count.Add(sender, -1)
	if l.byAge[sender].Len() == 0 {
		delete(l.byAge, sender)
	}
}
