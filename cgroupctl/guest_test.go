//go:build vm

package cgroupctl

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testenv"
)

// These tests use PID 1, so they run only in the guests that test/vm boots.
func needGuest(t *testing.T) {
	t.Helper()
	if os.Getenv("TRIMTAB_GUEST") == "" {
		testenv.Skip(t, "runs only in a guest of test/vm")
	}
}

func TestOpenFromAPrivateCgroupNamespace(t *testing.T) {
	needGuest(t)
	parent := newParent(t)
	c, agent := parent.run("watched"), parent.run("agent")
	c.set(model.KnobCPU, quota(0.5, 0))
	agent.do("watch-from-namespace %d watched", c.pid)
}

func run(t *testing.T, words ...string) string {
	t.Helper()
	out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v: %s", words, err, out)
	}
	return strings.TrimSpace(string(out))
}

func memoryProperty(h *Host) string { return memoryProperties(model.Limits{}, h.v2)[0].Name }

// newUnit starts a scope as runc does, with 32 MiB and 0.2 cores.
func newUnit(t *testing.T) (c *container, unit string) {
	needGuest(t)
	host, p := newHost(t), startTenant(t, unix.CLONE_NEWNET)
	unit = fmt.Sprintf("trimtab-test-%d.scope", p.pid)
	run(t, "busctl", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "4", "PIDs", "au", "1", strconv.Itoa(p.pid), "Delegate", "b", "true",
		memoryProperty(host), "t", "33554432", "CPUQuotaPerSecUSec", "t", "200000", "0")
	testenv.Eventually(t, "the scope starts", func() error {
		g, err := host.Open(p.pid, unit)
		if err == nil {
			err = g.Close()
		}
		return err
	})
	return &container{tenant: p, Group: open(t, host, p.pid, unit), t: t}, unit
}

// recorded waits for a recording that Write has left to run.
func (c *container) recorded() {
	c.mu.Lock()
	done := c.scope.done
	c.mu.Unlock()
	if done != nil {
		<-done
	}
}

func TestSystemdRevertsWhatItWasNotTold(t *testing.T) {
	c, unit := newUnit(t)
	declared := c.all()
	c.scope = nil
	for _, trigger := range [][]string{{"daemon-reload"}, {"set-property", "--runtime", unit, "MemoryMax=32M"}} {
		c.set(model.KnobMemory, mebibytes(64, 8))
		c.set(model.KnobCPU, quota(0.7, 0))
		c.set(model.KnobWeight, idle())
		run(t, append([]string{"systemctl"}, trigger...)...)
		testenv.Eventually(t, "systemd reverts the limits", func() error {
			if got := c.all(); got != declared {
				return fmt.Errorf("after %s: %+v", trigger, got)
			}
			return nil
		})
	}
}

func TestSystemdKeepsGrownMemory(t *testing.T) {
	c, unit := newUnit(t)
	if !c.host.Facts().Has(model.ControlSystemd) {
		t.Fatal("systemd is reported unreachable")
	}
	t.Log("on cgroups", c.host.facts.Cgroups) // test/vm checks this line
	declared := c.all()
	c.set(model.KnobCPU, quota(0.777, 0.1))
	if c.host.v2 { // on v1, cpusets are runc's and not systemd's
		c.set(model.KnobCPUSet, model.Limits{CPUSet: "1"})
	}
	for i, w := range []model.Limits{idle(), weight(321), idle(), weight(7)} {
		c.set(model.KnobWeight, w)
		want := c.all().With(model.KnobMemory, mebibytes(model.Bytes(96+i), 8))
		check(t, c.Write(model.KnobMemory, want))
		c.recorded()
		run(t, "systemctl", "show", unit) // lets systemd finish anything that it had queued
		if got := c.all(); got != want {
			t.Fatalf("recording memory left %+v, want %+v", got, want)
		}
	}
	c.do("hold 64")
	for _, verb := range []string{"daemon-reload", "daemon-reexec"} {
		run(t, "systemctl", verb)
		run(t, "systemctl", "show", unit)
		c.do("work 1")
		if got := c.get(model.KnobMemory); got != mebibytes(99, 8) {
			t.Fatalf("after %s: %+v", verb, got)
		}
	}
	wantError(t, c.Write(model.KnobMemory, declared), "outgrown")
}

func TestSystemdIsToldOfTheWayBack(t *testing.T) {
	c, unit := newUnit(t)
	for _, step := range []struct {
		to   model.Limits
		want string
	}{{model.Limits{}, "infinity infinity"}, {mebibytes(32, 0), "33554432 0"}} {
		g := open(t, c.host, c.pid, unit)
		check(t, g.Write(model.KnobMemory, step.to))
		check(t, g.Close())
		shown := run(t, "systemctl", "show", "--value", "--property=MemoryMax,MemorySwapMax", unit)
		if got := strings.Join(strings.Fields(shown), " "); got != step.want {
			t.Errorf("systemd has %s, want %s", got, step.want)
		}
	}
}

