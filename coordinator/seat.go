package coordinator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/internal/docker"
	"trimtab/internal/gossip"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/sizing"
	"trimtab/model/succession"
)

const (
	lookAtSeatEvery = 500 * time.Millisecond
	// swarmTimeout bounds a question to a Swarm that may be between leaders.
	swarmTimeout = 4 * time.Second
	pingTimeout  = time.Second
)

// ping asks a coordinator for the epoch that it acts under. Gossip takes far longer to notice a death.
const ping gossip.Route[struct{}, uint64] = "ping"

var errDeposed = errors.New("this coordinator no longer acts; try again")

// seat is a coordinator's standing in a Swarm: whether it acts, and the store that
// settles that. Every write there carries the version that was read, and is made only
// under the writer's own epoch, so a deposed coordinator can change nothing.
type seat struct {
	*Member
	nodeID string
	mover  *mover
	heir   succession.Heir

	// storing is held from a read of the store until what it held has been adopted.
	storing sync.Mutex
	last    atomic.Pointer[shared]
	// surveyed holds the Swarm's services, without their tasks.
	surveyed atomic.Pointer[[]placement.Service]
	// epoch is the last that this coordinator claimed, and outbid the highest that an agent has seen.
	epoch, outbid atomic.Uint64
	// confirmed is when the store last held that epoch, or nil.
	confirmed atomic.Pointer[time.Time]
}

// newSeat starts as a standby, with what the state directory holds in case Swarm holds nothing.
func newSeat(m *Member, nodeID string) *seat {
	s := &seat{Member: m, nodeID: nodeID}
	s.mover = &mover{seat: s, counts: map[placement.Outcome]int64{}}
	own := shared{state: m.c.state, Baselines: m.c.scaling.kept()}
	own.Epoch = 0
	s.last.Store(&own)
	m.c.scaling.follow(own.Baselines, false)
	return s
}

func (s *seat) acts() bool {
	confirmed := s.confirmed.Load()
	return confirmed != nil && time.Since(*confirmed) < succession.Lease
}

// look is one turn of finding out who should act.
func (s *seat) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, swarmTimeout)
	defer cancel()
	leads, err := s.engine.Leads(ctx, s.nodeID)
	if err != nil {
		return err
	}
	s.storing.Lock()
	_, stored, err := s.read(ctx)
	s.storing.Unlock()
	if err != nil {
		return err
	}
	coordinators := s.mesh.Members(gossip.Coordinator)
	sight := succession.Sight{
		Leads: leads, Epoch: stored.Epoch, Holds: s.holds(&stored),
		Rank: slices.IndexFunc(coordinators, func(c gossip.Member) bool { return c.Node == s.config.Node }),
	}
	if !sight.Holds {
		sight.Heard, sight.MoreAgents = s.hears(ctx, coordinators, &stored), len(s.c.liveNodes())-stored.Audience
	}
	if s.heir.Claims(time.Now(), sight) || sight.Holds && s.outbid.Load() > stored.Epoch {
		return s.claim(ctx, stored.Epoch, leads)
	}
	return nil
}

func (s *seat) holds(stored *shared) bool { return stored.Epoch != 0 && stored.Epoch == s.epoch.Load() }

func (s *seat) hears(ctx context.Context, coordinators []gossip.Member, stored *shared) bool {
	at := slices.IndexFunc(coordinators, func(c gossip.Member) bool { return c.Node == stored.Holder })
	if at < 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	epoch, err := ping.Call(ctx, s.mesh, coordinators[at], struct{}{})
	return err == nil && epoch == stored.Epoch
}

// read adopts what the store holds. Its caller holds storing.
func (s *seat) read(ctx context.Context) (docker.Register, shared, error) {
	began := time.Now()
	register, err := s.engine.ReadRegister(ctx)
	stored := *s.last.Load()
	stored.Epoch = 0 // if the config is not found, the next claim writes all the rest again
	if err == nil && register.Value != "" {
		stored, err = decodeShared(register.Value)
	}
	if err == nil {
		s.adopt(began, stored)
	}
	return register, stored, err
}

