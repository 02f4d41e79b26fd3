// Package gossip is the cluster's membership and RPC layer. It connects agents and coordinators over memberlist, always
// encrypted. Each member gossips only a small Digest of itself. Reports, policies and API requests are calls to one
// member, each on a Route, over a TCP stream.
package gossip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"trimtab/model"
)

// Protocol is the version of digests and calls. Adding a field or a route does not change it.
const Protocol = 1

// The default ports. memberlist's own default, 7946, is taken by Swarm.
const (
	AgentPort       = 7382
	CoordinatorPort = 7383
)

const (
	// maxNodeName keeps a digest inside the 512 bytes beyond which memberlist panics.
	maxNodeName   = 253
	streamTimeout = 5 * time.Second
)

// Role is what a member does.
type Role string

// The roles.
const (
	Agent       Role = "agent"
	Coordinator Role = "coordinator"
)

// Digest is what every member knows of every other.
type Digest struct {
	Protocol int `json:"protocol"`
	// Epoch is zero unless the member is the acting coordinator.
	Epoch uint64 `json:"epoch,omitzero"`
	// Keys are the ids of the keys that the member accepts. It encrypts with the first.
	Keys []string `json:"keys"`
}

// Member is a live process of the cluster.
type Member struct {
	Role Role
	Node string
	Addr netip.AddrPort
	Digest
}

// Config sets up a member.
type Config struct {
	Role    Role
	Node    string
	KeyFile string
	// Listen may have an unspecified address, and Advertise is then the one that others use.
	Listen    netip.AddrPort
	Advertise netip.Addr
	// Seeds returns the HOST:PORT of each coordinator that there should be.
	Seeds func(context.Context) []string
	Log   *slog.Logger
}

// memberName is unique in the cluster, since a host may run both an agent and a coordinator.
func (c *Config) memberName() string { return string(c.Role) + "/" + c.Node }

// Mesh is one member's view of the cluster. It is safe for concurrent use.
type Mesh struct {
	config Config
	list   *memberlist.Memberlist
	ring   *memberlist.Keyring
	calls  callTable
	keys   atomic.Pointer[[]Key]
	epoch  atomic.Uint64
	// changed asks for the digest to be gossiped again.
	changed chan struct{}
	stop    context.CancelFunc
	loops   sync.WaitGroup

	// mu is taken under memberlist's own lock, so nothing calls memberlist while holding it.
	mu sync.Mutex
	// members is a copy, since memberlist changes its nodes in place.
	members map[string]Member
	joinErr error
	keyErr  error
	// duplicateAddr is where another member with this member's name was last seen, and duplicateSeen is when.
	duplicateAddr string
	duplicateSeen time.Time
	// refused is when a host with a wrong key was last logged.
	refused time.Time
}

// Open starts to listen, and goes on trying to join until Close.
func Open(config Config) (*Mesh, error) {
	if len(config.Node) > maxNodeName {
		return nil, fmt.Errorf("join the cluster: the limit is %d bytes for --node-name", maxNodeName)
	}
	keys, err := ReadKeys(config.KeyFile)
	if err != nil {
		return nil, err
	}
	m := &Mesh{config: config, members: map[string]Member{}, changed: make(chan struct{}, 1), ring: &memberlist.Keyring{}}
	m.calls.open()
	if err := m.install(keys); err != nil {
		return nil, err
	}

	c := memberlist.DefaultLANConfig()
	c.Name, c.Keyring = config.memberName(), m.ring
	c.BindAddr, c.BindPort = config.Listen.Addr().String(), int(config.Listen.Port())
	c.AdvertiseAddr, c.AdvertisePort = config.Advertise.String(), c.BindPort
	c.TCPTimeout, c.EnableCompression = streamTimeout, false // calls are compressed already
	c.DeadNodeReclaimTime = time.Second                      // a host may come back with a new address
	c.Delegate, c.Events, c.Conflict = delegate{m}, delegate{m}, delegate{m}
	c.Logger = log.New(delegate{m}, "", 0)
	if m.list, err = create(c); err != nil {
		return nil, fmt.Errorf("gossip on %v: %w; give another address with --gossip-listen", config.Listen, err)
	}

	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.loops.Go(func() { m.publishDigest(ctx) })
	m.loops.Go(func() { m.keepJoined(ctx) })
	config.Log.Info("gossiping", "addr", m.Self().Addr.String(), "key", keys[0].ID())
	return m, nil
}

// Close tells the others that this member is leaving.
func (m *Mesh) Close() error {
	m.stop()
	m.loops.Wait()
	_ = m.list.Leave(time.Second) // those who miss it find out by probing
	return m.list.Shutdown()
}

// Self returns this member.
func (m *Mesh) Self() Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.members[m.config.memberName()]
}

// Members returns the live members of one role, this one included, by name.
func (m *Mesh) Members(role Role) (members []Member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, member := range m.members {
		if member.Role == role {
			members = append(members, member)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Node, b.Node) })
	return members
}

// Acting returns the coordinator that claims the highest epoch, or says why there is none.
func (m *Mesh) Acting() (acting Member, err error) {
	coordinators := m.Members(Coordinator)
	for _, c := range coordinators {
		if c.Epoch > acting.Epoch {
			acting = c
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case acting.Epoch > 0:
		return acting, nil
	case len(coordinators) > 0:
		return acting, errors.New("no coordinator acts; Swarm may have no leader")
	}
	return acting, cmp.Or(m.joinErr, errors.New("no coordinator is in reach"))
}

// Announce gossips the epoch under which this member acts, or zero.
func (m *Mesh) Announce(epoch uint64) {
	if m.epoch.Swap(epoch) != epoch {
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
}

// Problems lists the faults that an operator should fix: a bad key file, a duplicate node name, and too little CPU for the reports.
func (m *Mesh) Problems() (problems []model.Problem) {
	add := func(message string) { problems = append(problems, model.Problem{Code: "gossip", Message: message}) }
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.keyErr != nil {
		add(m.keyErr.Error() + "; the keys from before stay in force")
	}
	if time.Since(m.duplicateSeen) < time.Minute {
		add(fmt.Sprintf("the %s at %s is called %q too; give each host its own --node-name", m.config.Role, m.duplicateAddr, m.config.Node))
	}
	if m.calls.reports.shedding() {
		add(fmt.Sprintf("the coordinator on %s cannot keep up with the agents' reports, and drops some; give it more CPU", m.config.Node))
	}
	return problems
}

// publishDigest gossips the digest whenever the epoch or the keys change. It reads the key file once a second, which is
// how keys rotate with no restart.
func (m *Mesh) publishDigest(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			// memberlist drops an update that races with its refuting of what others remember from before a restart.
			if !m.reloadKeys() && m.Self().Epoch == m.epoch.Load() {
				continue
			}
		case <-m.changed:
		}
		_ = m.list.UpdateNode(time.Millisecond) // it times out waiting for a broadcast that is queued all the same
	}
}
