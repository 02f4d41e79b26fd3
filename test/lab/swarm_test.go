package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// swarm is a lab with what a test needs around it.
type swarm struct {
	*testbed.Lab
	t *testing.T
}

func newSwarm(t *testing.T, managers int, coordinatorFlags ...string) swarm {
	return newSwarmOf(t, 3, managers, coordinatorFlags...)
}

func newSwarmOf(t *testing.T, nodes, managers int, coordinatorFlags ...string) swarm {
	s := swarm{testbed.NewLab(t, nodes, managers), t}
	s.must(s.StartTrimtab(coordinatorFlags...))
	s.settled(s.Nodes[0], s.Nodes...)
	return s
}

// step runs one of several parts of a test, each of which builds on those before.
func (s swarm) step(name string, run func(swarm)) {
	if !s.t.Run(name, func(t *testing.T) { run(swarm{s.Lab, t}) }) {
		s.t.FailNow()
	}
}

func (s swarm) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// eventually polls less often the longer it waits, and the longer a check takes. Its checks run commands, which would starve the lab of a busy machine.
func (s swarm) eventually(what string, check func() error) {
	s.t.Helper()
	began := time.Now()
	testenv.Eventually(s.t, what, func() error {
		asked := time.Now()
		err := check()
		if err != nil {
			time.Sleep(min(time.Since(began)/16+2*time.Since(asked), 2*time.Second))
		}
		return err
	})
}

func (s swarm) docker(args ...string) string {
	s.t.Helper()
	out, err := s.Nodes[0].Docker(s.t.Context(), args...)
	s.must(err)
	return out
}

// trimtab tries again, as its user would, while Swarm is between leaders.
func (s swarm) trimtab(n *testbed.Node, args ...string) (out string) {
	s.t.Helper()
	s.eventually("trimtab "+args[0]+" succeeds", func() (err error) {
		out, err = n.Trimtab(s.t.Context(), args...)
		return err
	})
	return out
}

// create starts a service of the workload image. Flags and args are split at spaces.
func (s swarm) create(name, flags, args string) {
	s.t.Helper()
	s.docker(slices.Concat(strings.Fields("service create --detach --no-resolve-image --endpoint-mode dnsrr --name "+name+" "+flags),
		[]string{testbed.Image}, strings.Fields(args))...)
}

func (s swarm) update(name string, flags ...string) {
	s.t.Helper()
	s.eventually("Swarm takes the update", func() error {
		_, err := s.Nodes[0].Docker(s.t.Context(), slices.Concat([]string{"service", "update", "--detach", "--no-resolve-image"}, flags, []string{name})...)
		return err
	})
}

// settled waits until the agents of some nodes follow the coordinator that one node knows of.
func (s swarm) settled(asked *testbed.Node, nodes ...*testbed.Node) (status api.Status) {
	s.t.Helper()
	s.eventually("the cluster settles", func() (err error) {
		status, err = asked.Settled(s.t.Context(), nodes...)
		return err
	})
	return status
}

// led waits until all agents follow the coordinator on Swarm's leader, and returns that node.
func (s swarm) led() (leader *testbed.Node, status api.Status) {
	s.t.Helper()
	s.eventually("the coordinator on the leader acts", func() (err error) {
		if leader, err = s.Nodes[0].Leader(s.t.Context()); err != nil {
			return err
		}
		if status, err = leader.Settled(s.t.Context(), s.Nodes...); err != nil {
			return err
		}
		return unless(status.Cluster.Acting == leader.Hostname, status.Cluster)
	})
	return leader, status
}

func (s swarm) others(n *testbed.Node) []*testbed.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(other *testbed.Node) bool { return other == n })
}

// tasks waits until a service's running containers pass a test.
func (s swarm) tasks(service string, pass func([]testbed.Task) bool) (tasks []testbed.Task) {
	s.t.Helper()
	s.eventually(service+" has the tasks that it should", func() (err error) {
		if tasks, err = s.Tasks(s.t.Context(), service); err != nil {
			return err
		}
		return unless(pass(tasks), hostsOf(tasks))
	})
	return tasks
}

func count(n int) func([]testbed.Task) bool {
	return func(tasks []testbed.Task) bool { return len(tasks) == n }
}

func on(hosts string) func([]testbed.Task) bool {
	return func(tasks []testbed.Task) bool { return hostsOf(tasks) == hosts }
}

func hostsOf(tasks []testbed.Task) string {
	var hosts []string
	for _, task := range tasks {
		hosts = append(hosts, task.Node.Hostname)
	}
	return strings.Join(hosts, " ")
}

// containers lists every running container of the lab, with the time at which it started.
func (s swarm) containers() (all []string) {
	s.t.Helper()
	for _, n := range s.Nodes {
		out, err := n.Docker(s.t.Context(), "ps", "--format", "{{.Names}}@{{.CreatedAt}}")
		s.must(err)
		all = slices.AppendSeq(all, strings.SplitSeq(out, "\n"))
	}
	slices.Sort(all)
	return slices.DeleteFunc(all, func(line string) bool { return line == "" })
}

// limits waits until the kernel has limits that pass for each of a service's tasks.
func (s swarm) limits(service string, tasks int, what string, pass func(model.Limits) bool) {
	s.t.Helper()
	s.eventually(service+" "+what, func() error {
		all, err := s.Tasks(s.t.Context(), service)
		if err != nil {
			return err
		}
		for _, task := range all {
			if k, err := task.Kernel(); err != nil || !pass(k.Limits) {
				return errors.Join(fmt.Errorf("on %s: %+v", task.Node.Hostname, k.Limits), err)
			}
		}
		return unless(len(all) == tasks, hostsOf(all))
	})
}

func cpuIs(want model.Cores) func(model.Limits) bool {
	return func(l model.Limits) bool { return l.CPU == model.LimitOf(want) }
}

// unless is the error of a check: nil if ok, or else what was seen instead.
func unless[T any](ok bool, seen T) error {
	if ok {
		return nil
	}
	return fmt.Errorf("saw %+v", seen)
}

func mentions(text string, words ...string) error {
	unwrapped := strings.Join(strings.Fields(text), " ")
	missing := slices.DeleteFunc(words, func(word string) bool { return strings.Contains(text, word) || strings.Contains(unwrapped, word) })
	return unless(len(missing) == 0, fmt.Sprintf("no %q in %s", missing, text))
}
