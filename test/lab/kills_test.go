package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testbed"
)

// Swarm creates a failed task's replacement before its restart delay, which is when the agent raises its limit.
func TestATaskThatDiesAsItStartsIsGivenMore(t *testing.T) {
	t.Parallel()
	s := swarm{testbed.NewLab(t, 1, 1), t}
	node := s.Nodes[0]
	s.must(s.StartTrimtab())
	s.create("web", "--limit-memory 16m --restart-delay 1h --label trimtab.enable=true --label trimtab.memory.max=20m", "serve --hold=48")
	s.eventually("the next task has more before it starts", func() error {
		next := s.docker("ps", "--all", "--quiet", "--filter", "status=created")
		limit, err := node.Docker(t.Context(), "inspect", "--format", "{{.HostConfig.Memory}}", next)
		return errors.Join(err, unless(limit == fmt.Sprint(20<<20), limit))
	})
	s.eventually("the status has the failed task, and names the limit to declare", func() error {
		status, err := testbed.Ask[api.Status](t.Context(), node, "status")
		return errors.Join(err, unless(slices.ContainsFunc(status.Containers, func(c api.Container) bool {
			return c.State == model.StateDown && c.Memory.Declared.Or(0) == 16*model.MiB && strings.Contains(fmt.Sprint(c.Problems), "declare at least")
		}), status.Containers))
	})
	if spec := s.docker("service", "inspect", "--format", "{{.Spec.TaskTemplate.Resources.Limits.MemoryBytes}}", "web"); spec != fmt.Sprint(16<<20) {
		t.Errorf("the service's spec now has a limit of %s", spec)
	}
}