func TestSystemdEndsOnTheLatestLimitWhileReloading(t *testing.T) {
	c, unit := newUnit(t)
	reload := exec.Command("systemctl", "daemon-reload")
	check(t, reload.Start())
	reloaded := make(chan error, 1)
	go func() { reloaded <- reload.Wait() }()
	limit := model.Bytes(32)
	for len(reloaded) == 0 {
		limit++
		check(t, c.Write(model.KnobMemory, mebibytes(limit, 0)))
	}
	check(t, <-reloaded)
	c.recorded()
	shown := run(t, "systemctl", "show", "--value", "--property=MemoryMax", unit)
	if got := c.get(model.KnobMemory); got != mebibytes(limit, 0) || shown != fmt.Sprint(int64(limit*model.MiB)) {
		t.Errorf("the kernel has %s and systemd %s, want %d MiB", got.Memory, shown, limit)
	}
}

// settings reads every file of the group's that can be set, but for counters and the memory limit.
func (g *Group) settings(t *testing.T) map[string]string {
	changing := regexp.MustCompile(`pressure|peak|usage|failcnt|procs|threads|tasks|memory\.(swap\.)?max|memory\.(memsw\.)?limit`)
	found := map[string]string{}
	for _, d := range g.dirs {
		entries, err := os.ReadDir(d.path)
		check(t, err)
		for _, entry := range entries {
			info, err := entry.Info()
			check(t, err)
			if name := entry.Name(); name == deviceList || !entry.IsDir() && info.Mode()&0o600 == 0o600 && !changing.MatchString(name) {
				text, _ := d.read(name) // one that cannot be read stays empty
				found[name] = strings.Join(slices.Sorted(strings.SplitSeq(text, "\n")), "; ")
			}
		}
	}
	return found
}

func TestSystemdResetsNoSettingOfAContainer(t *testing.T) {
	needGuest(t)
	self, err := os.Executable()
	check(t, err)
	run(t, "sh", "-ec", `modprobe bfq; echo bfq >/sys/block/vda/queue/scheduler; tar -cC "${0%/*}" "${0##*/}" | docker import - tenant`, self)
	id := run(t, "sh", "-ec", `docker run --detach --interactive --env `+tenantVariable+`=1 --memory 64m --memory-reservation 16m --cpus 0.2 \
		--blkio-weight 300 --blkio-weight-device /dev/vda:200 --device-read-bps /dev/vda:50mb --device-write-iops /dev/vda:900 \
		--pids-limit 200 --cpuset-cpus 0-1 --cpuset-mems 0 --device /dev/kmsg tenant "/${0##*/}" 2>/dev/null`, self)
	t.Cleanup(func() { run(t, "docker", "rm", "--force", id) })
	pid, err := strconv.Atoi(run(t, "docker", "inspect", "--format", "{{.State.Pid}}", id))
	check(t, err)
	c := &container{Group: open(t, newHost(t), pid, id), t: t}
	c.set(model.KnobCPU, quota(0.777, 0.1))
	c.set(model.KnobWeight, idle())
	c.set(model.KnobCPUSet, model.Limits{CPUSet: "1"})
	for device, declared := range c.get(model.KnobDisk).Disk.ByDevice() {
		c.set(model.KnobDisk, diskLimit(device, model.IO{ReadBytes: 20 * model.MiB, WriteBytes: 20 * model.MiB, Writes: declared.Writes}))
	}
	// What other tools set without telling systemd.
	check(t, c.dir(pids).write("pids.max", "150"))
	if c.host.v2 {
		check(t, c.dir(memory).write("memory.high", "60M"))
		check(t, c.dir(memory).write("memory.oom.group", "1"))
	} else {
		check(t, c.dir(devices).write("devices.allow", "c 195:0 rw"))
	}

	want := c.settings(t)
	wantKept := func(after string) {
		c.recorded()
		run(t, "systemctl", "show", c.scope.unit) // lets systemd finish anything that it had queued
		for name, got := range c.settings(t) {
			if got != want[name] {
				t.Errorf("after %s, %s is %q, want %q", after, name, got, want[name])
			}
		}
	}
	check(t, c.Write(model.KnobMemory, mebibytes(96, 0)))
	wantKept("recording memory")
	update := func() error { return exec.Command("docker", "update", "--memory=96m", "--memory-swap=96m", id).Run() }
	check(t, c.Preserve(update))
	wantKept("docker update")

	check(t, update())
	lost := maps.Clone(want)
	now := c.settings(t)
	maps.DeleteFunc(lost, func(name, text string) bool { return now[name] == text })
	if t.Log("an update that is not preserved loses", lost); len(lost) == 0 {
		t.Error("systemd reset nothing, so this test shows nothing")
	}
}
