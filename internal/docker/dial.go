package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

// systemdPatience bounds one question to systemd, which answers none while it reloads.
const systemdPatience = 10 * time.Second

// ErrStopped matches the refusal to dial an engine that systemd has stopped.
// An error that matches it also matches ErrDown.
var ErrStopped = errors.New("systemd has stopped it")

// dialer makes every connection to the engine. After `systemctl stop docker`,
// docker.socket goes on listening and any connection starts Docker again, so
// the dialer asks systemd first. It is safe for concurrent use.
type dialer struct {
	// activation returns the zero value if no socket unit listens on the address.
	activation func(ctx context.Context, network, address string) (activation, error)

	mu   sync.Mutex
	last activation // stands while systemd cannot be reached, as when it re-executes itself
}

// activation describes a socket unit and the service that a connection to it starts.
type activation struct {
	service, state string
	// When the socket began to listen and the service last ended, in microseconds since boot.
	listening, ended uint64
}

// stopped is false for a service that has not run since its socket began to
// listen. That one is meant to be started by its first client.
func (a activation) stopped() bool {
	return a.state == "deactivating" || (a.state == "inactive" || a.state == "failed") && a.ended > a.listening
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := d.check(ctx, network, address); err != nil {
		return nil, err
	}
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
}

// check fails if a connection might start an engine that was stopped.
func (d *dialer) check(ctx context.Context, network, address string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdPatience)
	defer cancel()
	found, err := d.activation(ctx, network, address)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case err == nil:
		d.last = found
	case ctx.Err() != nil:
		return downError{errors.New("systemd does not say whether Docker was stopped; see whether `systemctl status docker` hangs too")}
	}
	if d.last.stopped() {
		return downError{fmt.Errorf("%w; start it with `systemctl start %s`", ErrStopped, d.last.service)}
	}
	return nil
}

// askSystemd finds the socket unit of Docker's that listens on an address.
func askSystemd(ctx context.Context, network, address string) (activation, error) {
	if host, _, _ := net.SplitHostPort(address); network == "tcp" && !isThisHost(host) {
		return activation{}, nil
	}
	connect := sd.NewSystemdConnectionContext
	if os.Geteuid() != 0 {
		connect = sd.NewSystemConnectionContext // systemd's own socket is only for root
	}
	conn, err := connect(ctx)
	if err != nil {
		return activation{}, err
	}
	defer conn.Close()
	sockets, err := conn.ListUnitsByPatternsContext(ctx, []string{"active"}, []string{"*docker*.socket"})
	if err != nil {
		return activation{}, err
	}
	for _, socket := range sockets {
		var listens []struct{ Type, Address string }
		listen, err := conn.GetUnitTypePropertyContext(ctx, socket.Name, "Socket", "Listen")
		if err == nil {
			err = listen.Value.Store(&listens)
		}
		if err != nil {
			return activation{}, err
		}
		for _, l := range listens {
			if sameSocket(network, address, l.Address) {
				return describeActivation(ctx, conn, socket.Name)
			}
		}
	}
	return activation{}, nil
}

func describeActivation(ctx context.Context, conn *sd.Conn, socket string) (a activation, err error) {
	read := func(unit, name string, into any) {
		if err != nil {
			return
		}
		var p *sd.Property
		if p, err = conn.GetUnitPropertyContext(ctx, unit, name); err == nil {
			err = p.Value.Store(into)
		}
	}
	var services []string
	if read(socket, "Triggers", &services); len(services) == 0 {
		return a, err
	}
	a.service = services[0]
	read(socket, "ActiveEnterTimestampMonotonic", &a.listening)
	// The state comes first, so that a service which ends between the two reads is never taken for one that has not run.
	read(a.service, "ActiveState", &a.state)
	read(a.service, "InactiveEnterTimestampMonotonic", &a.ended)
	return a, err
}

// sameSocket reports whether dialing address reaches what systemd lists as listen.
func sameSocket(network, address, listen string) bool {
	if network == "tcp" {
		_, port, _ := net.SplitHostPort(address)
		return strings.HasSuffix(listen, ":"+port)
	}
	dialed, err := os.Stat(address)
	if err != nil {
		return false
	}
	// In a container the socket may be mounted at another path than PID 1's.
	for _, root := range []string{"", "/proc/1/root"} {
		if listed, err := os.Stat(root + listen); err == nil && os.SameFile(dialed, listed) {
			return true
		}
	}
	return false
}

func isThisHost(host string) bool {
	ip := net.ParseIP(host)
	if host == "localhost" || ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, _ := net.InterfaceAddrs() // without the list, the host counts as another
	for _, addr := range own {
		if prefix, ok := addr.(*net.IPNet); ok && prefix.IP.Equal(ip) {
			return true
		}
	}
	return false
}
