package docker

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/swarm"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// Info describes an engine.
type Info struct {
	ID, Version string
	// APIVersion is the one in use, which may be below the engine's own.
	APIVersion   string
	DataRoot     string
	CgroupDriver string
	Memory       model.Bytes
	// Local is set if its containers run on this kernel, so that their process
	// ids mean something here.
	Local bool
	Swarm Membership
}

// Membership is an engine's place in a Swarm. It is zero outside one.
type Membership struct {
	// Member is set from the moment of joining, before the rest is known.
	Member  bool
	Manager bool
	NodeID  string
	// Addr and Managers are IP addresses, with no port.
	Addr     string
	Managers []string

	// starting says why the other fields may still change, as while the Swarm is locked. It is nil once they are
	// settled.
	starting error
}

func membership(s swarm.Info) Membership {
	m := Membership{
		Member:  s.LocalNodeState != swarm.LocalNodeStateInactive && s.LocalNodeState != "",
		Manager: s.ControlAvailable, NodeID: s.NodeID, Addr: s.NodeAddr,
	}
	for _, peer := range s.RemoteManagers {
		if host, _, err := net.SplitHostPort(peer.Addr); err == nil {
			m.Managers = append(m.Managers, host)
		}
	}
	listedAsManager := slices.ContainsFunc(s.RemoteManagers, func(p swarm.Peer) bool { return p.NodeID == s.NodeID })
	switch {
	case s.LocalNodeState == swarm.LocalNodeStateLocked:
		m.starting = fmt.Errorf("%w: it is locked; run `docker swarm unlock`", ErrSwarmStarting)
	case m.Member && s.LocalNodeState != swarm.LocalNodeStateActive, listedAsManager && !m.Manager:
		m.starting = fmt.Errorf("%w: this node has yet to rejoin it; see `docker info`", ErrSwarmStarting)
	}
	return m
}

// Info asks the engine about itself.
func (e *Engine) Info(ctx context.Context) (Info, error) {
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
	defer cancel()
	api := e.api.Load()
	info, err := api.Info(ctx)
	if err != nil {
		return Info{}, fmt.Errorf("describe Docker at %s: %w", api.DaemonHost(), err)
	}
	var kernel unix.Utsname
	if err := unix.Uname(&kernel); err != nil {
		return Info{}, fmt.Errorf("read the kernel's release: %w", err)
	}
	return Info{
		ID: info.ID, Version: info.ServerVersion, APIVersion: api.ClientVersion(),
		DataRoot: info.DockerRootDir, CgroupDriver: info.CgroupDriver, Memory: model.Bytes(info.MemTotal),
		// Docker Desktop has a local socket too, but a kernel of its own.
		Local: strings.HasPrefix(api.DaemonHost(), "unix://") && info.KernelVersion == unix.ByteSliceToString(kernel.Release[:]),
		Swarm: membership(info.Swarm),
	}, nil
}
