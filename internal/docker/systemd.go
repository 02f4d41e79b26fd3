package docker

import (
	"context"
	"net"
	"os"
	"strconv"
	"strings"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const systemdName = "org.freedesktop.systemd1"

// askSystemd describes the socket unit of Docker's that listens on an address.
// While Docker runs, that takes one call.
func askSystemd(ctx context.Context, network, address string) (activation, error) {
	if host, _, _ := net.SplitHostPort(address); network == "tcp" && !isThisHost(host) {
		return activation{}, nil
	}
	conn, err := dialSystemd(ctx)
	if err != nil {
		return activation{}, err
	}
	defer conn.Close()
	s := systemd{conn: conn}
	// A socket is "listening", and not "running", while its service is down.
	if len(s.list([]string{"listening", "deactivating"}, "*docker*.socket", "*docker*.service")) == 0 {
		return activation{}, s.err
	}
	for _, socket := range s.list([]string{"active"}, "*docker*.socket") {
		var listens []struct{ Type, Address string }
		s.read(socket.Name, "Socket.Listen", &listens)
		for _, l := range listens {
			if sameSocket(network, address, l.Address) {
				found := s.describe(socket.Name)
				return found, s.err
			}
		}
	}
	return activation{}, s.err
}

// dialSystemd makes one connection, where go-systemd would make two. It ends with ctx.
func dialSystemd(ctx context.Context) (*dbus.Conn, error) {
	user := dbus.AuthExternal(strconv.Itoa(os.Geteuid()))
	if os.Geteuid() != 0 { // systemd's own socket is only for root
		return dbus.ConnectSystemBus(dbus.WithContext(ctx), dbus.WithAuth(user))
	}
	conn, err := dbus.Dial("unix:path=/run/systemd/private", dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := conn.Auth([]dbus.Auth{user}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// systemd makes calls until one fails, and keeps that error.
type systemd struct {
	conn *dbus.Conn
	err  error
}

func (s *systemd) list(states []string, patterns ...string) (units []sd.UnitStatus) {
	if s.err == nil {
		manager := s.conn.Object(systemdName, "/org/freedesktop/systemd1")
		s.err = manager.Call(systemdName+".Manager.ListUnitsByPatterns", 0, states, patterns).Store(&units)
	}
	return units
}

func (s *systemd) read(unit, property string, into any) {
	if s.err == nil {
		object := s.conn.Object(systemdName, dbus.ObjectPath("/org/freedesktop/systemd1/unit/"+sd.PathBusEscape(unit)))
		s.err = object.StoreProperty(systemdName+"."+property, into)
	}
}

func (s *systemd) describe(socket string) (a activation) {
	var services []string
	if s.read(socket, "Unit.Triggers", &services); len(services) == 0 {
		return a
	}
	a.service = services[0]
	s.read(socket, "Unit.ActiveEnterTimestampMonotonic", &a.listening)
	// The state comes first, so that a service which ends between the two reads is never taken for one that has not run.
	s.read(a.service, "Unit.ActiveState", &a.state)
	s.read(a.service, "Unit.InactiveEnterTimestampMonotonic", &a.ended)
	return a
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
