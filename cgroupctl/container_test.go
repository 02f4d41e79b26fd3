package cgroupctl

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testenv"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHost(t testing.TB) *Host {
	t.Helper()
	testenv.NeedRoot(t)
	host, err := NewHost()
	check(t, err)
	t.Cleanup(func() { host.Close() })
	return host
}

// cgroup is one that a test made: its directory in each hierarchy.
type cgroup struct {
	t     testing.TB
	host  *Host
	name  string
	paths map[controller]string
}

// newParent makes a cgroup to hold a test's containers. On v1 it lies inside
// the test's own; v2 allows no children beside processes.
func newParent(t testing.TB) *cgroup {
	t.Helper()
	top := &cgroup{t: t, host: newHost(t), paths: map[controller]string{}}
	own, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	for c, m := range top.host.mounts {
		top.paths[c] = m.point
		for line := range strings.Lines(string(own)) {
			if f := strings.SplitN(strings.TrimSpace(line), ":", 3); slices.Contains(strings.Split(f[1], ","), string(c)) {
				top.paths[c], _ = m.directory(f[2])
			}
		}
	}
	return top.child("trimtab-test-" + rand.Text())
}

func (c *cgroup) child(name string) *cgroup {
	c.t.Helper()
	if c.host.v2 {
		c.set(unified, "cgroup.subtree_control", "+cpu +cpuset +memory +io")
	}
	child := &cgroup{t: c.t, host: c.host, name: name, paths: map[controller]string{}}
	c.t.Cleanup(child.remove)
	for controller, path := range c.paths {
		child.paths[controller] = filepath.Join(path, name)
		check(c.t, os.MkdirAll(child.paths[controller], 0o755))
	}
	if !c.host.v2 {
		child.set(cpuset, "cpuset.cpus", c.get(cpuset, "cpuset.cpus"))
		child.set(cpuset, "cpuset.mems", c.get(cpuset, "cpuset.mems"))
	}
	return child
}

