package advice

import (
	"fmt"
	"slices"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// nearLimit is the share of a memory limit that counts as near it. A limit that has just grown is this full.
const nearLimit = 1 / margin.GrowTo

// Freeze is a pause or a pin, either of which stops a memory limit from growing. Its zero value is a plain pause.
type Freeze struct {
	// Restore is set if the limit goes back to the declared one, and At if it is pinned.
	Restore bool
	At      model.Optional[model.Bytes]
}

// Risk says why the freeze may get a container OOM-killed, and is empty if nothing suggests that it will. peak is the most
// unreclaimable memory that the container's service has held lately.
func (f Freeze) Risk(c *model.ContainerReport, peak model.Bytes) string {
	// limit applies to this container during the freeze, and fresh to any that replaces it.
	limit, fresh := c.Limits.Memory, c.Declared.Memory
	if at, pinned := f.At.Get(); pinned {
		limit, fresh = model.LimitOf(at), model.LimitOf(at)
	} else if f.Restore {
		limit = fresh
	}
	near := func(held model.Bytes, limit model.Limit[model.Bytes]) bool {
		most, limited := limit.Get()
		return limited && float64(held) >= nearLimit*float64(most)
	}
	usage, _ := c.Usage.Get()
	held := usage.Unreclaimable
	killed := slices.ContainsFunc(c.Problems, func(p model.Problem) bool { return p.Code == model.ProblemOOMKill })

	var evidence string
	switch peak = max(peak, held); {
	case !c.Managed:
		return ""
	case f.Restore && limit.Below(c.Limits.Memory) && near(held, limit):
		evidence = fmt.Sprintf("holds %v of memory, against a declared limit of %v", held, limit)
	case near(held, limit):
		evidence = fmt.Sprintf("is near its memory limit, at %v of %v", held, limit)
	case near(peak, limit):
		evidence = fmt.Sprintf("has a memory limit of %v, and its service lately held %v", limit, peak)
	case killed && limit.Limited() && !c.Limits.Memory.Below(limit):
		evidence = fmt.Sprintf("has a memory limit of %v, and was lately OOM-killed", limit)
	case near(peak, fresh):
		evidence = fmt.Sprintf("may go back to its declared %v of memory if it is replaced, and its service lately held %v", fresh, peak)
	default:
		return ""
	}
	return fmt.Sprintf("%s %s. The limit can no longer grow, so it may be OOM-killed", c.Name, evidence)
}

// Held returns the most unreclaimable memory that a container has held in the kept days.
func (u *Use) Held() model.Bytes { return u.peak().Unreclaimable }
