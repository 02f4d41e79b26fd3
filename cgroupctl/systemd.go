package cgroupctl

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"trimtab/model"
)

// systemd is the service manager, as far as a scope needs it.
type systemd interface {
	// reachable returns at once, even while systemd is too busy to answer requests.
	reachable() error
	// record returns once systemd has stored and applied the properties. It
	// asks for them only when systemd is listening, so that they are fresh.
	record(ctx context.Context, unit string, properties func() []sd.Property) error
}

const (
	systemdSocket = "/run/systemd/private"
	// A mount of the socket alone goes stale when systemd re-executes itself.
	systemdRemedy = "run as root and, in a container, bind-mount /run/systemd and share the host's PID namespace"
)

// privateSocket talks to systemd directly, which needs no bus daemon. Memory
// changes are rare, so each makes its own connection and none can go stale.
type privateSocket struct{}

func (privateSocket) reachable() error {
	conn, err := net.Dial("unix", systemdSocket)
	if err != nil {
		return fmt.Errorf("%w; %s", err, systemdRemedy)
	}
	return conn.Close()
}

func (privateSocket) record(ctx context.Context, unit string, properties func() []sd.Property) error {
	conn, err := sd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// Setting a property makes systemd write the declared CPU limit for a moment. So nothing is sent if systemd has the
	// values already, as after a handover.
	differs := func(p sd.Property) bool {
		known, err := conn.GetUnitTypePropertyContext(ctx, unit, "Scope", p.Name)
		return err != nil || known.Value.Value() != p.Value.Value()
	}
	if !slices.ContainsFunc(properties(), differs) {
		return nil
	}
	const untilReboot = true
	return conn.SetUnitPropertiesContext(ctx, unit, untilReboot, properties()...)
}

// memoryProperties uses the names that runc does, so that a later `docker
// update` replaces our values. On v1 systemd leaves swap alone.
func memoryProperties(l model.Limits, v2 bool) []sd.Property {
	property := func(name string, limit memoryLimit) sd.Property {
		value := uint64(math.MaxUint64)
		if n, limited := limit.Get(); limited {
			value = uint64(n)
		}
		return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
	}
	if v2 {
		return []sd.Property{property("MemoryMax", l.Memory), property("MemorySwapMax", l.Swap)}
	}
	return []sd.Property{property("MemoryLimit", l.Memory)}
}
