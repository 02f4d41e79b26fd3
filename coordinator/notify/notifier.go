// Package notify sends incidents to the receivers of --notify, through shoutrrr. Package
// model/notice decides when, and in what words.
//
// An incident's stage is recorded durably before its message is queued, so no coordinator repeats what
// another has sent. The price is that a crash loses a first attempt that is under way. A failing receiver's queue is stored, and
// so is every queue at a clean stop. While every receiver fails nothing new is announced, so that a successor can send it.
//
// A receiver's URL is a secret. It stays inside a [Receiver], and no error of this package quotes it.
//
// Start at notifier.go. outbox.go retries, and send.go is the one place that calls shoutrrr's services.
package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/notice"
)

const (
	pollEvery = time.Second
	// stopGrace is how long a stop waits for attempts that are under way.
	stopGrace = 2 * time.Second

	problemNotify model.ProblemCode = "notify-failing"
)

// Incidents is the durable record of incidents.
type Incidents interface {
	// Unannounced returns, oldest first, the incidents whose Announced stage is behind their state. It returns none on a standby.
	Unannounced() []incident.Incident
	// Announce durably records stages, by the incident's id. After an error nothing may be sent.
	Announce(ctx context.Context, stages map[uint64]incident.Stage) error
}

// Config is what a Notifier needs.
type Config struct {
	Receivers []Receiver
	// Host names the sender in each message's title.
	Host string
}

// saved is the one entry of the store's bucket. There is none while notifications are off.
type saved struct {
	TurnedOn time.Time `json:"turned_on"`
	// Queues are by the receiver's position and scheme, so that they outlive the correction of a URL.
	Queues map[string][]incident.Incident `json:"queues,omitempty"`
}

// Notifier is safe for concurrent use. With no receivers it does nothing.
type Notifier struct {
	store    *store.Store
	log      *slog.Logger
	turnedOn time.Time
	outboxes []*outbox

	// pacer belongs to the goroutine that polls.
	pacer notice.Pacer
	// stuck is why the latest announcement could not be recorded, or nil.
	stuck atomic.Pointer[error]

	// saving orders the saves of queues, and stored is set while the store has any.
	saving sync.Mutex
	stored bool

	stop    func()
	running sync.WaitGroup
}

// New takes over the queues that are in the store.
func New(config Config, db *store.Store, log *slog.Logger) *Notifier {
	var last saved
	db.Restore(store.Notifications, func(_ store.Key, value []byte) error { return json.Unmarshal(value, &last) })
	n := &Notifier{store: db, log: log, turnedOn: last.TurnedOn, stop: func() {}}
	for _, r := range config.Receivers {
		o := &outbox{receiver: r, host: config.Host, log: log, wake: make(chan struct{}, 1), changed: n.saveFailing}
		o.add(last.Queues[r.String()])
		o.restored = len(last.Queues[r.String()]) > 0
		n.outboxes = append(n.outboxes, o)
	}
	switch wasOn, on := !last.TurnedOn.IsZero(), len(n.outboxes) > 0; {
	case wasOn && !on:
		db.SaveEntries(store.Notifications, map[store.Key][]byte{{}: nil})
	case on && (!wasOn || last.TurnedOn.After(time.Now())): // the clock may have been wrong
		n.turnedOn = time.Now()
		n.save(nil)
	case len(last.Queues) > 0:
		n.stored = true // the first attempt replaces them
	}
	return n
}

func (n *Notifier) save(queues map[string][]incident.Incident) {
	value, err := json.Marshal(saved{n.turnedOn, queues})
	if err != nil {
		n.store.NoteUnencodable(store.Notifications, err)
		return
	}
	n.store.SaveEntries(store.Notifications, map[store.Key][]byte{{}: value})
}

// Start announces and delivers in the background, until Close.
func (n *Notifier) Start(incidents Incidents) {
	if len(n.outboxes) == 0 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	finishing, abort := context.WithCancel(context.Background())
	n.stop = func() {
		stop()
		time.AfterFunc(stopGrace, abort)
	}
	for _, o := range n.outboxes {
		n.running.Go(func() { o.run(ctx, finishing) })
	}
	n.running.Go(func() {
		for ticks := time.Tick(pollEvery); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				n.poll(finishing, time.Now(), incidents)
			}
		}
	})
}

// poll announces the news that is due, and queues it for every receiver.
func (n *Notifier) poll(ctx context.Context, now time.Time, incidents Incidents) {
	queues, allFailing := make([][]incident.Incident, len(n.outboxes)), true
	for i, o := range n.outboxes {
		var d Delivery
		queues[i], d = o.snapshot()
		// A relapse can empty the queue, and then only news can show that the receiver is back.
		allFailing = allFailing && d.Failure != nil && d.Queued > 0
	}
	news := notice.Admit(now, notice.Since(n.turnedOn, incidents.Unannounced()), queues, allFailing)
	if !n.pacer.Due(now, news) {
		n.stuck.Store(nil)
		return
	}
	stages := make(map[uint64]incident.Stage, len(news))
	for _, in := range news {
		stages[in.ID] = in.Stage()
	}
	if err := incidents.Announce(ctx, stages); err != nil {
		if n.stuck.Swap(&err) == nil {
			n.log.Warn("notifications wait until they can be recorded as sent", "error", err)
		}
		return
	}
	n.stuck.Store(nil)
	n.pacer.Announced(now)
	for _, o := range n.outboxes {
		o.add(news)
	}
	n.saveFailing()
}

// Deliveries describes each receiver.
func (n *Notifier) Deliveries() []Delivery {
	deliveries := make([]Delivery, len(n.outboxes))
	for i, o := range n.outboxes {
		_, deliveries[i] = o.snapshot()
	}
	return deliveries
}

// Problems tells of each receiver that fails, and of news that cannot be announced.
func (n *Notifier) Problems() (problems []model.Problem) {
	add := func(format string, args ...any) {
		problems = append(problems, model.Problem{Code: problemNotify, Message: fmt.Sprintf(format, args...)})
	}
	if err := n.stuck.Load(); err != nil {
		add("notifications wait until they can be recorded as sent: %v", *err)
	}
	for _, d := range n.Deliveries() {
		if d.Failure != nil {
			add("notifications to receiver %v have failed since %s: %v; incidents queued: %d, dropped: %d; test it with `trimtab notify`",
				d.Receiver, d.FailingSince.Format("Jan 2 15:04 MST"), d.Failure, d.Queued, d.Dropped)
		}
	}
	return problems
}

// Close stops, and hands the store what has not been delivered. It comes before the store closes.
func (n *Notifier) Close() {
	n.stop()
	n.running.Wait()
	n.saveQueues(func(*outbox, Delivery) bool { return true })
}

// saveFailing stores the queues of the receivers that fail, or still have a queue from before the start. Any other queue is about
// to be delivered, and a crash would have it sent twice.
func (n *Notifier) saveFailing() {
	n.saveQueues(func(o *outbox, d Delivery) bool { return d.Failure != nil || o.restored && d.Sent == 0 })
}

func (n *Notifier) saveQueues(keep func(*outbox, Delivery) bool) {
	n.saving.Lock()
	defer n.saving.Unlock()
	queues := map[string][]incident.Incident{}
	for _, o := range n.outboxes {
		if waiting, d := o.snapshot(); len(waiting) > 0 && keep(o, d) {
			queues[o.receiver.String()] = waiting
		}
	}
	if len(queues) > 0 || n.stored {
		n.save(queues)
	}
	n.stored = len(queues) > 0
}
