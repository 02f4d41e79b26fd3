package taps

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/tracing/wire"
)

func identify(path string) (cgroupctl.NamespaceID, error) {
	id, err := cgroupctl.IdentifyNamespace(unix.AT_FDCWD, path)
	if err != nil {
		return id, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return id, nil
}

// namespace is one network namespace, with the containers that use it and its tap.
type namespace struct {
	id cgroupctl.NamespaceID
	// file keeps the namespace alive, and so keeps id from becoming another's.
	file    *os.File
	home    bool
	members []*member

	tap *wire.Tap
	// settings holds what the tap was last configured with.
	settings wire.Settings
	// err is why the tap is missing or out of date.
	err     error
	retryAt time.Time

	// sockets and ports are used only while the namespace is shared.
	sockets listeners
	ports   portOwners
	// portsDue asks for the listening ports to be read again.
	portsDue bool
}

func namespacePath(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/ns/net" }

func openNamespace(t Target) (*namespace, error) {
	// The PID may have been reused since Docker gave it.
	if err := cgroupctl.CheckProcess(t.PID, t.ID); err != nil {
		return nil, err
	}
	file, err := os.Open(namespacePath(t.PID))
	if err != nil {
		return nil, classify(t, err)
	}
	n := &namespace{file: file}
	if n.id, err = cgroupctl.IdentifyNamespace(int(file.Fd()), ""); err == nil {
		err = n.check(t)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return n, nil
}

// check returns nil if the target's PID is still the container's, and is in this namespace.
func (n *namespace) check(t Target) error {
	id, err := identify(namespacePath(t.PID))
	if err != nil {
		return classify(t, err)
	} else if id != n.id {
		return cgroupctl.ErrGone
	}
	return cgroupctl.CheckProcess(t.PID, t.ID)
}

// classify returns ErrGone if the process has exited, and adds a remedy if it may not be inspected.
func classify(t Target, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH), cgroupctl.CheckProcess(t.PID, t.ID) != nil:
		return cgroupctl.ErrGone
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; it takes root with CAP_SYS_PTRACE", err)
	}
	return err
}

func (n *namespace) add(m *member) {
	m.in, n.members = n, append(n.members, m)
	// A socket that had no owner may belong to the new container, so it is searched for again.
	n.sockets.forgetUnowned()
	n.portsDue, n.retryAt = true, time.Time{}
}

func (m *member) ended() bool { return !m.endedAt.IsZero() }

func (n *namespace) dropEnded() {
	n.members = slices.DeleteFunc(n.members, (*member).ended)
	n.ports.dropEnded()
	n.portsDue = true
}

func (n *namespace) shared() bool {
	return n.home || len(n.members) > 1 || n.members[0].Shared
}

// update attaches the tap, or changes its settings, if the namespace's containers or their ports call for that.
func (n *namespace) update(monitor *wire.Monitor) error {
	if !n.shared() {
		n.ports = nil
	} else if n.portsDue {
		found, err := n.sockets.read(n.file, n.members)
		if err != nil {
			return fmt.Errorf("find the ports that containers listen on: %w", err)
		}
		n.ports, n.portsDue = n.ports.update(found), false
	}
	switch want := n.wanted(); {
	case n.tap == nil && want.OnlyPorts && len(want.Ports) == 0:
		return nil // a filter on the host's network costs every packet there, so it waits for a port to time
	case n.tap == nil:
		return n.attach(monitor, want)
	case want.OnlyPorts != n.settings.OnlyPorts || !slices.Equal(want.Ports, n.settings.Ports) || !slices.Equal(want.Exclude, n.settings.Exclude):
		if err := n.tap.Configure(want); err != nil {
			return err
		}
		n.settings = want
	}
	return nil
}

func (n *namespace) wanted() (s wire.Settings) {
	s.OnlyPorts = n.shared()
	for _, m := range n.members {
		ports := []uint16{0}
		if s.OnlyPorts {
			ports = n.ports.of(m)
			s.Ports = append(s.Ports, ports...)
		}
		for _, port := range ports {
			for _, prefix := range m.Exclude {
				s.Exclude = append(s.Exclude, wire.Exclusion{Port: port, Prefix: prefix})
			}
		}
	}
	return s
}

// attach attaches the tap through the process of the first container that still runs.
func (n *namespace) attach(monitor *wire.Monitor, s wire.Settings) error {
	for _, m := range n.members {
		if n.check(m.Target) != nil {
			continue
		}
		tap, err := monitor.Attach(m.PID, s)
		if n.check(m.Target) != nil { // the PID may have been another process's by then
			if err == nil {
				_ = tap.Close()
			}
			continue
		}
		if err == nil {
			n.tap, n.settings = tap, s
		}
		return err
	}
	return cgroupctl.ErrGone
}

var (
	errNoPort     = errors.New("it shares its network with the host or another container, and listens on no TCP port except on loopback")
	errSharedPort = errors.New("it shares its network, and the host or another container listens on the same ports, so their requests cannot be told apart")
)

// untimed returns why one of the namespace's containers is not timed, or nil.
func (n *namespace) untimed(m *member) error {
	switch {
	case n.err != nil:
		return n.err
	case n.ports == nil || len(n.ports.of(m)) > 0:
		return nil
	case len(n.ports.listening(m)) > 0:
		return errSharedPort
	}
	return errNoPort
}

// attribute divides the tap's timings among the containers. In a shared namespace, a request belongs to the container
// that listens on its port, and outgoing calls are dropped, since their sender is unknown.
func (n *namespace) attribute(now time.Time, seen model.Packets) (readings []model.PacketReading) {
	if n.err != nil {
		return nil // the tap's settings may be those for other containers
	}
	for i, m := range n.members {
		var own model.Packets
		switch {
		case n.settings.OnlyPorts:
			ports := n.ports.of(m)
			own.Ports = slices.DeleteFunc(slices.Clone(seen.Ports), func(t model.PortTimings) bool { return !slices.Contains(ports, t.Port) })
		case i == 0: // the tap was set up for this one alone
			own = seen
		}
		if len(own.Ports)+len(own.Calls) > 0 {
			// A run's last reading is dated when it ended, so that it differs from the next run's first.
			readings = append(readings, model.PacketReading{Container: m.ID, Service: m.Service, Time: cmp.Or(m.endedAt, now), Packets: own, Listening: n.listeningIfRefused(own)})
		}
	}
	return readings
}

// listeningIfRefused returns the listening ports if any connection to a closed port was refused. They tell a probe of
// another port from a client of the service that was turned away.
func (n *namespace) listeningIfRefused(seen model.Packets) (ports []uint16) {
	if slices.ContainsFunc(seen.Ports, func(t model.PortTimings) bool { return t.Port == 0 && t.Refused > 0 }) {
		ports, _ = n.tap.ListeningPorts() // if they cannot be read, the refusals count
	}
	return ports
}

func (n *namespace) close() (err error) {
	if n.tap != nil {
		err = n.tap.Close()
	}
	n.sockets.close()
	return errors.Join(err, n.file.Close())
}
