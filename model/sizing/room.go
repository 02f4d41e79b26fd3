package sizing

import (
	"time"

	"trimtab/model"
)

// Room is what the host has left, if its samples are fresh.
func (h *Host) Room(now time.Time, containers []*Container) model.Optional[model.Room] {
	if !h.fresh(now) {
		return model.Optional[model.Room]{}
	}
	var used float64
	for _, cpu := range h.cpus {
		used += h.settled[cpu]
	}
	return model.Some(model.Room{CPU: h.capacity()*(1-reserve) - model.Cores(used), Memory: h.memoryRoom(containers).host})
}

// memoryRoom is how much more unused growth the host, and each parent cgroup
// with a limit, can back. If every container took up its growth at once, the
// reserve would still be free, so a leak meets its own limit before a shared one.
type memoryRoom struct {
	host  model.Bytes
	pools map[string]model.Bytes
}

func (h *Host) memoryRoom(containers []*Container) memoryRoom {
	room := memoryRoom{host: h.last.Available - share(h.Facts.Memory, reserve)}
	for _, c := range containers {
		if limit, pooled := c.Pool.Limit.Get(); pooled {
			if room.pools == nil {
				room.pools = map[string]model.Bytes{}
			}
			if _, seen := room.pools[c.Pool.Name]; !seen {
				room.pools[c.Pool.Name] = share(limit, 1-reserve)
			}
			room.pools[c.Pool.Name] -= c.detail.held
		}
		room.take(c, c.unusedGrowth(c.Current.Memory.Or(0)))
	}
	return room
}

// of returns the room that is open to one container.
func (r *memoryRoom) of(c *Container) model.Bytes {
	if pool, pooled := r.pools[c.Pool.Name]; pooled {
		return min(r.host, pool)
	}
	return r.host
}

func (r *memoryRoom) take(c *Container, growth model.Bytes) {
	r.host -= growth
	if c.Pool.Limit.Limited() {
		r.pools[c.Pool.Name] -= growth
	}
}

// unusedGrowth is what a limit would promise beyond both the declared limit and
// the memory already taken. A first limit on an unlimited container promises
// nothing new.
func (c *Container) unusedGrowth(limit model.Bytes) model.Bytes {
	return max(limit-max(c.Info.Declared.Memory.Or(limit), c.detail.held), 0)
}