func (c *cgroup) remove() {
	for _, path := range c.paths {
		testenv.Eventually(c.t, path+" is removed", func() error {
			if err := unix.Rmdir(path); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
}

func (c *cgroup) file(in controller, name string) string {
	return filepath.Join(c.paths[c.host.hierarchy(in)], name)
}

func (c *cgroup) get(in controller, name string) string {
	c.t.Helper()
	text, err := os.ReadFile(c.file(in, name))
	check(c.t, err)
	return strings.TrimSpace(string(text))
}

func (c *cgroup) try(in controller, name, value string) error {
	return os.WriteFile(c.file(in, name), []byte(value), 0)
}

func (c *cgroup) set(in controller, name, value string) {
	c.t.Helper()
	check(c.t, c.try(in, name, value))
}

// setQuota writes a limit without the code under test.
func (c *cgroup) setQuota(quota, period int) {
	c.t.Helper()
	if c.host.v2 {
		c.set(cpu, "cpu.max", fmt.Sprint(quota, period))
		return
	}
	c.set(cpu, "cpu.cfs_period_us", strconv.Itoa(period))
	c.set(cpu, "cpu.cfs_quota_us", strconv.Itoa(quota))
}

func (c *cgroup) adopt(pid int) {
	c.t.Helper()
	for _, path := range c.paths {
		check(c.t, os.WriteFile(filepath.Join(path, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
}

// tenant is the test's end of a tenant process.
type tenant struct {
	cmd     *exec.Cmd
	pid     int
	orders  io.Writer
	replies *bufio.Reader
}

func startTenant(t testing.TB, namespaces uintptr) *tenant {
	t.Helper()
	cmd := tenantCommand(namespaces)
	orders, err := cmd.StdinPipe()
	check(t, err)
	replies, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	p := &tenant{cmd, cmd.Process.Pid, orders, bufio.NewReader(replies)}
	t.Cleanup(p.kill)
	check(t, p.order("work 0"))
	return p
}

func (p *tenant) order(format string, args ...any) error {
	fmt.Fprintf(p.orders, format+"\n", args...)
	reply, err := p.replies.ReadString('\n')
	if err == nil && reply != "ok\n" {
		return errors.New(reply)
	}
	return err
}

func (p *tenant) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// cpuTime asks the process's own clock, independently of its cgroup.
func (p *tenant) cpuTime() time.Duration {
	var now unix.Timespec
	const schedulerClock = 2
	_ = unix.ClockGettime(int32(^p.pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano())
}

// container is a tenant in a cgroup and a network namespace of its own.
type container struct {
	*tenant
	*Group
	t      testing.TB
	cgroup *cgroup
}

func newContainer(t testing.TB) *container {
	t.Helper()
	return newParent(t).run(rand.Text())
}

func (c *cgroup) run(name string) *container {
	c.t.Helper()
	own := c.child(name)
	p := startTenant(c.t, unix.CLONE_NEWNET)
	own.adopt(p.pid)
	return &container{p, open(c.t, c.host, p.pid, name), c.t, own}
}

func open(t testing.TB, host *Host, pid int, name string) *Group {
	t.Helper()
	g, err := host.Open(pid, name)
	check(t, err)
	t.Cleanup(func() { g.Close() })
	return g
}

func (c *container) do(format string, args ...any) {
	c.t.Helper()
	check(c.t, c.order(format, args...))
}

func (c *container) get(k model.Knob) model.Limits {
	c.t.Helper()
	l, err := c.Read(k)
	check(c.t, err)
	return l
}

func (c *container) all() (l model.Limits) {
	c.t.Helper()
	for _, k := range model.Knobs() {
		l = l.With(k, c.get(k))
	}
	return l
}

// set writes a knob, and checks that it reads back and that no other has moved.
func (c *container) set(k model.Knob, to model.Limits) {
	c.t.Helper()
	want := c.all().With(k, to)
	check(c.t, c.Write(k, to))
	if got := c.all(); got != want {
		c.t.Fatalf("after writing %s:\n got %+v\nwant %+v", k, got, want)
	}
}

func (c *container) fastSample() model.FastSample {
	c.t.Helper()
	p, err := c.FastSample()
	check(c.t, err)
	return p
}

func (c *container) detail() model.Detail {
	c.t.Helper()
	d, err := c.Detail()
	check(c.t, err)
	return d
}

// cores measures what tenants receive over the same second, calling tick throughout.
func cores(tick func(), tenants ...*tenant) []float64 {
	used := make([]float64, len(tenants))
	start := time.Now()
	for i, p := range tenants {
		used[i] = -p.cpuTime().Seconds()
	}
	for time.Since(start) < time.Second {
		time.Sleep(20 * time.Millisecond)
		if tick != nil {
			tick()
		}
	}
	for i, p := range tenants {
		used[i] = (used[i] + p.cpuTime().Seconds()) / time.Since(start).Seconds()
	}
	return used
}

// settles repeats a measurement until it lies in a range. A busy machine can
// spoil one, but cannot make a limit that is not there appear.
func settles(t testing.TB, what string, low, high float64, measure func() float64) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		got := measure()
		if got >= low && got <= high {
			t.Logf("%s: %.3g", what, got)
			return nil
		}
		return fmt.Errorf("measured %.3g, want %.3g to %.3g", got, low, high)
	})
}

func wantError(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got error %v, want one with %q", err, phrase)
	}
}

func quota(limit, burst model.Cores) model.Limits {
	return model.Limits{CPU: model.LimitOf(limit), Burst: burst}
}

func weight(shares int) model.Limits { return model.Limits{Weight: model.Weight{Shares: shares}} }

func idle() model.Limits { return model.Limits{Weight: model.Weight{Idle: true}} }

func mebibytes(limit, swap model.Bytes) model.Limits {
	return model.Limits{Memory: model.LimitOf(limit * model.MiB), Swap: model.LimitOf(swap * model.MiB)}
}
