package cgroupctl

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"

	"trimtab/model"
)

// ErrGone means that the process or its cgroup no longer exists.
var ErrGone = errors.New("the container is gone")

// Group is one run of one container: its cgroups and its network namespace.
// It is for one goroutine at a time.
type Group struct {
	host    *Host
	name    string
	proc    *dir
	dirs    map[controller]*dir // by hierarchy
	ceiling model.Limit[model.Cores]
	sampler sampler
	kernel  kernelMemory // used on v1

	// mu orders writes with those that scope and Preserve make in the background.
	mu    sync.Mutex
	keep  inForce
	scope *scope // nil unless systemd made the cgroup
	// everyCPU is the list of all CPUs, if that was last written in place of the empty set on v2.
	everyCPU model.CPUSet
}

// Open finds the container that a process belongs to: the outermost of its
// cgroups whose name contains name. If there is none, the PID has been reused
// or is another machine's, and the error wraps ErrGone.
func (h *Host) Open(pid int, name string) (*Group, error) {
	if name == "" {
		return nil, fmt.Errorf("open the cgroup of process %d: no name given", pid)
	}
	g := &Group{host: h, name: name, dirs: map[controller]*dir{}}
	if err := g.open(pid); err != nil {
		g.Close()
		return nil, fmt.Errorf("open cgroup %.12s of process %d: %w", name, pid, err)
	}
	return g, nil
}

func (g *Group) open(pid int) (err error) {
	if g.proc, err = openProcess(pid); err != nil {
		return err
	}
	paths, err := membership(g.proc, g.name)
	if err != nil {
		return err
	}
	openErr := g.openCgroups(paths)
	// A cgroup cannot be removed while it has a process. If ours is still
	// there, what was opened is its cgroup, and a failure was no race.
	again, err := membership(g.proc, g.name)
	if err != nil {
		return err
	}
	if !maps.Equal(paths, again) {
		return fmt.Errorf("the process has moved: %w", ErrGone)
	}
	return openErr
}

func (g *Group) openCgroups(paths map[controller]string) (err error) {
	for _, c := range controllers() {
		m, mounted := g.host.mounts[c]
		if !mounted || paths[c] == "" {
			continue
		}
		path, visible := m.directory(paths[c])
		if visible {
			g.dirs[c], err = openDir(path)
		}
		if !visible || errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is not under %s; in a container, bind-mount the host's %s", paths[c], m.point, cgroupRoot)
		} else if err != nil {
			return err
		}
	}
	g.scope = newScope(g, paths[g.host.hierarchy(memory)])
	if err := g.readAncestors(); err != nil {
		return err
	}
	return g.sampler.open(g)
}

// Shadowed returns an error if a child cgroup has limits of its own, which would make raising the group's pointless.
// Under systemd, crun sets them on the scope and again on a child called container.
func (g *Group) Shadowed() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	limitFile, _ := g.host.memoryFiles()
	limited := false
	for _, c := range []controller{cpu, memory} {
		if g.dir(c) == nil || !g.dir(c).has("container") {
			continue
		}
		child, err := openDir(g.dir(c).fdPath() + "/container")
		if err != nil {
			return err
		}
		// A file that cannot be read is that of a controller which the child lacks.
		b, errCPU := g.host.readBandwidth(child)
		n, errMemory := child.readInt(limitFile)
		limited = limited || errCPU == nil && b.limit().Limited() || errMemory == nil && limitOfBytes(n).Limited()
		child.close()
	}
	if limited {
		return errors.New("its runtime keeps a second set of limits in a child cgroup, as crun does under systemd; run it with runc")
	}
	return nil
}

// dir returns the directory that holds a controller's files, or nil.
func (g *Group) dir(c controller) *dir { return g.dirs[g.host.hierarchy(c)] }

// Read returns one knob's setting, with every other field zero. A control that
// the host lacks reads as zero too.
func (g *Group) Read(k model.Knob) (model.Limits, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	limits, err := g.read(k)
	if err != nil {
		return model.Limits{}, fmt.Errorf("read %s of %.12s: %w", k, g.name, err)
	}
	return limits, nil
}

// FileKnobs lists the knobs that can be read cheaply, without entering a network namespace. Disk limits are left out.
var FileKnobs = []model.Knob{model.KnobMemory, model.KnobCPU, model.KnobWeight, model.KnobCPUSet, model.KnobClassID}

