package docker

import (
	"testing"

	"github.com/docker/docker/api/types/swarm"
)

func TestATaskIsWantedUntilSwarmStopsItOrItsJobEnds(t *testing.T) {
	for _, test := range []struct {
		desired, state swarm.TaskState
		want           bool
	}{
		{swarm.TaskStateRunning, swarm.TaskStateRunning, true},
		{swarm.TaskStateShutdown, swarm.TaskStateRunning, false},
		{swarm.TaskStateComplete, swarm.TaskStatePending, true},
		{swarm.TaskStateComplete, swarm.TaskStateRunning, true},
		{swarm.TaskStateComplete, swarm.TaskStateComplete, false},
		{swarm.TaskStateComplete, swarm.TaskStateFailed, false},
	} {
		if got := describeTask(&swarm.Task{DesiredState: test.desired, Status: swarm.TaskStatus{State: test.state}}); got.Wanted != test.want {
			t.Errorf("%+v is described as %+v", test, got)
		}
	}
}
