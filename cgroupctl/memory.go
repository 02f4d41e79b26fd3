package cgroupctl

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"trimtab/model"
)

// OutgrownError is the refusal of a memory limit that could kill the container.
type OutgrownError struct {
	// Needs is the lowest limit that would have been accepted.
	Needs model.Bytes
}

func (e *OutgrownError) Error() string {
	return fmt.Sprintf("the container has outgrown that limit and needs %s", e.Needs)
}

type memoryLimit = model.Limit[model.Bytes]

// memoryFiles names the limit and the swap limit, which on v1 covers both. Trimtab never
// sets memory.high, because a low value can stall a container for good on a host with no swap.
func (h *Host) memoryFiles() (limit, swap string) {
	if h.v2 {
		return "memory.max", "memory.swap.max"
	}
	return "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
}

// hugeLimit is less than what v1 shows for no limit, with any page size.
const hugeLimit = 1 << 62

func limitOfBytes(n int64) memoryLimit {
	if n == noLimit || n >= hugeLimit {
		return memoryLimit{}
	}
	return model.LimitOf(model.Bytes(n))
}

func wholePages(l memoryLimit) memoryLimit {
	if n, limited := l.Get(); limited {
		return limitOfBytes(int64(n - n%model.Bytes(os.Getpagesize())))
	}
	return l
}

// combined is memory and swap together, which is what v1 limits.
func combined(limit, swap memoryLimit) memoryLimit {
	if !limit.Limited() || !swap.Limited() {
		return memoryLimit{}
	}
	return limitOfBytes(int64(limit.Or(0) + swap.Or(0)))
}

func (g *Group) readMemory() (limit, swap memoryLimit, err error) {
	limitFile, swapFile := g.host.memoryFiles()
	n, err := g.dir(memory).readInt(limitFile)
	if err != nil {
		return limit, swap, err
	}
	limit = limitOfBytes(n)
	n, err = g.dir(memory).readIntOr(swapFile, noLimit)
	if swap = limitOfBytes(n); swap.Limited() && !g.host.v2 {
		swap = model.LimitOf(swap.Or(0) - limit.Or(0))
	}
	return limit, swap, err
}

func (g *Group) writeMemory(limit, swap memoryLimit) error {
	if limit.Or(0) < 0 || swap.Or(0) < 0 {
		return errors.New("a memory limit cannot be negative")
	}
	limit, swap = wholePages(limit), wholePages(swap)
	oldLimit, oldSwap, err := g.readMemory()
	if err != nil {
		return err
	}
	if limit.Below(oldLimit) {
		if err := g.CheckMemory(limit); err != nil {
			return err
		}
	}
	limitFile, swapFile := g.host.memoryFiles()
	first, second := memoryChange{limitFile, oldLimit, limit}, memoryChange{swapFile, oldSwap, swap}
	if !g.host.v2 {
		second.from, second.to = combined(oldLimit, oldSwap), combined(limit, swap)
		// The combined limit may never be the lower of the two.
		if second.from.Below(second.to) {
			first, second = second, first
		}
	}
	if err = g.changeMemory(first); err == nil {
		if err = g.changeMemory(second); errors.Is(err, unix.EBUSY) {
			if err := g.changeMemory(memoryChange{first.file, first.to, first.from}); err != nil {
				return err
			}
		}
	}
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// v1 could not reclaim as much as its own counters promised.
	needs, err := g.memoryNeeded()
	if err != nil {
		return err
	}
	return &OutgrownError{Needs: max(needs, withMargin(limit.Or(0)))}
}

// CheckMemory returns the *OutgrownError with which Write would now refuse to
// lower the memory limit to this, or nil. It changes nothing.
func (g *Group) CheckMemory(limit model.Limit[model.Bytes]) error {
	needs, err := g.memoryNeeded()
	if err == nil && limit.Below(model.LimitOf(needs)) {
		return &OutgrownError{Needs: needs}
	}
	return err
}

type memoryChange struct {
	file     string
	from, to memoryLimit
}

func (g *Group) changeMemory(c memoryChange) error {
	switch {
	case c.from == c.to:
		return nil
	case g.host.v2 && !c.to.Limited():
		return g.dir(memory).write(c.file, "max")
	}
	return g.dir(memory).writeInt(c.file, int64(c.to.Or(noLimit)))
}

// memoryNeeded returns the lowest limit that is safe now. On v2 the kernel
// meets a lower one by killing.
func (g *Group) memoryNeeded() (model.Bytes, error) {
	var r reader // not the sampler's, since a scope calls this in the background
	use, err := g.memoryUse(&r)
	if err != nil {
		return 0, err
	}
	// The breakdown can lag behind a burst of allocation; the total cannot.
	total, err := r.bytes(g.sampler.memoryUsage)
	return withMargin(max(use.unreclaimable, total-use.reclaimable)), err
}

// withMargin adds 10%, at least 2 MiB, and rounds up to a whole MiB.
func withMargin(used model.Bytes) model.Bytes { return (used + max(used/10, 2*model.MiB)).CeilMiB() }
