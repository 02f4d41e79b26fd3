package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"trimtab/model"
)

const cgroupRoot = "/sys/fs/cgroup"

// Kernel is what a container's cgroup files say. They are read here without
// cgroupctl, so that a test does not take Trimtab's word for what it did.
type Kernel struct {
	// Limits has no bandwidth. Its CPUSet is the file's, so on v1 never empty.
	Limits  model.Limits
	CPUTime time.Duration
	// Throttled counts the periods that ran out of quota.
	Throttled int64
	Memory    model.Bytes
}

// CgroupFile returns the path of one of the container's cgroup files, such as
// "cpu.shares". The file need not exist.
func (c *Container) CgroupFile(name string) (string, error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.PID))
	if err != nil {
		return "", fmt.Errorf("find the cgroup of %s: %w", c.Name, err)
	}
	controller, _, _ := strings.Cut(name, ".")
	var unified string
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			return filepath.Join(cgroupRoot, controller, fields[2], name), nil
		}
		if fields[1] == "" {
			unified = fields[2]
		}
	}
	return filepath.Join(cgroupRoot, unified, name), nil
}

// Kernel reads the container's limits and counters.
func (c *Container) Kernel() (Kernel, error) {
	r := cgroupReader{container: c}
	var k Kernel
	if r.optional("cpu.max") != "" {
		k = r.v2()
	} else {
		k = r.v1()
	}
	k.Throttled = r.stat("cpu.stat", "nr_throttled")
	k.Limits.CPUSet = model.CPUSet(r.optional("cpuset.cpus"))
	if r.optional("cpu.idle") == "1" {
		k.Limits.Weight = model.Weight{Idle: true}
	}
	if r.err != nil {
		return Kernel{}, fmt.Errorf("read the cgroup of %s: %w", c.Name, r.err)
	}
	return k, nil
}

// cgroupReader keeps its first error.
type cgroupReader struct {
	container *Container
	err       error
}

func (r *cgroupReader) v1() Kernel {
	k := Kernel{
		CPUTime: time.Duration(r.number(r.text("cpuacct.usage"))),
		Memory:  model.Bytes(r.number(r.text("memory.usage_in_bytes"))),
	}
	k.Limits.CPU, k.Limits.Burst = r.quota(r.text("cpu.cfs_quota_us"), r.text("cpu.cfs_period_us"), r.optional("cpu.cfs_burst_us"))
	k.Limits.Weight.Shares = int(r.number(r.text("cpu.shares")))
	k.Limits.ClassID = uint32(r.number(cmp.Or(r.optional("net_cls.classid"), "0")))
	k.Limits.Memory = r.bytes(r.text("memory.limit_in_bytes"))
	if both, limited := r.bytes(r.optional("memory.memsw.limit_in_bytes")).Get(); limited {
		k.Limits.Swap = model.LimitOf(both - k.Limits.Memory.Or(0))
	}
	return k
}

func (r *cgroupReader) v2() Kernel {
	k := Kernel{
		CPUTime: time.Duration(r.stat("cpu.stat", "usage_usec")) * time.Microsecond,
		Memory:  model.Bytes(r.number(r.text("memory.current"))),
	}
	quota, period, _ := strings.Cut(r.text("cpu.max"), " ")
	k.Limits.CPU, k.Limits.Burst = r.quota(quota, period, r.optional("cpu.max.burst"))
	k.Limits.Weight.Shares = int(r.number(r.text("cpu.weight")))
	k.Limits.Memory = r.bytes(r.text("memory.max"))
	k.Limits.Swap = r.bytes(r.optional("memory.swap.max"))
	return k
}

func (r *cgroupReader) quota(quota, period, burst string) (limit model.Limit[model.Cores], banked model.Cores) {
	cores := func(micros string) model.Cores { return model.Cores(r.number(micros)) / model.Cores(r.number(period)) }
	if quota != "max" && quota != "-1" {
		limit = model.LimitOf(cores(quota))
	}
	return limit, cores(cmp.Or(burst, "0"))
}

func (r *cgroupReader) bytes(text string) model.Limit[model.Bytes] {
	// v1 spells unlimited as the largest whole number of pages.
	if text == "" || text == "max" || r.number(text) > 1<<62 {
		return model.Limit[model.Bytes]{}
	}
	return model.LimitOf(model.Bytes(r.number(text)))
}

func (r *cgroupReader) stat(file, key string) int64 {
	for line := range strings.Lines(r.text(file)) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+" "); ok {
			return r.number(value)
		}
	}
	r.err = cmp.Or(r.err, fmt.Errorf("%s has no %s", file, key))
	return 0
}

func (r *cgroupReader) number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	r.err = cmp.Or(r.err, err)
	return n
}

func (r *cgroupReader) text(file string) string {
	text, err := r.read(file)
	r.err = cmp.Or(r.err, err)
	return text
}

// optional reads a file that some kernels lack, and is empty there.
func (r *cgroupReader) optional(file string) string {
	text, err := r.read(file)
	if !errors.Is(err, fs.ErrNotExist) {
		r.err = cmp.Or(r.err, err)
	}
	return text
}

func (r *cgroupReader) read(file string) (string, error) {
	path, err := r.container.CgroupFile(file)
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(path)
	return strings.TrimSpace(string(text)), err
}
