package model

import (
	"slices"
	"time"
)

// A Control is a kernel facility that a host may lack.
type Control string

// The controls that Trimtab looks for.
const (
	ControlQuota    Control = "cpu-quota"
	ControlWeight   Control = "cpu-weight"
	ControlIdle     Control = "cpu-idle"
	ControlCPUSet   Control = "cpuset"
	ControlMemory   Control = "memory"
	ControlSwap     Control = "swap"
	ControlDisk     Control = "disk"
	ControlEgress   Control = "egress"
	ControlIngress  Control = "ingress"
	ControlClassID  Control = "net-cls"
	ControlPressure Control = "pressure"
	ControlSystemd  Control = "systemd-reload"
)

// Controls lists every control.
func Controls() []Control {
	return []Control{
		ControlQuota, ControlWeight, ControlIdle, ControlCPUSet, ControlMemory, ControlSwap,
		ControlDisk, ControlEgress, ControlIngress, ControlClassID, ControlPressure, ControlSystemd,
	}
}

// Gap is a control that a host lacks.
type Gap struct {
	Control Control `json:"control"`
	// Effect says what is missing and what that costs.
	Effect string `json:"effect"`
	// Remedy is empty if Trimtab loses nothing by the gap.
	Remedy string `json:"remedy"`
}

// Host is what does not change about a machine while an agent runs.
type Host struct {
	// Cgroups is "v1", "hybrid" or "v2".
	Cgroups string `json:"cgroups"`
	CPUs    CPUSet `json:"cpus"`
	Memory  Bytes  `json:"memory"`
	// These give the scale of Weight.Shares on this host, which differs between cgroup v1 and v2.
	MinShares     int `json:"min_shares"`
	DefaultShares int `json:"default_shares"`
	MaxShares     int `json:"max_shares"`

	Gaps []Gap `json:"gaps"`
	// SpansOff is set if the host's agent has opened no span port.
	SpansOff bool `json:"spans_off,omitzero"`
}

// Has reports whether the host offers a control.
func (h Host) Has(c Control) bool {
	return !slices.ContainsFunc(h.Gaps, func(gap Gap) bool { return gap.Control == c })
}

// HostSample is one reading of a whole machine.
type HostSample struct {
	Time time.Time
	// Idle is each CPU's idle time since boot, by CPU number, I/O wait included.
	Idle []time.Duration
	// Available is the memory that could be used without swapping.
	Available Bytes
	// Pools holds the parent cgroups that have a memory limit, by their paths.
	Pools map[string]MemoryPool
}

// MemoryPool is a parent cgroup whose memory limit its containers share.
type MemoryPool struct {
	Limit Bytes
	// Unreclaimable is what all its processes hold, in containers or not.
	Unreclaimable Bytes
}
