package diagnose

import (
	"fmt"
	"maps"
	"slices"

	"trimtab/model"
)

// A neighbour is named only if it takes at least this many cores, or this much disk load each second.
const (
	culpritCPU  = 0.1
	culpritLoad = float64(2 * model.MiB)
)

// neighbour is another service on a replica's host, and how much of a resource it takes there.
type neighbour struct {
	service string
	// takes is a clause such as "uses 1.80 cores".
	takes string
}

// culprit returns the neighbour that keeps a replica from its CPU or its disk. It is the zero
// neighbour if none does, as when the replica is held back by a limit of its own.
func (c *Replica) culprit(k *Resources, cause model.Cause) neighbour {
	switch {
	case cause == model.CauseCPU && k.Contended():
		return c.cpuCulprit(k)
	case cause == model.CauseDisk && !k.atDiskLimit:
		return c.diskCulprit()
	}
	return neighbour{}
}

func (c *Replica) cpuCulprit(k *Resources) neighbour {
	own := c.cpus()
	capacity := min(model.Cores(len(own)), c.Host.Ceiling.Or(model.Cores(len(own))))
	var others float64
	service, cores := c.heaviest(func(other *Replica) float64 {
		theirs := other.cpus()
		shared := len(slices.DeleteFunc(slices.Clone(theirs), func(cpu int) bool { return !slices.Contains(own, cpu) }))
		// The idle class gives way at once, so it takes nothing from anyone outside it.
		if shared == 0 || other.Latest.Limits.Weight.Idle && !c.Latest.Limits.Weight.Idle {
			return 0
		}
		use := float64(other.Used()) * float64(shared) / float64(len(theirs))
		others += use
		return use
	})
	// Either the replica fills its CPUs by itself, or most of the load is outside containers.
	if k.CPU > 0.8*capacity || cores < culpritCPU || others < float64(capacity-k.CPU)/3 {
		return neighbour{}
	}
	return neighbour{service, fmt.Sprintf("uses %v cores", model.Cores(cores))}
}

// cpus lists the CPUs that the replica may run on.
func (c *Replica) cpus() []int {
	if set := c.Latest.Limits.CPUSet; set != "" {
		return set.CPUs()
	}
	return c.Host.CPUs.CPUs()
}

func (c *Replica) diskCulprit() neighbour {
	on := func(other *Replica) (sum model.IO) {
		for device, rate := range other.diskRates() {
			// A replica that waits with no traffic of its own, as in fsync, may be waiting for any device.
			if _, shared := c.diskTotals[device]; shared || len(c.diskTotals) == 0 {
				sum = sum.Plus(rate)
			}
		}
		return sum
	}
	traffic := map[string]model.Bytes{}
	service, load := c.heaviest(func(other *Replica) float64 {
		io := on(other)
		traffic[other.Latest.Service] += io.Bytes()
		return float64(io.Load())
	})
	if load < max(culpritLoad, float64(on(c).Load())) {
		return neighbour{}
	}
	return neighbour{service, fmt.Sprintf("reads and writes %v/s", traffic[service])}
}

// heaviest returns the other service whose replicas on the same host weigh the most together.
func (c *Replica) heaviest(weigh func(*Replica) float64) (service string, weight float64) {
	weights := map[string]float64{}
	for _, other := range c.Host.replicas {
		if other.Latest.Service != c.Latest.Service {
			weights[other.Latest.Service] += weigh(other)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		if weights[name] > weight {
			service, weight = name, weights[name]
		}
	}
	return service, weight
}
