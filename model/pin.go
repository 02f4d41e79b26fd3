package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Pin holds a service's limits at values that an operator chose. What it leaves
// unset goes on following the service's needs.
type Pin struct {
	CPU    Optional[Cores] `json:"cpu"`
	Memory Optional[Bytes] `json:"memory"`
}

// Knobs lists the knobs that the pin holds.
func (p Pin) Knobs() (knobs []Knob) {
	if p.CPU.Known() {
		knobs = append(knobs, KnobCPU)
	}
	if p.Memory.Known() {
		knobs = append(knobs, KnobMemory)
	}
	return knobs
}

// Over returns p, with its unset values taken from an earlier pin.
func (p Pin) Over(earlier Pin) Pin {
	return Pin{cmp.Or(p.CPU, earlier.CPU), cmp.Or(p.Memory, earlier.Memory)}
}

// Without returns p less these knobs.
func (p Pin) Without(knobs []Knob) Pin {
	if slices.Contains(knobs, KnobCPU) {
		p.CPU = Optional[Cores]{}
	}
	if slices.Contains(knobs, KnobMemory) {
		p.Memory = Optional[Bytes]{}
	}
	return p
}

// String reads like "cpu 0.50 and memory 256 MiB".
func (p Pin) String() string {
	var parts []string
	if cpu, set := p.CPU.Get(); set {
		parts = append(parts, "cpu "+cpu.String())
	}
	if memory, set := p.Memory.Get(); set {
		parts = append(parts, "memory "+memory.String())
	}
	return strings.Join(parts, " and ")
}

// CheckRange says why a container could not be held at the pin. Like every other
// value, a pin stays inside the labels' range and the host's capacity.
func (p Pin) CheckRange(l Labels, d Declared, host Host) error {
	cpu, sizesCPU := l.CPURange(d)
	memory, sizesMemory := l.MemoryRange(d)
	return cmp.Or(
		checkPin(KnobCPU, p.CPU, l.CPUPinRange(cpu), sizesCPU, Cores(len(host.CPUs.CPUs()))),
		checkPin(KnobMemory, p.Memory, memory, sizesMemory, host.Memory),
	)
}

// CheckCut refuses a pin that would lower a memory limit to below what is safe.
func (p Pin) CheckCut(limit Limit[Bytes], safe Bytes) error {
	if at, set := p.Memory.Get(); set && at < safe && LimitOf(at).Below(limit) {
		return fmt.Errorf("a cut to %v could get it killed; its peak and heap call for at least %v", at, safe)
	}
	return nil
}

func checkPin[T Cores | Bytes](k Knob, pin Optional[T], r Range[T], limited bool, capacity T) error {
	switch at, set := pin.Get(); {
	case !set:
		return nil
	case !limited:
		return fmt.Errorf("it has no %s limit to pin; declare one, or add trimtab.%[1]s.max", k)
	case at > capacity:
		return fmt.Errorf("%s %v is more than its host has, which is %v", k, at, capacity)
	case at > r.Max:
		return fmt.Errorf("%s %v is above its ceiling of %v; raise trimtab.%[1]s.max", k, at, r.Max)
	case at < r.Min:
		return fmt.Errorf("%s %v is below its floor of %v; lower trimtab.%[1]s.min", k, at, r.Min)
	}
	return nil
}

// UpdatePin identifies the pin that one `docker update` put on one knob of one container. A later update of the same knob makes a
// different UpdatePin, so a repeated or delayed `trimtab unpin` cannot remove the later one.
type UpdatePin struct {
	Container string `json:"container"`
	Knob      Knob   `json:"knob"`
	// Since is when the agent saw the update, by its own clock. It is zero for
	// a pin that an earlier release made or reports.
	Since time.Time `json:"since,omitzero"`
}

// Same reports whether p and other are one pin.
func (p UpdatePin) Same(other UpdatePin) bool {
	return p.Container == other.Container && p.Knob == other.Knob && p.Since.Equal(other.Since)
}
