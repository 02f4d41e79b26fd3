package main

import (
	"fmt"
	"math"
	"strings"

	"trimtab/model"
	"trimtab/test/testbed"
)

// bounds are what a service's labels allow, worked out by hand and not by Trimtab's code.
type bounds struct {
	leastCPU, mostCPU float64
	// mostMemory is zero for twice the declared limit. The least is the declared limit.
	mostMemory model.Bytes
}

// allowed has no entry for a service that has not opted in. The least CPU is the declared
// limit, but for a service with trimtab.cpu.min and for the two that the campaign pins or updates.
var allowed = map[string]bounds{
	"chaos_web":     {0.05, 0.4, 0},
	"chaos_busy":    {0.02, 0.04, 0},
	"chaos_cache":   {0.5, 0.5, 160 * model.MiB},
	"chaos_pinned":  {0.01, 0.8, 0},
	"chaos_roamer":  {0.2, 0.8, 0},
	"chaos_drifter": {0.2, 0.8, 0},
	elastic:         {0.2, 0.8, 0},
	solo:            {0.01, 0.4, 128 * model.MiB},
	leaker:          {0.2, 0.8, parentMemory - neighbourMemory},
	curable:         {0.2, 0.8, 128 * model.MiB},
	hopeless:        {0.2, 0.8, 48 * model.MiB},
	reader:          {0.2, 0.8, 0},
	scanner:         {0.2, 0.8, 0},
	"brief":         {0.2, 0.8, 0},
}

// subject is one run of a container, with what the operator declared for it.
type subject struct {
	testbed.Container
	service string
	cores   float64
	// memory is the declared limit, and recorded the one that `docker inspect` shows, which Trimtab raises too.
	memory, recorded model.Bytes
	// task is set for one of Swarm's, and created for one that has never started.
	task, created bool
	// touched is set once it has been seen with the weight of its class.
	touched bool
}

func near(a, b float64) bool { return math.Abs(a-b) < 0.0005 }

func quotaOf(k testbed.Kernel) float64 {
	return float64(k.Limits.CPU.Or(model.Cores(math.Inf(1))))
}

// changes lists how the kernel differs from what Docker alone would have set.
func (s *subject) changes(k testbed.Kernel, everyCPU model.CPUSet) string {
	var all []string
	differs := func(so bool, what string, value fmt.Stringer) {
		if so {
			all = append(all, what+" "+value.String())
		}
	}
	l := k.Limits
	differs(!near(quotaOf(k), s.cores), "quota", l.CPU)
	differs(l.Burst != 0, "burst", l.Burst)
	differs(l.Memory.Or(0) != s.memory, "memory", l.Memory)
	differs(s.recorded != s.memory, "Docker's record of memory", s.recorded)
	differs(l.Weight.Idle || l.Weight.Shares != 1024 && l.Weight.Shares != 100, "weight", l.Weight)
	if l.CPUSet != "" && l.CPUSet != everyCPU || l.ClassID != 0 {
		all = append(all, fmt.Sprintf("cpuset %q or class id %d", l.CPUSet, l.ClassID))
	}
	return strings.Join(all, ", ")
}

// outOfRange is empty if the kernel's limits are inside the bounds.
func (s *subject) outOfRange(k testbed.Kernel, b bounds) string {
	if b.mostMemory == 0 {
		b.mostMemory = 2 * s.memory
	}
	if quota := quotaOf(k); quota < b.leastCPU-0.0005 || quota > b.mostCPU+0.0005 {
		return fmt.Sprintf("quota %v", k.Limits.CPU)
	}
	if memory := k.Limits.Memory.Or(math.MaxInt64); memory < s.memory || memory > b.mostMemory {
		return fmt.Sprintf("memory %v, with %v declared", k.Limits.Memory, s.memory)
	}
	if s.recorded < s.memory || s.recorded > b.mostMemory {
		return fmt.Sprintf("Docker's record of memory %v, with %v declared", s.recorded, s.memory)
	}
	return ""
}
