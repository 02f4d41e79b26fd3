package gossip

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"trimtab/internal/docker"
)

// managersTTL is how long Swarm's list of managers is cached, since asking for it is slow.
const managersTTL = 20 * time.Second

// Locate fills in a config's Listen, Advertise and Seeds from the flags --gossip-listen and --join. The first is
// HOST:PORT, perhaps with no host. If join is empty, the seeds are the Swarm's managers.
func (c *Config) Locate(ctx context.Context, engine *docker.Engine, listen string, join []string) error {
	info, err := engine.Info(ctx)
	if err != nil {
		return err
	}
	if c.Seeds = func(context.Context) []string { return join }; len(join) == 0 {
		c.Seeds = managersOf(engine)
	}
	local, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return fmt.Errorf("read --gossip-listen: %w", err)
	}
	if addr, given := netip.AddrFromSlice(local.IP); given && !addr.Unmap().IsUnspecified() {
		c.Listen, c.Advertise = netip.AddrPortFrom(addr.Unmap(), uint16(local.Port)), addr.Unmap()
		return nil
	}
	// Left to itself, memberlist may advertise the address of a Docker bridge.
	c.Listen = netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(local.Port))
	if c.Advertise, err = netip.ParseAddr(info.Swarm.Addr); err == nil {
		return nil
	}
	if len(join) == 0 {
		return errors.New("this host is in no Swarm; outside one, give a coordinator " +
			"--gossip-listen with an address that other hosts can reach, and an agent --join with that address")
	}
	route, err := net.Dial("udp", join[0]) // which sends nothing
	if err != nil {
		return fmt.Errorf("find this host's address from --join: %w; give it with --gossip-listen", err)
	}
	defer route.Close()
	c.Advertise = route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	return nil
}

// managersOf returns a Config.Seeds that lists the Swarm's managers. It keeps the last list while the engine is down.
func managersOf(engine *docker.Engine) func(context.Context) []string {
	var mu sync.Mutex
	var seeds []string
	var asked time.Time
	return func(ctx context.Context) []string {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(asked) < managersTTL {
			return seeds
		}
		asked = time.Now()
		if info, err := engine.Info(ctx); err == nil && len(info.Swarm.Managers) > 0 {
			seeds = nil
			for _, host := range slices.Sorted(slices.Values(info.Swarm.Managers)) {
				seeds = append(seeds, net.JoinHostPort(host, strconv.Itoa(CoordinatorPort)))
			}
		}
		return seeds
	}
}
