// Package incidents records what went wrong. It feeds an incident.Detector, and keeps the results in coordinator.db.
//
// In a Swarm the acting coordinator also shares the open and the latest incidents through the cluster state. Every
// standby copies those into its own store, so that a successor has the past and carries on with the present.
package incidents

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"trimtab/coordinator/election"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model/diagnose"
	"trimtab/model/incident"
	"trimtab/model/placement"
)

const (
	// StepEvery is how often Step should be called.
	StepEvery = time.Second
	// shareEvery is how often the progress of open incidents is shared. A beginning or an end is shared at once.
	shareEvery = time.Minute
	// Each write syncs a disk. So in a storm, after hurriedBurst beginnings and ends, only one each hurriedEvery is written at once.
	hurriedBurst, hurriedEvery = 10, 15 * time.Second
	// The Swarm's nodes are listed every listEvery, and for no longer than listTimeout.
	listEvery, listTimeout = 10 * time.Second, 2 * time.Second
)

// Leader says whether this coordinator acts, and keeps what its successor will need.
type Leader interface {
	// ActingEpoch is zero on a standby.
	ActingEpoch() uint64
	// SharedIncidents returns what was last shared.
	SharedIncidents() election.SharedIncidents
	// ShareIncidents fails if this coordinator no longer acts.
	ShareIncidents(context.Context, []incident.Incident) error
	// AwaitStore waits briefly for the store to be written, if nothing else would outlast a crash.
	AwaitStore()
}

// Recorder is safe for concurrent use, once its exported fields are set. Only one goroutine may call Step.
type Recorder struct {
	Leader Leader
	// SwarmNodes lists the Swarm's nodes. Outside a Swarm there are none.
	SwarmNodes func(context.Context) ([]placement.Node, error)

	state *state.State
	store *store.Store
	log   *slog.Logger
	// hurriedSaves and hurriedShares limit the writes to the store and to Swarm that a beginning or an end starts.
	hurriedSaves, hurriedShares *rate.Limiter

	// Only Step uses these. unshared is set while the leader lacks some progress, and urgent while it lacks a beginning or an end.
	swarmNodes       []placement.Node
	listed, shared   time.Time
	unshared, urgent bool

	// sharing is held across a call to Swarm, so that an older list cannot overwrite a newer one. Reports never take it.
	sharing sync.Mutex

	// mu is taken after sharing and before the locks of the state and the store. It is never held across I/O.
	mu       sync.Mutex
	detector *incident.Detector
	// epoch is the one under which the detector acts, or zero. acted is the latest under which it has.
	epoch, acted uint64
	opened       map[incident.Kind]int
}

// NewRecorder starts from the incidents in the store.
func NewRecorder(cluster *state.State, db *store.Store, log *slog.Logger) *Recorder {
	var stored []incident.Incident
	db.Restore(store.Incidents, func(_ store.Key, data []byte) error {
		var i incident.Incident
		err := json.Unmarshal(data, &i)
		if err == nil {
			stored = append(stored, i)
		}
		return err
	})
	return &Recorder{
		SwarmNodes: func(context.Context) ([]placement.Node, error) { return nil, nil },
		state:      cluster, store: db, log: log, detector: incident.NewDetector(stored), opened: map[incident.Kind]int{},
		hurriedSaves: rate.NewLimiter(rate.Every(hurriedEvery), hurriedBurst), hurriedShares: rate.NewLimiter(rate.Every(hurriedEvery), hurriedBurst),
	}
}

// Observe takes in the windows that have closed, and new records of the history.
func (r *Recorder) Observe(now time.Time, rounds []*diagnose.Round, records []state.Record) {
	if len(rounds)+len(records) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, round := range rounds {
		r.detector.ObserveRound(round)
	}
	for i := range records {
		r.detector.ObserveAction(now, records[i].Action)
	}
}

// Step opens and ends incidents, or on a standby copies those of the acting coordinator.
func (r *Recorder) Step(ctx context.Context) error {
	epoch := r.Leader.ActingEpoch()
	if epoch != 0 && time.Since(r.listed) >= listEvery {
		r.listSwarmNodes(ctx)
	}
	now := time.Now()
	changes := r.advance(now, epoch, r.cluster(now))
	if epoch == 0 {
		return nil
	}
	for _, id := range changes.Turned {
		if i := changes.Records[id]; i != nil && i.Open() {
			r.log.Warn("incident: "+i.Summary, "kind", i.Kind, "id", i.ID)
		} else if i != nil {
			r.log.Info("incident over: "+i.Summary, "kind", i.Kind, "id", i.ID)
		}
	}
	r.unshared, r.urgent = r.unshared || len(changes.Records) > 0, r.urgent || len(changes.Turned) > 0
	if due := r.urgent && r.hurriedShares.Allow() || r.unshared && now.Sub(r.shared) >= shareEvery; !due {
		return nil
	}
	if err := r.share(ctx, nil); err != nil {
		return err
	}
	r.shared, r.unshared, r.urgent = now, false, false
	return nil
}