// ReadAll is Read for several knobs.
func (g *Group) ReadAll(knobs []model.Knob) (all model.Limits, err error) {
	for _, k := range knobs {
		found, err := g.Read(k)
		if err != nil {
			return all, err
		}
		all = all.With(k, found)
	}
	return all, nil
}

func (g *Group) read(k model.Knob) (l model.Limits, err error) {
	switch k {
	case model.KnobMemory:
		l.Memory, l.Swap, err = g.readMemory()
	case model.KnobCPU:
		l.CPU, l.Burst, err = g.readCPU()
	case model.KnobWeight:
		l.Weight, err = g.readWeight()
	case model.KnobCPUSet:
		l.CPUSet, err = g.readCPUSet()
	case model.KnobEgress:
		l.Egress, err = g.readRate(egress{})
	case model.KnobIngress:
		l.Ingress, err = g.readRate(ingress{})
	case model.KnobClassID:
		var id int64
		id, err = g.dirs[netCls].readInt("net_cls.classid")
		l.ClassID = uint32(id)
	case model.KnobDisk:
		l.Disk, err = g.readDiskLimits()
	default:
		err = errors.New("no such knob")
	}
	if isAbsent(err) {
		return model.Limits{}, g.alive()
	}
	return l, err
}

// Write sets one knob as it is in to, and leaves the others alone. A file that
// already holds its value is not written. A value is rounded to what the
// kernel can hold: whole microseconds, pages or bytes per second, a quota of
// at least 1 ms, and a burst of at most the quota.
//
// Asking for a control that the host lacks fails with errors.ErrUnsupported,
// after the rest of the knob has been set. A memory limit that would be unsafe
// fails with *OutgrownError.
func (g *Group) Write(k model.Knob, to model.Limits) error {
	g.mu.Lock()
	var err error
	var recorded <-chan struct{}
	if g.scope != nil && k == model.KnobMemory {
		recorded, err = g.scope.writeMemory(to)
	} else {
		err = g.writeAndKeep(k, to)
	}
	g.mu.Unlock()
	g.host.awaitRecord(recorded)
	if err != nil {
		return fmt.Errorf("set %s of %.12s to %s: %w", k, g.name, to.Describe(k), err)
	}
	return nil
}

// WriteAndRead sets one knob, and returns the value that the kernel then holds.
func (g *Group) WriteAndRead(k model.Knob, to model.Limits) (model.Limits, error) {
	if err := g.Write(k, to); err != nil {
		return model.Limits{}, err
	}
	return g.Read(k)
}

func (g *Group) write(k model.Knob, to model.Limits) (err error) {
	switch k {
	case model.KnobMemory:
		err = g.writeMemory(to.Memory, to.Swap)
	case model.KnobCPU:
		err = g.writeCPU(to.CPU, to.Burst)
	case model.KnobWeight:
		err = g.writeWeight(to.Weight)
	case model.KnobCPUSet:
		err = g.writeCPUSet(to.CPUSet)
	case model.KnobEgress:
		err = g.writeRate(egress{}, to.Egress)
	case model.KnobIngress:
		err = g.writeRate(ingress{}, to.Ingress)
	case model.KnobClassID:
		err = g.dirs[netCls].writeInt("net_cls.classid", int64(to.ClassID))
	case model.KnobDisk:
		err = g.writeDiskLimits(to.Disk)
	default:
		err = errors.New("no such knob")
	}
	if !isAbsent(err) {
		return err
	}
	// An absent control already has its zero value.
	if gone := g.alive(); gone != nil || (model.Limits{}).With(k, to) == (model.Limits{}) {
		return gone
	}
	return err
}

// alive returns ErrGone once the cgroup has been removed.
func (g *Group) alive() error {
	if g.dir(cpuacct).gone() {
		return ErrGone
	}
	return nil
}

// Close releases everything that the group holds, and leaves its limits as
// they are. If systemd has yet to record a memory limit, it waits a few
// seconds for that, and fails if it does not happen.
func (g *Group) Close() (err error) {
	if g.scope != nil {
		err = g.scope.close()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sampler.close()
	g.proc.close()
	for _, d := range g.dirs {
		d.close()
	}
	return err
}
