package model

import (
	"fmt"
	"strconv"
)

// Limits is everything that the kernel enforces on one container.
type Limits struct {
	CPU Limit[Cores] `json:"cpu"`
	// Burst is how much unused quota may be banked for a later period. Trimtab sets none, and clears any that it finds.
	Burst  Cores        `json:"burst"`
	Weight Weight       `json:"weight"`
	CPUSet CPUSet       `json:"cpuset"`
	Memory Limit[Bytes] `json:"memory"`
	// Swap is what may be swapped out beyond Memory, on v1 as on v2.
	Swap    Limit[Bytes]   `json:"swap"`
	Egress  Limit[Bitrate] `json:"egress"`
	Ingress Limit[Bitrate] `json:"ingress"`
	// ClassID is the net_cls class id, for users' own tc rules.
	ClassID uint32     `json:"class_id"`
	Disk    DiskLimits `json:"disk,omitempty"`
}

// Weight is a container's claim on contended CPU.
type Weight struct {
	// Shares is in the host's own scale: cpu.shares on v1, cpu.weight on v2.
	// The kernel forgets it while Idle is set, so it is then zero.
	Shares int `json:"shares"`
	// Idle confines the container to CPU that nothing else wants.
	Idle bool `json:"idle"`
}

func (w Weight) String() string {
	if w.Idle {
		return "idle"
	}
	return strconv.Itoa(w.Shares)
}

// A Knob is a part of Limits that is decided and written as one. Fields share
// a knob where the kernel makes their writes depend on each other.
type Knob string

// The knobs. KnobCPU includes Burst, and KnobMemory includes Swap.
const (
	KnobMemory  Knob = "memory"
	KnobCPU     Knob = "cpu"
	KnobWeight  Knob = "weight"
	KnobCPUSet  Knob = "cpuset"
	KnobEgress  Knob = "egress"
	KnobIngress Knob = "ingress"
	KnobClassID Knob = "classid"
	KnobDisk    Knob = "disk"
)

// Knobs lists every knob, the most urgent first.
func Knobs() []Knob {
	return []Knob{KnobMemory, KnobCPU, KnobWeight, KnobCPUSet, KnobEgress, KnobIngress, KnobClassID, KnobDisk}
}

// With returns l with one knob set as it is in other.
func (l Limits) With(k Knob, other Limits) Limits {
	switch k {
	case KnobMemory:
		l.Memory, l.Swap = other.Memory, other.Swap
	case KnobCPU:
		l.CPU, l.Burst = other.CPU, other.Burst
	case KnobWeight:
		l.Weight = other.Weight
	case KnobCPUSet:
		l.CPUSet = other.CPUSet
	case KnobEgress:
		l.Egress = other.Egress
	case KnobIngress:
		l.Ingress = other.Ingress
	case KnobClassID:
		l.ClassID = other.ClassID
	case KnobDisk:
		l.Disk = other.Disk
	}
	return l
}

// Diff lists the knobs on which l and other differ, the most urgent first.
func (l Limits) Diff(other Limits) []Knob {
	if l == other {
		return nil
	}
	var knobs []Knob
	for _, k := range Knobs() {
		if l.With(k, other) != l {
			knobs = append(knobs, k)
		}
	}
	return knobs
}

// Describe formats one knob's setting.
func (l Limits) Describe(k Knob) string {
	switch k {
	case KnobMemory:
		return l.Memory.String()
	case KnobCPU:
		return l.CPU.String()
	case KnobWeight:
		return l.Weight.String()
	case KnobCPUSet:
		if l.CPUSet == "" {
			return "all"
		}
		return string(l.CPUSet)
	case KnobEgress:
		return l.Egress.String()
	case KnobIngress:
		return l.Ingress.String()
	case KnobClassID:
		return fmt.Sprintf("%x:%x", l.ClassID>>16, l.ClassID&0xffff)
	case KnobDisk:
		return l.Disk.String()
	}
	return ""
}
