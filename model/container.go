package model

import (
	"net/netip"
	"time"
)

// Container is a running container as its engine describes it.
type Container struct {
	ID   string
	Name string
	// Service names the containers that share a policy: the Swarm service,
	// PROJECT_SERVICE under Compose, or else the container's own name.
	Service string
	// ShortName is Service less its stack or project prefix.
	ShortName string
	// PID and Started tell one run of the container from the next.
	PID     int
	Started time.Time
	// Starting is set until a container with a health check first passes it.
	Starting bool
	// Unready is set while it has a health check that it does not pass.
	Unready bool
	// HealthCheck is set if it has one, perhaps from its image.
	HealthCheck bool
	Addresses   []Address
	// Labels holds only the trimtab.* labels.
	Labels   RawLabels
	Declared Declared
	// Heap is the largest heap that its command or environment allows a
	// runtime to grow, or zero if none is visible.
	Heap Bytes
	// SharedNetwork is set if its network namespace is the host's, or is
	// joined from or to another container.
	SharedNetwork bool
	// Writes is set if it has a writable mount, perhaps one that its image asked for.
	Writes bool
}

// Address is a container's on one network. One that shares its host's has the loopback address.
type Address struct {
	IP netip.Addr `json:"ip"`
	// Overlay is set if it means the same on every host of the Swarm.
	Overlay bool `json:"overlay,omitzero"`
}

// Declared is what the operator asked of Docker. Trimtab never changes it, so
// a change to it is always the operator's.
type Declared struct {
	CPU Limit[Cores] `json:"cpu"`
	// Shares is Docker's --cpu-shares, in the v1 scale on every host.
	Shares Optional[int] `json:"shares"`
	CPUSet CPUSet        `json:"cpuset"`
	Memory Limit[Bytes]  `json:"memory"`
	// Swap is beyond Memory, as in Limits.
	Swap Limit[Bytes] `json:"swap"`
}