func (s *seat) adopt(read time.Time, stored shared) {
	c, before := s.c, s.last.Swap(&stored)
	if !s.holds(&stored) {
		if s.confirmed.Swap(nil) != nil {
			c.log.Info("standing by", "acting", stored.Holder, "epoch", stored.Epoch)
		}
		c.scaling.follow(stored.Baselines, false)
	}
	if !maps.Equal(before.Baselines, stored.Baselines) || !maps.Equal(before.Outgrown, stored.Outgrown) {
		s.publish()
	}
	c.mu.Lock()
	if stored.Epoch != c.state.Epoch || !maps.Equal(stored.Pins, c.state.Pins) || !slices.Equal(stored.Pauses, c.state.Pauses) {
		c.state = state{Epoch: stored.Epoch, Pauses: stored.Pauses, Pins: stored.Pins, revision: c.state.revision + 1}
	}
	c.mu.Unlock()
	if s.holds(&stored) {
		if s.confirmed.Load() == nil {
			c.scaling.follow(stored.Baselines, true)
		}
		s.confirmed.Store(&read)
	}
}

// claim first surveys the services, since a policy without their labels would release them all.
func (s *seat) claim(ctx context.Context, seen uint64, leads bool) error {
	if err := s.survey(ctx); err != nil {
		return err
	}
	s.storing.Lock()
	defer s.storing.Unlock()
	register, stored, err := s.read(ctx)
	if err != nil || stored.Epoch != seen {
		return err // or another was quicker
	}
	stored.Epoch, stored.Holder, stored.Audience = nextEpoch(max(seen, s.outbid.Load())), s.config.Node, len(s.c.liveNodes())
	if err := s.write(ctx, register, &stored); err != nil {
		return err
	}
	s.epoch.Store(stored.Epoch)
	s.adopt(time.Now(), stored)
	s.c.log.Info("acting", "epoch", stored.Epoch, "on_swarm_leader", leads)
	return nil
}

func (s *seat) write(ctx context.Context, register docker.Register, stored *shared) error {
	value, err := stored.encode()
	if err != nil || value == register.Value {
		return err
	}
	return s.engine.WriteRegister(ctx, register, value)
}

// update returns nil once a change is in Swarm's store, and only then lets it take effect.
func (s *seat) update(ctx context.Context, change func(*shared)) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, swarmTimeout)
	defer cancel()
	began := time.Now()
	register, stored, err := s.read(ctx)
	if err != nil {
		return err
	}
	if !s.holds(&stored) {
		return errDeposed
	}
	change(&stored)
	if err := s.write(ctx, register, &stored); err != nil {
		return err
	}
	s.adopt(began, stored)
	return nil
}

func (s *seat) survey(ctx context.Context) error {
	services, err := s.engine.Services(ctx)
	if err == nil {
		s.storing.Lock()
		defer s.storing.Unlock()
		s.surveyed.Store(&services)
		s.publish()
	}
	return err
}

// publish is called under storing, so that an older catalog cannot follow a newer.
func (s *seat) publish() {
	if services := s.surveyed.Load(); services != nil {
		s.c.publish(*services, s.last.Load())
	}
}

// keep stores the baselines that have moved, the memory that services have outgrown, and the audience.
func (s *seat) keep(ctx context.Context) error {
	last, live := s.last.Load(), s.c.liveNodes()
	outgrown := learnOutgrown(time.Now().UTC(), last.Outgrown, *s.surveyed.Load(), live, s.c.maxServices)
	if maps.Equal(s.c.scaling.kept(), last.Baselines) && maps.Equal(outgrown, last.Outgrown) && len(live) == last.Audience {
		return nil
	}
	return s.update(ctx, func(stored *shared) {
		stored.Baselines, stored.Outgrown, stored.Audience = s.c.scaling.kept(), outgrown, len(live)
	})
}

// learnOutgrown adds the use and the OOM kills that nodes report to what is known of at most limit services.
func learnOutgrown(now time.Time, known map[string]model.Outgrown, services []placement.Service, live []node, limit int) map[string]model.Outgrown {
	declared := map[string]model.Limit[model.Bytes]{}
	for i := range services {
		declared[services[i].Name] = services[i].Declared.Memory
	}
	outgrown := map[string]model.Outgrown{}
	for service, o := range known {
		// A service that is away may be about to be deployed again.
		if memory, deployed := declared[service]; !sizing.Lapsed(now, o) && (!deployed || memory == o.Declared) {
			outgrown[service] = o
		}
	}
	note := func(service string, o model.Outgrown) {
		if before, listed := outgrown[service]; o != before && o.Declared == declared[service] && (listed || len(outgrown) < limit) {
			outgrown[service] = o
		}
	}
	for _, n := range live {
		for i := range n.Containers {
			c := &n.Containers[i]
			note(c.Service, sizing.NoteOutgrown(now, outgrown[c.Service], c))
		}
		for _, kills := range n.OOMKills {
			note(kills.Service, sizing.NoteKills(now, outgrown[kills.Service], declared[kills.Service], kills))
		}
	}
	return outgrown
}
