package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxCPUs is the most that Linux can be built for.
const maxCPUs = 8192

// CPUSet is a set of CPUs in the kernel's canonical list form, such as "0-2,5", so that equal sets compare equal. The empty set
// means every CPU that the parent cgroup allows.
type CPUSet string

// NewCPUSet returns the set of the given CPUs.
func NewCPUSet(cpus ...int) CPUSet {
	cpus = slices.Compact(slices.Sorted(slices.Values(cpus)))
	var runs []string
	for first := 0; first < len(cpus); {
		last := first
		for last+1 < len(cpus) && cpus[last+1] == cpus[last]+1 {
			last++
		}
		run := strconv.Itoa(cpus[first])
		if last > first {
			run += "-" + strconv.Itoa(cpus[last])
		}
		runs = append(runs, run)
		first = last + 1
	}
	return CPUSet(strings.Join(runs, ","))
}

// ParseCPUSet reads a list as Docker's --cpuset-cpus and the kernel spell it.
func ParseCPUSet(s string) (CPUSet, error) {
	cpus, err := expandCPUs(s)
	return NewCPUSet(cpus...), err
}

// CPUs lists the set's members in order.
func (s CPUSet) CPUs() []int {
	cpus, _ := expandCPUs(string(s)) // canonical, so it parses
	return cpus
}

// Contains reports whether every member of other is one of s.
func (s CPUSet) Contains(other CPUSet) bool {
	return other == "" || NewCPUSet(append(s.CPUs(), other.CPUs()...)...) == s
}

func expandCPUs(s string) ([]int, error) {
	if strings.TrimSpace(s) == "" {
		return nil, nil
	}
	var cpus []int
	for run := range strings.SplitSeq(s, ",") {
		from, to, isRange := strings.Cut(run, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(strings.TrimSpace(from))
		last, errLast := strconv.Atoi(strings.TrimSpace(to))
		if errFirst != nil || errLast != nil || last < first || last >= maxCPUs || len(cpus) > maxCPUs {
			return nil, fmt.Errorf("%q is not a CPU number or a range such as 0-3", strings.TrimSpace(run))
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}
