package docker

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/system"
)

func TestWhoWaitsForTheSwarm(t *testing.T) {
	node := func(state swarm.LocalNodeState, control bool, manager string) swarm.Info {
		return swarm.Info{
			LocalNodeState: state, ControlAvailable: control, NodeID: "self", NodeAddr: "10.0.0.1",
			RemoteManagers: []swarm.Peer{{NodeID: manager, Addr: "10.0.0.2:2377"}},
		}
	}
	for name, tc := range map[string]struct {
		swarm.Info
		agent, coordinator bool
	}{
		"no Swarm":                       {swarm.Info{LocalNodeState: swarm.LocalNodeStateInactive}, false, false},
		"a manager":                      {node(swarm.LocalNodeStateActive, true, "self"), false, false},
		"a manager with no quorum":       {node(swarm.LocalNodeStatePending, true, "self"), false, false},
		"a worker":                       {node(swarm.LocalNodeStateActive, false, "other"), false, false},
		"a node that finds no manager":   {node(swarm.LocalNodeStatePending, false, "other"), false, true},
		"a manager yet to take requests": {node(swarm.LocalNodeStateActive, false, "self"), false, true},
		"just started":                   {swarm.Info{LocalNodeState: swarm.LocalNodeStatePending}, true, true},
		"locked":                         {swarm.Info{LocalNodeState: swarm.LocalNodeStateLocked, NodeAddr: "10.0.0.1"}, true, true},
		"between two attempts to start":  {swarm.Info{LocalNodeState: swarm.LocalNodeStateError}, true, true},
	} {
		m := membership(tc.Info)
		agent, coordinator := errors.Is(NeedIdentity(m), ErrSwarmStarting), errors.Is(NeedRole(m), ErrSwarmStarting)
		if agent != tc.agent || coordinator != tc.coordinator {
			t.Errorf("%s: an agent waits: %t, a coordinator: %t", name, agent, coordinator)
		}
	}
}

func TestAwaitFollowsABoot(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	t.Setenv("DOCKER_HOST", "unix://"+socket)
	var unlocked atomic.Bool
	engine := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		info := system.Info{Swarm: swarm.Info{LocalNodeState: swarm.LocalNodeStateLocked}}
		if unlocked.Load() {
			info.Swarm = swarm.Info{LocalNodeState: swarm.LocalNodeStateActive, ControlAvailable: true, NodeID: "self", NodeAddr: "10.0.0.1"}
		}
		_ = json.NewEncoder(w).Encode(info)
	})
	err := Await(t.Context(), NeedRole, func(reason error) error {
		if errors.Is(reason, ErrSwarmStarting) && strings.Contains(reason.Error(), "docker swarm unlock") {
			unlocked.Store(true)
			return nil
		}
		listener, err := net.Listen("unix", socket)
		if err == nil {
			t.Cleanup(func() { listener.Close() })
			go func() { _ = http.Serve(listener, engine) }()
		}
		return err
	})
	if err != nil || !unlocked.Load() {
		t.Errorf("got %v, with the Swarm unlocked: %t", err, unlocked.Load())
	}
}

func TestAwaitEnds(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "s"))
	if err := Await(t.Context(), NeedEngine, func(reason error) error { return reason }); !errors.Is(err, ErrDown) {
		t.Errorf("when the caller gives up: got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if err := Await(ctx, NeedEngine, func(error) error { cancel(); return nil }); err != nil {
		t.Errorf("on a stop: got %v", err)
	}
	t.Setenv("DOCKER_HOST", "ssh://localhost")
	if err := Await(t.Context(), NeedEngine, nil); err == nil {
		t.Error("a DOCKER_HOST that can never work is accepted")
	}
}
