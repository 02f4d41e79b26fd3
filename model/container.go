package model

import (
	"net/netip"
	"time"
)

// Container is a container as its engine describes it.
type Container struct {
	ID   string
	Name string
	// Service names the containers that share a policy: the Swarm service,
	// PROJECT_SERVICE under Compose, or else the container's own name.
	Service string
	// ShortName is Service less its stack or project prefix.
	ShortName string
	Created   time.Time
	// PID and Started tell one run of the container from the next.
	PID     int
	Started time.Time
	// Starting is set until the container first passes its health check, if it has one.
	Starting bool
	// Stopping is set once someone has told it to stop.
	Stopping bool
	// Unready is set while the container's health check does not pass.
	Unready bool
	// Unhealthy is set while it runs and has failed its health check too often in a row. A paused container is only Unready.
	Unhealthy bool
	// HealthCheck is set if the container or its image defines a health check.
	HealthCheck bool
	Addresses   []Address
	// Published holds the TCP ports that its own host forwards to it.
	Published []PublishedPort
	// Joins is the id or name of the container whose network namespace this one uses, if any.
	Joins string
	// Labels holds only the trimtab.* labels.
	Labels   RawLabels
	Declared Declared
	// DiskLimits are the I/O limits declared to Docker, if their devices can be found. No update changes them.
	DiskLimits Optional[DiskLimits]
	// Heap is the largest heap that its command or environment allows a
	// runtime to grow, or zero if none is visible.
	Heap Bytes
	// HeapFollowsLimit is set if its runtime sizes its heap from the memory limit at each start.
	HeapFollowsLimit bool
	// SharedNetwork is set if its network namespace is the host's, or is
	// joined from or to another container.
	SharedNetwork bool
	// NoNetwork is set if it has only loopback, as with `--network none`.
	NoNetwork bool
	// SendsSpans is set if its command, environment or host names point a tracer at its host.
	SendsSpans bool
	// Writes is set if it has a writable mount, perhaps one that its image asked for.
	Writes bool
	// SwarmTask is set for a task, which Swarm replaces and never restarts.
	SwarmTask bool
	// OneOff is set for a command that someone ran, as with `docker compose run` or
	// `docker run -it --rm`. Its failure is no outage.
	OneOff bool
	// AutoRemove is set if Docker removes it when it exits, and Restarts if it has a restart policy.
	AutoRemove, Restarts bool
	// HookDevices is set if a runtime hook gave it devices that Docker does not know of, as `--gpus` does without CDI.
	HookDevices bool
	// CgroupParent and OOMScoreAdj are Docker's settings of those names.
	CgroupParent string
	OOMScoreAdj  int
}

// HostAddress is the address that a container on the host's network reports. Docker never gives it away.
var HostAddress = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Address is a container's address on one network.
type Address struct {
	IP netip.Addr `json:"ip"`
	// IPv6 is its second address, on a network that has both versions.
	IPv6 netip.Addr `json:"ipv6,omitzero"`
	// Overlay is set on an overlay network, where the address is valid on every host of the Swarm.
	Overlay bool `json:"overlay,omitzero"`
}

// Declared is what the operator asked of Docker. Where Trimtab has recorded a
// grown memory limit in Docker, the agent takes the declared one from its journal.
type Declared struct {
	CPU Limit[Cores] `json:"cpu"`
	// Shares is Docker's --cpu-shares, in the v1 scale on every host.
	Shares Optional[int] `json:"shares"`
	CPUSet CPUSet        `json:"cpuset"`
	Memory Limit[Bytes]  `json:"memory"`
	// Swap is what may be swapped out beyond Memory.
	Swap Limit[Bytes] `json:"swap"`
}
