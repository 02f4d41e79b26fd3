package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"trimtab/model"
	"trimtab/model/failure"
)

const (
	// A list shows neither an update nor a restart. So each relist also inspects a tenth of the containers again, and
	// at least minRotation of them, in case an event was lost.
	rotation    = 10
	minRotation = 4
	// maxRefreshes bounds the Refresh requests that wait while the engine is down. Reconnecting inspects every
	// container, so none is missed.
	maxRefreshes = 4096
)

// Snapshot is the whole state of an engine. Nothing in it is changed once it
// is handed over, and its receiver must not change it either.
type Snapshot struct {
	// Containers are the running ones, sorted by name.
	Containers []model.Container
	// Undescribed holds the ids of containers that are running, but that the
	// engine has yet to describe. They are not gone.
	Undescribed []string
	// Histories are of the containers that are about to run, or that failed or ran out of memory in the last hour.
	Histories []failure.History
	// Bridges are the host's addresses on the engine's bridge networks.
	Bridges []netip.Addr
	// Addresses are all of the host's, apart from loopback and link-local ones.
	Addresses []netip.Addr
	// Err is set while the engine is unreachable. The rest is then the last
	// known state, which is empty if there never was one.
	Err error
}

// Follow calls announce with the engine's state, and again whenever that has
// changed, until ctx ends. It outlasts restarts of the engine. Only one Follow
// may run on an Engine at a time.
func (e *Engine) Follow(ctx context.Context, announce func(Snapshot)) {
	f := follower{engine: e, announce: announce, running: map[string]*tracked{}, histories: histories{byID: map[string]*history{}}}
	retry := backoff{intervals: e.intervals}
	for {
		began := time.Now()
		err := f.session(ctx)
		if ctx.Err() != nil {
			return
		}
		f.publish(err)
		if time.Since(began) > e.intervals.lastRetry {
			retry.reset()
		}
		if !retry.wait(ctx, nil) {
			return
		}
	}
}

// Refresh makes Follow inspect a container again. It does not block.
func (e *Engine) Refresh(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.refreshes) < maxRefreshes {
		e.refreshes[id] = struct{}{}
	}
	notify(e.refreshed)
}

func (e *Engine) takeRefreshes() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	ids := slices.Sorted(maps.Keys(e.refreshes))
	clear(e.refreshes)
	return ids
}

// follower is the state of one Follow. Only its goroutine touches it.
type follower struct {
	engine    *Engine
	announce  func(Snapshot)
	running   map[string]*tracked
	histories histories
	bridges   []netip.Addr
	addresses []netip.Addr
	last      *Snapshot
}

// tracked is a running container. Its description is zero until an inspection
// succeeds, and stays as it was when one fails.
type tracked struct {
	description
	asked time.Time
}

