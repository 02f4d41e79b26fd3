package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testbed"
)

// everyKnob makes Trimtab change each knob of an idle container, however busy
// the machine is.
const everyKnob = `--cpus=0.2 --memory=64m enable=true class=gold cpu.min=0.5 memory.min=96m
	cpuset=0 net.egress=20mbit net.ingress=20mbit`

type container struct {
	*testbed.Container
	h *host
}

// runFlags reads a setup, in which words that start with a dash are flags of
// `docker run`, and the rest are labels less their "trimtab." prefix.
func runFlags(setup string) []string {
	flags := strings.Fields(setup)
	for i, word := range flags {
		if !strings.HasPrefix(word, "-") {
			flags[i] = "--label=trimtab." + word
		}
	}
	return flags
}

// run starts the workload.
func (h *host) run(name, setup string, workload ...string) *container {
	h.t.Helper()
	c, err := h.Run(h.t.Context(), name, runFlags(setup), workload...)
	h.must(err)
	return &container{c, h}
}

// serve starts a workload that takes orders over HTTP, and waits until it does.
func (h *host) serve(name, setup string, flags ...string) *container {
	h.t.Helper()
	return h.run(name, setup, append([]string{"serve"}, flags...)...).answering()
}

func (c *container) answering() *container {
	c.h.t.Helper()
	c.h.eventually(c.Name+" answers", func() error { return c.try("/healthz") })
	return c
}

func (c *container) url(path string) string { return "http://" + c.IP + ":8080" + path }

func (c *container) try(path string) error {
	_, err := c.h.get(c.url(path))
	return err
}

func (c *container) get(path string) {
	c.h.t.Helper()
	c.h.must(c.try(path))
}

// restart returns the container's next run.
func (c *container) restart() *container {
	c.h.t.Helper()
	c.h.docker("restart", "-t=0", c.Name)
	next, err := c.h.Container(c.h.t.Context(), c.Name)
	c.h.must(err)
	return &container{next, c.h}
}

func (c *container) kernel() testbed.Kernel {
	c.h.t.Helper()
	k, err := c.Kernel()
	c.h.must(err)
	return k
}

func (c *container) limits() model.Limits {
	c.h.t.Helper()
	return c.kernel().Limits
}

// reaches waits until the limits in the kernel pass.
func (c *container) reaches(what string, pass func(model.Limits) bool) {
	c.h.t.Helper()
	c.h.eventually(c.Name+" "+what, func() error { l := c.limits(); return unless(pass(l), l) })
}

// settings is all that Trimtab can change about a container.
type settings struct {
	model.Limits
	// network lists its interfaces and their queueing disciplines.
	network string
}

func (s settings) shaped() bool {
	return strings.Contains(s.network, "htb") && strings.Contains(s.network, "ingress")
}

func (c *container) settings() settings {
	c.h.t.Helper()
	ns, err := netns.GetFromPid(c.PID)
	c.h.must(err)
	defer ns.Close()
	tc, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	c.h.must(err)
	defer tc.Close()
	s := settings{Limits: c.limits()}
	c.h.eventually("the network can be listed", func() error {
		// A dump fails if the network changes under it.
		links, err := tc.LinkList()
		if err != nil {
			return err
		}
		qdiscs, err := tc.QdiscList(nil)
		s.network = ""
		for _, link := range links {
			s.network += link.Attrs().Name + " "
		}
		for _, qdisc := range qdiscs {
			s.network += qdisc.Type() + " "
		}
		return err
	})
	return s
}

// fullyManaged waits until the labels of everyKnob are in force.
func (c *container) fullyManaged() {
	c.h.t.Helper()
	c.h.eventually(c.Name+" follows its labels", func() error {
		s := c.settings()
		return unless(s.CPU.Or(0) >= 0.5 && s.Memory.Or(0) >= 96*model.MiB && s.CPUSet == "0" && s.shaped(), s)
	})
}

func (c *container) isAsItWas(before settings) error {
	c.h.t.Helper()
	if now := c.settings(); now != before {
		return fmt.Errorf("%s has %+v, and had %+v", c.Name, now, before)
	}
	return nil
}

// cpuReceived measures over the same second what each container gets.
func cpuReceived(containers ...*container) []model.Cores {
	cores := make([]model.Cores, len(containers))
	began := time.Now()
	for i, c := range containers {
		cores[i] = -model.Cores(c.kernel().CPUTime)
	}
	time.Sleep(time.Second)
	for i, c := range containers {
		cores[i] = (cores[i] + model.Cores(c.kernel().CPUTime)) / model.Cores(time.Since(began))
	}
	return cores
}

// controlFiles returns the cgroup files that limit a container.
func (c *container) controlFiles() (files []string) {
	c.h.t.Helper()
	for _, pattern := range []string{
		"cpu.cfs_*", "cpu.shares", "cpu.max*", "cpu.weight", "cpu.idle", "cpuset.cpus",
		"memory.*limit_in_bytes", "memory.max", "memory.high", "memory.swap.max", "net_cls.classid",
	} {
		path, err := c.CgroupFile(pattern)
		c.h.must(err)
		matches, err := filepath.Glob(path)
		c.h.must(err)
		files = append(files, matches...)
	}
	return files
}

// watchWrites returns a count of the writes to the containers' cgroups from now
// on. It sees even one that changes nothing, or that is undone at once.
func watchWrites(containers ...*container) func() int {
	h := containers[0].h
	h.t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	h.must(err)
	h.t.Cleanup(func() { unix.Close(fd) })
	for _, c := range containers {
		for _, file := range c.controlFiles() {
			_, err := unix.InotifyAddWatch(fd, file, unix.IN_MODIFY)
			h.must(err)
		}
	}
	writes, events := 0, make([]byte, 64<<10)
	return func() int {
		// An event on a file carries no name, so all are of one size.
		if n, err := unix.Read(fd, events); err == nil {
			writes += n / unix.SizeofInotifyEvent
		}
		return writes
	}
}

// tamper writes to whichever of the cgroup files exists, behind Docker's back.
func (c *container) tamper(value string, names ...string) {
	c.h.t.Helper()
	for _, name := range names {
		path, err := c.CgroupFile(name)
		c.h.must(err)
		if _, err := os.Stat(path); err == nil {
			c.h.must(os.WriteFile(path, []byte(value), 0))
			return
		}
	}
	c.h.t.Fatalf("%s has none of %v", c.Name, names)
}