// listSwarmNodes keeps the last list after an error. The election reports a Swarm that does not answer.
func (r *Recorder) listSwarmNodes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if nodes, err := r.SwarmNodes(ctx); err == nil {
		r.swarmNodes = nodes
	}
	r.listed = time.Now()
}

func (r *Recorder) cluster(now time.Time) incident.Cluster {
	c := incident.Cluster{Services: r.state.SwarmServices(), SwarmNodes: r.swarmNodes, Gateways: r.state.Gateways()}
	nodes := r.state.Nodes()
	for i := range nodes {
		n := &nodes[i]
		c.Nodes = append(c.Nodes, incident.Node{Report: &n.Report, Heard: n.Heard, Gone: n.Gone(now)})
	}
	return c
}

// advance moves the detector on by one step, and saves the changes.
func (r *Recorder) advance(now time.Time, epoch uint64, cluster incident.Cluster) incident.Changes {
	r.mu.Lock()
	defer r.mu.Unlock()
	if epoch == 0 || epoch != r.epoch {
		r.detector.StandBy()
		r.catchUp()
		if r.epoch = epoch; epoch != 0 {
			r.acted = epoch
			r.detector.Act()
		}
	}
	r.detector.Step(now, cluster)
	changes := r.detector.TakeChanges()
	r.save(changes, false)
	for _, id := range changes.Turned {
		if i := changes.Records[id]; i != nil && i.Open() && i.Relapses == 0 {
			r.opened[i.Kind]++
		}
	}
	return changes
}

// catchUp takes in what has been shared. The caller holds mu.
func (r *Recorder) catchUp() {
	switch shared := r.Leader.SharedIncidents(); {
	case len(shared.List) == 0:
	case r.acted != 0 && shared.Epoch == r.acted:
		// The lease has only lapsed, as it does while Docker is slow. Nobody else has acted, so the detector knows best.
	case shared.Own:
		r.detector.Recall(shared.List)
	default:
		r.detector.Follow(shared.List)
	}
	r.save(r.detector.TakeChanges(), false)
}

// save queues changes for the store. Mere progress may wait for a minute, since every write syncs the disk. The caller holds mu.
func (r *Recorder) save(changes incident.Changes, atOnce bool) {
	entries := make(map[store.Key][]byte, len(changes.Records))
	for id, i := range changes.Records {
		var key store.Key
		binary.BigEndian.PutUint64(key[:], id)
		if i == nil {
			entries[key] = nil
		} else if data, err := json.Marshal(i); err != nil {
			r.store.NoteUnencodable(store.Incidents, err)
		} else {
			entries[key] = data
		}
	}
	if atOnce || len(changes.Turned) > 0 && r.hurriedSaves.Allow() {
		r.store.SaveEntries(store.Incidents, entries)
	} else {
		r.store.SaveEntriesLater(store.Incidents, entries)
	}
}

// share hands the leader what a successor needs. Once it has, the stages count as announced.
func (r *Recorder) share(ctx context.Context, stages map[uint64]incident.Stage) error {
	r.sharing.Lock()
	defer r.sharing.Unlock()
	r.mu.Lock()
	shared, acts := r.detector.Shared(time.Now(), stages), r.acts()
	r.mu.Unlock()
	if !acts {
		return election.ErrDeposed
	}
	if err := r.Leader.ShareIncidents(ctx, shared); err != nil {
		return fmt.Errorf("share the incidents with the other coordinators: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.detector.Announce(stages)
	r.save(r.detector.TakeChanges(), true)
	return nil
}

// acts reports whether the detector has taken over under the present epoch. The caller holds mu.
func (r *Recorder) acts() bool { return r.epoch != 0 && r.epoch == r.Leader.ActingEpoch() }

// Unannounced returns, oldest first, the incidents whose Announced stage is behind their state. It returns none on a standby.
func (r *Recorder) Unannounced() []incident.Incident {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.acts() {
		return nil
	}
	return r.detector.Unannounced(time.Now())
}

// Announce durably records the stages, in Swarm if there is one, before anything is sent. After an error nothing is sent.
// A disk that is full or slow is no error, since that is just when messages are needed.
func (r *Recorder) Announce(ctx context.Context, stages map[uint64]incident.Stage) error {
	if err := r.share(ctx, stages); err != nil {
		return err
	}
	r.Leader.AwaitStore()
	return nil
}

// Select returns the incidents that match, oldest first. The match must not block.
func (r *Recorder) Select(match func(*incident.Incident) bool) []incident.Incident {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.detector.Select(match)
}

// UnusuallySlow returns the services that have no SLO, and an open incident for being far slower than usual.
func (r *Recorder) UnusuallySlow() map[string]bool {
	slow := map[string]bool{}
	for _, i := range r.Select(func(i *incident.Incident) bool { return i.Open() && i.Impact.UsualMS > 0 }) {
		slow[i.Service] = true
	}
	return slow
}

// Unstarted returns, by service, the open incidents of the Swarm services of which no task starts. No agent reports on those.
func (r *Recorder) Unstarted() map[string]incident.Incident {
	down := map[string]incident.Incident{}
	for _, i := range r.Select(func(i *incident.Incident) bool { return i.Open() && i.Impact.State == incident.Unstarted }) {
		down[i.Service] = i
	}
	return down
}
