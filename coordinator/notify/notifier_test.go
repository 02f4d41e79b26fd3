package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/notice"
	"trimtab/test/testenv"
)

// record is the incidents of a cluster, which outlast any one coordinator.
type record struct {
	mu  sync.Mutex
	all []incident.Incident
	err error
}

func (r *record) begin(service string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, incident.Incident{ID: uint64(len(r.all) + 1), Service: service, Kind: incident.Down, Began: time.Now(), Summary: service})
}

func (r *record) end(id int) { r.all[id-1].Ended = model.Some(time.Now()) }

func (r *record) Unannounced() []incident.Incident {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.all), func(in incident.Incident) bool { return in.Announced == in.Stage() })
}

func (r *record) Announce(_ context.Context, stages map[uint64]incident.Stage) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		for id, stage := range stages {
			r.all[id-1].Announced = stage
		}
	}
	return r.err
}

// rig is a notifier with a real store, which the test steps through by hand.
type rig struct {
	*Notifier
	t      *testing.T
	record *record
	now    time.Time
	logged strings.Builder
}

func open(t *testing.T, dir string, r *record, urls ...string) *rig {
	g := &rig{t: t, record: r, now: time.Now()}
	log := slog.New(slog.NewTextHandler(&g.logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	db, _, err := store.Open(store.Config{Dir: dir, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	g.Notifier = New(Config{Receivers: receivers(t, urls...), Host: "m1"}, db, log)
	return g
}

// step lets the news gather, and then tries each receiver once.
func (g *rig) step() {
	for range 2 {
		g.now = g.now.Add(time.Minute)
		g.poll(g.t.Context(), g.now, g.record)
	}
	for _, o := range g.outboxes {
		o.deliver(g.t.Context())
	}
}

// crash ends the process without a word to the notifier.
func (g *rig) crash() {
	if err := g.store.Close(); err != nil {
		g.t.Error(err)
	}
}

func (g *rig) shutDown() {
	g.Close()
	g.crash()
}

func want(t *testing.T, s *server, bodies ...string) {
	t.Helper()
	if got := s.got(); !slices.Equal(got, bodies) {
		t.Fatalf("the receiver has %q, want %q", got, bodies)
	}
}

func TestAFailoverSendsNothingTwice(t *testing.T) {
	s, r := serve(t, httptest.NewServer), new(record)
	first, second := open(t, t.TempDir(), r, s.webhook()), open(t, t.TempDir(), r, s.webhook())
	defer second.shutDown()
	r.begin("api")
	first.step()
	first.step()
	r.begin("db")
	r.err = errors.New("deposed")
	first.step()
	if problems := first.Problems(); len(problems) != 1 || !strings.HasSuffix(problems[0].Message, "deposed") {
		t.Errorf("got the problems %v", problems)
	}
	first.crash()
	want(t, s, "api")

	r.err = nil
	second.step()
	r.end(1)
	second.step()
	second.step()
	want(t, s, "api", "db", "Ended: api")
}

func TestADeadReceiverIsReportedAndCatchesUpInOneMessage(t *testing.T) {
	dead, alive, r := serve(t, httptest.NewServer), serve(t, httptest.NewServer), new(record)
	dead.status.Store(http.StatusBadGateway)
	g := open(t, t.TempDir(), r, dead.webhook(), alive.webhook())
	r.begin("api")
	g.step()
	r.end(1)
	r.begin("db")
	g.step()
	want(t, alive, "api", "db\nEnded: api")
	problems := fmt.Sprint(g.Problems())
	if !strings.Contains(problems, "receiver 1 (generic)") || !strings.Contains(problems, "HTTP 502 Bad Gateway; incidents queued: 2, dropped: 0") {
		t.Errorf("got the problems %s", problems)
	}

	dead.status.Store(0)
	g.step()
	g.shutDown()
	want(t, dead, "db\nBegan and ended: api")
	if d := g.Deliveries()[0]; d.Sent != 1 || d.Failed != 2 || d.Queued != 0 || len(g.Problems()) != 0 {
		t.Errorf("got %+v and %v", d, g.Problems())
	}
	if said := problems + g.logged.String(); strings.Contains(said, secret) || strings.Contains(said, dead.host) || strings.Count(said, "level=WARN") != 1 {
		t.Errorf("it said %s", said)
	}
}

func TestAFailingReceiverWhoseQueueEmptiesStillGetsNews(t *testing.T) {
	s, r := serve(t, httptest.NewServer), new(record)
	g := open(t, t.TempDir(), r, s.webhook())
	defer g.shutDown()
	r.begin("api")
	g.step()
	s.status.Store(http.StatusBadGateway)
	r.end(1)
	g.step()
	r.all[0].Ended, r.all[0].Announced = model.Optional[time.Time]{}, incident.Unannounced // a relapse cancels the end
	g.step()

	s.status.Store(0)
	r.begin("db")
	g.step()
	want(t, s, "api", "db")
}

func TestAClockThatWasAheadHoldsNothingBack(t *testing.T) {
	dir, s, r := t.TempDir(), serve(t, httptest.NewServer), new(record)
	g := open(t, dir, r, s.webhook())
	g.turnedOn = time.Now().AddDate(1, 0, 0)
	g.save(nil)
	g.shutDown()

	g = open(t, dir, r, s.webhook())
	defer g.shutDown()
	r.begin("api")
	r.end(1)
	g.step()
	want(t, s, "Began and ended: api")
}

func TestAFullQueueDropsTheOldestAndSaysSo(t *testing.T) {
	r := new(record)
	g := open(t, t.TempDir(), r, "generic+http://127.0.0.1:1")
	defer g.shutDown()
	for range notice.MaxQueued + 3 {
		r.begin("api")
	}
	g.step()
	if problems := fmt.Sprint(g.Problems()); !strings.Contains(problems, "queued: 500, dropped: 3") {
		t.Errorf("got the problems %s", problems)
	}
}

func TestAFailingReceiversQueueOutlivesARestart(t *testing.T) {
	for name, stop := range map[string]func(*rig){"a clean stop": (*rig).shutDown, "a crash": (*rig).crash} {
		t.Run(name, func(t *testing.T) {
			dir, s, r := t.TempDir(), serve(t, httptest.NewServer), new(record)
			g := open(t, dir, r, "generic+http://127.0.0.1:1")
			for _, service := range []string{"api", "db"} {
				r.begin(service)
				g.step()
			}
			stop(g)
			// The URL has been corrected. The second start shows that the first one took the stored queue for good.
			for range 2 {
				g = open(t, dir, r, s.webhook())
				g.step()
				g.crash()
				want(t, s, "api\ndb")
			}
		})
	}
}

func TestTurningNotificationsOnSendsNothingOld(t *testing.T) {
	dir, s, r := t.TempDir(), serve(t, httptest.NewServer), new(record)
	open(t, dir, r, s.webhook()).shutDown()
	open(t, dir, r).shutDown()
	r.begin("over")
	r.end(1)
	r.begin("lasting")
	g := open(t, dir, r, s.webhook())
	g.step()
	r.begin("just before a restart")
	r.end(3)
	g.shutDown()

	g = open(t, dir, r, s.webhook())
	defer g.shutDown()
	g.step()
	want(t, s, "lasting", "Began and ended: just before a restart")
}

func TestAHungReceiverDelaysNoOtherAndNoStop(t *testing.T) {
	t.Parallel()
	s, r := serve(t, httptest.NewServer), new(record)
	g := open(t, t.TempDir(), r, "smtp://"+silent(t)+"/?from=a@b.example&to=c@d.example", s.webhook())
	r.begin("api")
	g.Start(r)
	testenv.Eventually(t, "the second receiver has the message", func() error {
		if len(s.got()) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
	if d := g.Deliveries()[0]; d.Queued != 1 || d.Failed != 0 {
		t.Errorf("the first attempt should still hang, but got %+v", d)
	}
	g.shutDown()
}

func TestHungConnectionsAreBounded(t *testing.T) {
	o := &outbox{receiver: receivers(t, "smtp://"+silent(t)+"/?from=a@b.example&to=c@d.example")[0]}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 * maxHung {
		if o.attempt(ctx, hello) == nil {
			t.Fatal("an attempt succeeded")
		}
	}
	if n := o.unfinished.Load(); n != maxHung {
		t.Errorf("%d attempts are unfinished", n)
	}
}
