package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	readEvery    = 200 * time.Millisecond
	listEvery    = time.Second
	serviceLabel = "com.docker.swarm.service.name"
	// declaredLabel is on every container, with the bytes of memory that it was created with.
	declaredLabel = "declared-memory"
)

// checker reads Docker's API and the cgroup files itself, and takes no limit and no kill from Trimtab.
type checker struct {
	nodes    []*testbed.Node
	log      *slog.Logger
	everyCPU model.CPUSet
	// readings are of one container each, and in capped of them it had a disk cap.
	readings, capped atomic.Int64

	mu       sync.Mutex
	subjects map[*testbed.Node]map[string]*subject
	events   map[*testbed.Node][]event
	// movingAt is when a manager last showed a spec that a move had marked.
	movingAt time.Time
	// found holds the first violation of each rule by each offender, in order, and known the rules and offenders in it.
	found []string
	known map[string]bool
}

func newChecker(nodes []*testbed.Node, log *slog.Logger) *checker {
	online, _ := os.ReadFile("/sys/devices/system/cpu/online") // without it, every cpuset counts as changed
	return &checker{
		nodes: nodes, log: log, everyCPU: model.CPUSet(strings.TrimSpace(string(online))),
		subjects: map[*testbed.Node]map[string]*subject{}, events: map[*testbed.Node][]event{}, known: map[string]bool{},
	}
}

func (c *checker) violate(rule, offender, detail string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key := rule + ": " + offender; !c.known[key] {
		c.known[key], c.found = true, append(c.found, key+": "+detail)
		c.log.Error(key + ": " + detail)
	}
}

func (c *checker) violations() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.found)
}

// running returns those of seen that ran.
func (c *checker) running(n *testbed.Node, service string) []subject {
	return slices.DeleteFunc(c.seen(n, service), func(s subject) bool { return s.PID == 0 })
}

// seen returns the containers of a service that were last seen on a node, or with no service all.
func (c *checker) seen(n *testbed.Node, service string) (found []subject) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.subjects[n] {
		if service == "" || s.service == service {
			found = append(found, *s)
		}
	}
	return found
}

// moveUnderWay reports whether a move is known to be under way. Without a quorum, none is.
func (c *checker) moveUnderWay() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.movingAt) < listEvery
}

// watch goes on reading the kernel while Docker is away.
func (c *checker) watch(ctx context.Context) {
	var loops sync.WaitGroup
	for _, n := range c.nodes {
		engine := engineClient(n)
		loops.Go(func() { c.followEvents(ctx, n) })
		loops.Go(func() { c.watchCount(ctx, n) })
		loops.Go(func() {
			for ok := true; ok; ok = load.Sleep(ctx, listEvery) == nil {
				c.list(engine, n)
			}
		})
		loops.Go(func() {
			for load.Sleep(ctx, listEvery) == nil {
				if marked, _ := getJSON[[]struct{}](engine, "/services?filters="+url.QueryEscape(`{"label":["`+moveLabel+`"]}`)); len(marked) > 0 {
					c.mu.Lock()
					c.movingAt = time.Now()
					c.mu.Unlock()
				}
			}
		})
		loops.Go(func() {
			for load.Sleep(ctx, readEvery) == nil {
				for _, s := range c.running(n, "") {
					c.read(n, s)
				}
			}
		})
	}
	loops.Wait()
}

func engineClient(n *testbed.Node) *http.Client {
	return &http.Client{Timeout: commandTimeout, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(n.Host(), "unix://"))
	}}}
}

func getJSON[T any](engine *http.Client, path string) (answer T, ok bool) {
	response, err := engine.Get("http://docker" + path)
	if err != nil {
		return answer, false
	}
	defer response.Body.Close()
	ok = response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(&answer) == nil
	return answer, ok
}

