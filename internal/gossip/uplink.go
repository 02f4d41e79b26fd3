package gossip

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"trimtab/model"
)

// The routes of reports.
const (
	// Exchange goes to the acting coordinator.
	Exchange Route[model.Report, model.Policy] = "exchange"
	// Copy goes to the standby coordinators, so that they have recent reports when one takes over.
	Copy Route[model.Report, struct{}] = "copy"
)

const (
	// firstWait lets an agent join before its first report counts as lost.
	firstWait = 3 * time.Second
	// About syncers agents ask the coordinators for their digests in each syncEvery, however many have failed to report.
	syncEvery, syncers = 5 * time.Second, 200
)

// Uplink sends an agent's reports to the coordinators, and brings back its policy. It makes one exchange at a time.
type Uplink struct {
	*Mesh
	began, synced time.Time
	// copying holds the nodes to which a copy is still being sent. They get no newer copy until that ends.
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
		u.syncDigests()
	}
	return policy, err
}

// syncDigests asks the coordinators directly for their digests, at most once in 5 s. Gossip may miss a member, and a
// coordinator that restarts before it is declared dead knows nobody to gossip to.
//
// Such an exchange carries every member's record. If all of 1,000 agents made one when a coordinator fell behind, it would
// never catch up. So in a large cluster only a sample do, and gossip tells the rest.
func (u *Uplink) syncDigests() {
	if time.Since(u.synced) < syncEvery {
		return
	}
	u.synced = time.Now()
	if rand.Float64()*float64(u.list.NumMembers()) >= syncers {
		return
	}
	for _, c := range u.Members(Coordinator) {
		go func() { _, _ = u.list.Join([]string{c.Addr.String()}) }() // the next failure tries again
	}
}

func (u *Uplink) copy(report model.Report, except Member) {
	h := header{Route: string(Copy), stamp: u.calls.nextStamp()}
	frame := sync.OnceValues(func() ([]byte, error) { return encode(h, report) })
	for _, c := range u.Members(Coordinator) {
		if c.Node == except.Node {
			continue
		}
		if _, busy := u.copying.LoadOrStore(c.Node, true); !busy {
			go func() {
				defer u.copying.Delete(c.Node)
				if data, err := frame(); err == nil {
					_ = u.send(c.Addr, data) // a standby that misses one gets the next a second later
				}
			}()
		}
	}
}
