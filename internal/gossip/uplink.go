package gossip

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"trimtab/model"
)

// The routes of reports.
const (
	// Exchange goes to the acting coordinator.
	Exchange Route[model.Report, model.Policy] = "exchange"
	// Copy keeps the other coordinators warm.
	Copy Route[model.Report, struct{}] = "copy"
)

const (
	// firstWait lets an agent join before its first report counts as lost.
	firstWait    = 3 * time.Second
	catchUpEvery = 5 * time.Second
)

// Uplink is an agent's way to the coordinators. It makes one exchange at a time.
type Uplink struct {
	*Mesh
	began, caughtUp time.Time
	// copying holds the nodes that have yet to take the last copy, and so get no other.
	copying sync.Map
}

// NewUplink sends reports over a mesh.
func NewUplink(m *Mesh) *Uplink { return &Uplink{Mesh: m, began: time.Now()} }

// Exchange sends a report to every coordinator, and returns the policy of the one that acts.
func (u *Uplink) Exchange(ctx context.Context, report model.Report) (model.Policy, error) {
	acting, err := u.Acting()
	for err != nil && time.Since(u.began) < firstWait && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
		acting, err = u.Acting()
	}
	report.Problems = slices.Concat(report.Problems, u.Problems())
	u.copy(report, acting)
	if err == nil && acting.Protocol != Protocol {
		err = fmt.Errorf("the coordinator on %s speaks protocol %d and this agent %d; upgrade the older", acting.Node, acting.Protocol, Protocol)
	}
	var policy model.Policy
	if err == nil {
		policy, err = Exchange.Call(ctx, u.Mesh, acting, report)
	}
	if err != nil || policy.Epoch != acting.Epoch {
		u.catchUp()
	}
	return policy, err
}

// catchUp asks the coordinators for their digests outright. Gossip may miss a member,
// and a coordinator that restarts before it is missed knows nobody to gossip to.
func (u *Uplink) catchUp() {
	if time.Since(u.caughtUp) < catchUpEvery {
		return
	}
	u.caughtUp = time.Now()
	for _, c := range u.Members(Coordinator) {
		go func() { _, _ = u.list.Join([]string{c.Addr.String()}) }() // the next failure tries again
	}
}

func (u *Uplink) copy(report model.Report, except Member) {
	h := header{Route: string(Copy), stamp: u.calls.stamps.next()}
	frame := sync.OnceValues(func() ([]byte, error) { return encode(h, report) })
	for _, c := range u.Members(Coordinator) {
		if c.Node == except.Node {
			continue
		}
		if _, busy := u.copying.LoadOrStore(c.Node, true); !busy {
			go func() {
				defer u.copying.Delete(c.Node)
				if data, err := frame(); err == nil {
					_ = u.send(c.Addr, data) // a standby that misses one is only a second colder
				}
			}()
		}
	}
}