// session follows the engine until the connection fails. An event never changes a container's description directly: it
// only prompts an inspection.
func (f *follower) session(ctx context.Context) error {
	e := f.engine
	if err := e.negotiate(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	containers := newFetcher(ctx, e.intervals, e.inspect)
	networks := newFetcher(ctx, e.intervals, func(ctx context.Context, _ string) ([]netip.Addr, error) { return e.bridges(ctx) })
	defer func() { cancel(); containers.wait(); networks.wait() }()

	// Subscribing comes before listing, so that any change that the list misses arrives as an event.
	unanswered := time.AfterFunc(e.intervals.call, cancel)
	messages, broken := e.api.Load().Events(ctx, eventsOfInterest(f.histories.resume(time.Now())))
	unanswered.Stop()
	if err := f.relist(ctx, containers, 1); err != nil {
		return err
	}
	networks.request("")

	relist := time.NewTicker(e.intervals.relist)
	defer relist.Stop()
	// The first snapshot waits for every inspection, but for no more than a second if one hangs.
	settling := time.After(e.intervals.slow)
	// The engine first replays its recent events. After that, a list finds the failed containers whose events it has
	// lost.
	replayed := time.After(e.intervals.slow)
	for {
		select {
		case err := <-broken:
			return fmt.Errorf("follow Docker at %s: the event stream ended: %w", e.api.Load().DaemonHost(), err)
		case m := <-messages:
			switch {
			case m.Action == events.ActionConnect || m.Action == events.ActionDisconnect:
				containers.request(m.Actor.Attributes["container"])
			case m.Type == events.NetworkEventType:
				networks.request("")
			default:
				f.histories.noteEvent(m)
				containers.request(m.Actor.ID)
			}
			continue
		case <-replayed:
			failed, err := e.listFailed(ctx)
			if err != nil {
				return err
			}
			for _, id := range failed[:min(len(failed), maxHistories)] {
				containers.request(id)
			}
		case <-e.refreshed:
			for _, id := range e.takeRefreshes() {
				containers.request(id)
			}
			continue
		case <-relist.C:
			if err := f.relist(ctx, containers, rotation); err != nil {
				return err
			}
			networks.request("")
		case a := <-containers.results:
			if containers.accept(a) {
				f.record(a.key, a.value)
			}
		case a := <-networks.results:
			if networks.accept(a) {
				f.bridges, f.addresses = a.value, hostAddresses()
			}
		case <-settling:
			settling = nil
		}
		if containers.idle() && networks.idle() {
			settling = nil
		}
		if settling == nil {
			f.publish(nil)
		}
	}
}

// eventsOfInterest has the engine filter out the events that Trimtab ignores, such as the three exec events of every
// health check.
func eventsOfInterest(since time.Time) events.ListOptions {
	only := filters.NewArgs(
		filters.Arg("type", string(events.ContainerEventType)),
		filters.Arg("type", string(events.NetworkEventType)),
	)
	for _, action := range []events.Action{
		events.ActionStart, events.ActionDie, events.ActionUpdate, events.ActionRename,
		events.ActionOOM, events.ActionKill, events.ActionStop,
		events.ActionHealthStatus, events.ActionCreate, events.ActionDestroy,
		events.ActionPause, events.ActionUnPause, events.ActionConnect, events.ActionDisconnect,
	} {
		only.Add("event", string(action))
	}
	return events.ListOptions{Filters: only, Since: strconv.FormatInt(since.Unix(), 10)}
}

// relist drops the containers that no longer run, and inspects the new ones. It also inspects again those that were
// inspected longest ago: all of them if every is 1, and a tenth if it is 10.
func (f *follower) relist(ctx context.Context, containers *fetcher[description], every int) error {
	ids, err := f.engine.list(ctx)
	if err != nil {
		return err
	}
	before := f.running
	f.running = make(map[string]*tracked, len(ids))
	due := max(len(ids)/every, minRotation)
	for _, id := range ids {
		if f.running[id] = before[id]; before[id] == nil {
			f.running[id] = &tracked{}
			due++
		}
	}
	for _, id := range slices.AppendSeq(f.histories.unsettled(), maps.Keys(before)) {
		if f.running[id] == nil {
			// A result that is on its way may be older than the list, or be prompted by a newer start. Fetching afresh
			// is right in both cases.
			containers.refetch(id)
		}
	}
	slices.SortFunc(ids, func(a, b string) int {
		return cmp.Or(f.running[a].asked.Compare(f.running[b].asked), cmp.Compare(a, b))
	})
	for _, id := range ids[:min(due, len(ids))] {
		f.running[id].asked = time.Now()
		containers.request(id)
	}
	return nil
}

func (f *follower) record(id string, d description) {
	f.histories.noteInspection(id, d)
	if d.running {
		f.running[id] = &tracked{description: d, asked: time.Now()}
	} else {
		delete(f.running, id)
	}
}

// publish announces the state, unless it is as last announced.
func (f *follower) publish(err error) {
	next := Snapshot{Histories: f.histories.snapshot(time.Now()), Bridges: f.bridges, Addresses: f.addresses, Err: err}
	described := make([]description, 0, len(f.running))
	for id, t := range f.running {
		if t.running {
			d, h := t.description, f.histories.byID[id]
			d.Stopping = h != nil && h.Stopping(time.Now())
			described = append(described, d)
		} else {
			next.Undescribed = append(next.Undescribed, id)
		}
	}
	next.Containers = runningContainers(described)
	slices.Sort(next.Undescribed)
	if f.last == nil || !f.last.equal(next) {
		f.last = &next
		f.announce(next)
	}
}

func (s Snapshot) equal(other Snapshot) bool {
	return fmt.Sprint(s.Err) == fmt.Sprint(other.Err) &&
		slices.Equal(s.Bridges, other.Bridges) &&
		slices.Equal(s.Addresses, other.Addresses) &&
		slices.Equal(s.Undescribed, other.Undescribed) &&
		reflect.DeepEqual(s.Containers, other.Containers) &&
		reflect.DeepEqual(s.Histories, other.Histories)
}