type inspected struct {
	Name   string
	Config struct{ Labels map[string]string }
	State  struct {
		Status    string
		Pid       int
		OOMKilled bool
	}
	HostConfig      struct{ NanoCpus, CPUQuota, Memory int64 }
	NetworkSettings struct {
		Networks map[string]struct{ IPAddress string }
	}
}

func (c *checker) list(engine *http.Client, n *testbed.Node) {
	listed, ok := getJSON[[]struct{ ID, State string }](engine, "/containers/json?all=1")
	if !ok {
		return
	}
	c.mu.Lock()
	before := c.subjects[n]
	c.mu.Unlock()
	now := map[string]*subject{}
	for _, l := range listed {
		known := before[l.ID]
		// A task is never restarted, and Docker's record of it is read again at the end.
		if known != nil && known.task && (known.PID != 0) == (l.State == "running") {
			now[l.ID] = known
		} else if got, ok := getJSON[inspected](engine, "/containers/"+l.ID+"/json"); ok {
			s := subjectOf(l.ID, got)
			if now[l.ID] = s; got.State.OOMKilled && s.PID == 0 {
				c.killed(n, s.Name, s.service, "Docker says so")
			}
		} else if known != nil {
			now[l.ID] = known
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, s := range now {
		s.touched = before[id] != nil && before[id].PID == s.PID && before[id].touched
	}
	c.subjects[n] = now
}

func subjectOf(id string, got inspected) *subject {
	name, labels := strings.TrimPrefix(got.Name, "/"), got.Config.Labels
	declared, _ := strconv.ParseInt(labels[declaredLabel], 10, 64) // without it, no limit is in range
	return &subject{
		Container: testbed.Container{ID: id, Name: name, PID: got.State.Pid, IP: got.NetworkSettings.Networks["bridge"].IPAddress},
		service:   serviceOf(name, labels), task: labels[serviceLabel] != "", created: got.State.Status == "created",
		cores:  float64(got.HostConfig.NanoCpus)/1e9 + float64(got.HostConfig.CPUQuota)/1e5,
		memory: model.Bytes(declared), recorded: model.Bytes(got.HostConfig.Memory),
	}
}

func serviceOf(name string, labels map[string]string) string {
	return cmp.Or(labels[serviceLabel], kindOf(name))
}

// kindOf drops the number that makes a container's name unique.
func kindOf(name string) string { return strings.TrimRight(name, "0123456789") }

var oomKills = regexp.MustCompile(`(?m)^oom_kill [1-9]\d*`)

// kernel reports false for a container that has gone.
func (s *subject) kernel() (testbed.Kernel, bool) {
	k, err := s.Kernel()
	// A process that is ending is shown in the root cgroup.
	path, errPath := s.CgroupFile("memory.stat")
	return k, err == nil && errPath == nil && strings.Contains(path, s.ID)
}

func (c *checker) read(n *testbed.Node, s subject) {
	k, there := s.kernel()
	if !there {
		return
	}
	who, changes := s.Name+" on "+n.Hostname, s.changes(k, c.everyCPU)
	if b, managed := allowed[s.service]; !managed && changes != "" {
		c.violate("write to an unmanaged container", who, changes)
	} else if wrong := s.outOfRange(k, b); managed && wrong != "" {
		c.violate("out of range", who, wrong)
	}
	if s.service == reader || s.service == scanner {
		c.readDiskCap(n, s)
	}
	for _, file := range []string{"memory.oom_control", "memory.events"} { // v1's and v2's
		path, _ := s.CgroupFile(file)
		if text, _ := os.ReadFile(path); strings.Contains(path, s.ID) && oomKills.Match(text) {
			c.killed(n, s.Name, s.service, fmt.Sprintf("%s, under a limit of %v", oomKills.Find(text), k.Limits.Memory))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := c.subjects[n][s.ID]; now != nil && now.PID == s.PID && k.Limits.Weight.Shares != 1024 && k.Limits.Weight.Shares != 100 {
		now.touched = true
	}
	c.readings.Add(1)
}
