package profile

import (
	"math"
	"time"

	"trimtab/model"
)

// Resources is what one container of a service used, for all its stages together.
type Resources struct {
	CPU    model.Cores `json:"cpu"`
	Memory model.Bytes `json:"memory"`
	// Network is the bytes sent and received in a second.
	Network model.Optional[model.Bytes] `json:"network"`
	// HostLoad is the share of its host's CPUs that all containers there used.
	HostLoad model.Optional[float64] `json:"host_load"`
}

// Conditions are what agents saw of a service in one second.
type Conditions struct {
	Throttled model.Optional[bool]
	Resources model.Optional[Resources]
}

// Sampler returns a service's conditions at a time by its spans' clock.
type Sampler func(service string, at time.Time) Conditions

// reading is a compact Resources, with NaN for unknown. The fields' names are part of the stored history.
type reading struct{ CPU, Memory, Network, HostLoad float32 }

func readingOf(r Resources) reading {
	network := math.NaN()
	if bytes, known := r.Network.Get(); known {
		network = float64(bytes)
	}
	return reading{float32(r.CPU), float32(r.Memory), float32(network), float32(r.HostLoad.Or(math.NaN()))}
}

// addConditions adds what agents saw during a visit to its stage's history.
func (n *node) addConditions(v *Visit, c Conditions, history int) {
	own, timed := v.Own().Get()
	if throttled, known := c.Throttled.Get(); known && timed {
		n.shortage.add(millis(own), throttled, history)
	}
	// Agents report once a second, so more visits in the same second would only repeat this reading.
	if r, known := c.Resources.Get(); known && v.Start.Unix() != n.readAt {
		n.readAt = v.Start.Unix()
		n.readings.add(readingOf(r))
		n.readings.keepLast(history)
	}
}

func meanResources(readings []reading) model.Optional[Resources] {
	if len(readings) == 0 {
		return model.Optional[Resources]{}
	}
	var cpu, memory, network, load moments
	for _, r := range readings {
		cpu.add(float64(r.CPU), math.MaxInt)
		memory.add(float64(r.Memory), math.MaxInt)
		network.add(float64(r.Network), math.MaxInt)
		load.add(float64(r.HostLoad), math.MaxInt)
	}
	mean := Resources{CPU: model.Cores(math.Round(cpu.Mean*1000) / 1000), Memory: model.Bytes(memory.Mean)}
	if network.Count > 0 {
		mean.Network = model.Some(model.Bytes(network.Mean))
	}
	if load.Count > 0 {
		mean.HostLoad = model.Some(math.Round(load.Mean*1000) / 1000)
	}
	return model.Some(mean)
}
