package gossip

import (
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"
)

// delegate implements memberlist's Delegate, EventDelegate and ConflictDelegate, and takes its log.
type delegate struct{ *Mesh }

func (d delegate) NodeMeta(int) []byte {
	digest := Digest{Protocol: Protocol, Epoch: d.epoch.Load()}
	for _, key := range d.Keys() {
		digest.Keys = append(digest.Keys, key.ID())
	}
	meta, _ := json.Marshal(digest)
	return meta
}

func (d delegate) NotifyMsg(frame []byte)        { d.receive(frame) }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
func (d delegate) NotifyJoin(n *memberlist.Node) { d.NotifyUpdate(n) }

func (d delegate) NotifyUpdate(n *memberlist.Node) {
	role, node, _ := strings.Cut(n.Name, "/")
	addr, _ := netip.AddrFromSlice(n.Addr)
	member := Member{Role: Role(role), Node: node, Addr: netip.AddrPortFrom(addr.Unmap(), n.Port)}
	_ = json.Unmarshal(n.Meta, &member.Digest) // an unreadable digest stays zero, and so claims no epoch
	d.mu.Lock()
	defer d.mu.Unlock()
	d.members[n.Name] = member
}

func (d delegate) NotifyLeave(n *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.members, n.Name)
}

func (d delegate) NotifyConflict(_, other *memberlist.Node) {
	if other.Name == d.config.memberName() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.duplicateAddr, d.duplicateSeen = other.Address(), time.Now()
	}
}

// Write passes memberlist's log on at debug level. Only a wrong key is worth a warning, at most once a minute.
func (d delegate) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	d.config.Log.Debug(text)
	if _, from, sent := strings.Cut(text, "from="); sent && strings.Contains(text, undecryptable) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if time.Since(d.refused) > time.Minute {
			d.refused = time.Now()
			d.config.Log.Warn("refused a host that has the wrong key", "from", from)
		}
	}
	return len(line), nil
}
