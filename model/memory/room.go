package memory

import (
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Room is the memory that could back a further rise in limits. It is unknown without fresh samples.
func (h *Host) Room(now time.Time, containers []*Container) model.Optional[model.Bytes] {
	if !h.fresh(now) {
		return model.Optional[model.Bytes]{}
	}
	memory := h.memoryRoom(containers)
	return model.Some(memory.host.room(0))
}

// memoryRoom is how much more growth the host, and each parent cgroup with a limit, can back.
type memoryRoom struct {
	host  pool
	pools map[string]*pool
}

// pool is memory that containers share: the host's, or that of a parent cgroup with a limit.
//
// Where the declared limits fit the pool, each is reserved whole, used or not, so growth
// takes nothing that a neighbour has a right to. Where they do not fit, the operator
// counts on their not all being used, and only growth that has been granted is reserved.
// In both cases a tenth of the pool stays free, so a leak meets its own limit first.
type pool struct {
	size, declared model.Bytes
	// held is what the pool's containers hold, and the other two what their limits allow beyond that.
	held, unusedDeclared, unusedGrowth model.Bytes
	// free is what the kernel says is left.
	free model.Bytes
}

func (p *pool) add(c *Container) {
	declared := c.Info.Declared.Memory.Or(0)
	p.declared += declared
	p.held += c.detail.held
	p.unusedDeclared += c.unusedDeclared()
	p.unusedGrowth += c.unusedGrowth(c.Current.Memory.Or(0))
}

// room returns the growth that the pool can back for a container that has ownUnused of its declared limit left.
func (p *pool) room(ownUnused model.Bytes) model.Bytes {
	reserved := ownUnused
	if p.declared <= p.size {
		reserved = p.unusedDeclared
	}
	return min(p.free, p.size-p.held) - p.size.Times(reserve) - p.unusedGrowth - reserved
}

// overpromised is how far the limits in force exceed a pool in which the declared ones fit. That
// happens when a neighbour starts after the growth.
func (p *pool) overpromised() model.Bytes {
	if p.declared > p.size {
		return 0
	}
	return max(p.held+p.unusedDeclared+p.unusedGrowth-p.size, 0)
}

func (h *Host) memoryRoom(containers []*Container) memoryRoom {
	room := memoryRoom{host: pool{size: h.Facts.Memory, free: h.last.Available}}
	for name, sample := range h.last.Pools {
		if room.pools == nil {
			room.pools = map[string]*pool{}
		}
		room.pools[name] = &pool{size: sample.Limit, free: sample.Limit - sample.Unreclaimable}
	}
	for _, c := range containers {
		for p := range room.poolsOf(c) {
			p.add(c)
		}
	}
	return room
}

func (r *memoryRoom) poolsOf(c *Container) iter.Seq[*pool] {
	return func(yield func(*pool) bool) {
		for _, name := range c.Ancestors {
			if p := r.pools[name]; p != nil && !yield(p) {
				return
			}
		}
		yield(&r.host)
	}
}

// of returns the room that is open to one container.
func (r *memoryRoom) of(c *Container) model.Bytes {
	room := model.Bytes(math.MaxInt64)
	for p := range r.poolsOf(c) {
		room = min(room, p.room(c.unusedDeclared()))
	}
	return room
}

// excessGrowth returns how much of its growth a container must give back now, because a pool is overpromised. It keeps what it uses,
// and a margin.
func (r *memoryRoom) excessGrowth(c *Container) model.Bytes {
	var excess model.Bytes
	for p := range r.poolsOf(c) {
		excess = max(excess, p.overpromised())
	}
	keeps := max(c.Info.Declared.Memory.Or(math.MaxInt64), margin.SafeLimit(max(c.heldSoon(), c.Info.Heap)))
	return max(min(excess.CeilMiB(), c.Current.Memory.Or(0)-keeps), 0)
}

// take reserves the growth that a new limit adds.
func (r *memoryRoom) take(c *Container, limit model.Bytes) {
	for p := range r.poolsOf(c) {
		p.unusedGrowth += c.unusedGrowth(limit) - c.unusedGrowth(c.Current.Memory.Or(0))
	}
}

func (c *Container) unusedDeclared() model.Bytes {
	return max(c.Info.Declared.Memory.Or(0)-c.detail.held, 0)
}

// unusedGrowth is what a limit would promise beyond both the declared limit and
// the memory already taken. A first limit on an unlimited container promises
// nothing new.
func (c *Container) unusedGrowth(limit model.Bytes) model.Bytes {
	return max(limit-max(c.Info.Declared.Memory.Or(limit), c.detail.held), 0)
}

// KilledByOwnLimit reports whether an OOM kill is to be blamed on the container's own limit. It is not
// if the container was well inside that limit while its host or a parent cgroup was all but full.
func (h *Host) KilledByOwnLimit(at time.Time, c *Container, limit model.Bytes) bool {
	full := func(name string) bool { return at.Sub(h.fullAt[name]).Abs() < staleAfter }
	return c.detail.held > limit.Times(margin.GrowAbove) || !full(wholeHost) && !slices.ContainsFunc(c.Ancestors, full)
}

// wholeHost is the host's key among those of the parent cgroups.
const wholeHost = ""

// noteFull remembers the pools that are all but full.
func (h *Host) noteFull(s model.HostSample) {
	maps.DeleteFunc(h.fullAt, func(_ string, at time.Time) bool { return s.Time.Sub(at) > time.Minute })
	if s.Available < h.Facts.Memory.Times(reserve/2) {
		h.fullAt[wholeHost] = s.Time
	}
	for name, p := range s.Pools {
		if p.Limit-p.Unreclaimable < p.Limit.Times(reserve) {
			h.fullAt[name] = s.Time
		}
	}
}
