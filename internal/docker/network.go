package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	"trimtab/model"
)

// addresses returns a container's IP addresses. It leaves out Swarm's ingress network, which carries only published
// ports.
func addresses(settings *container.NetworkSettings) (all []model.Address) {
	if settings == nil {
		return nil
	}
	// The id of a Swarm's overlay network has 25 characters, and that of an engine's own network has 64.
	const swarmID = 25
	for _, name := range slices.Sorted(maps.Keys(settings.Networks)) {
		endpoint := settings.Networks[name]
		if name == network.NetworkHost {
			all = append(all, model.Address{IP: model.HostAddress})
		} else if endpoint != nil && name != "ingress" {
			if ip, err := netip.ParseAddr(cmp.Or(endpoint.IPAddress, endpoint.GlobalIPv6Address)); err == nil {
				a := model.Address{IP: ip, Overlay: len(endpoint.NetworkID) == swarmID}
				if ip.Is4() {
					a.IPv6, _ = netip.ParseAddr(endpoint.GlobalIPv6Address) // most networks have none
				}
				all = append(all, a)
			}
		}
	}
	return all
}

// maxPublished bounds the ports that are reported of a container, which may publish a range of thousands.
const maxPublished = 64

// published returns the lowest of the TCP ports that the host forwards to a container.
func published(settings *container.NetworkSettings) (all []model.PublishedPort) {
	if settings == nil {
		return nil
	}
	for target, bindings := range settings.Ports {
		for _, b := range bindings {
			port, err := strconv.ParseUint(b.HostPort, 10, 16)
			if err != nil || target.Proto() != "tcp" {
				continue
			}
			p := model.PublishedPort{Published: uint16(port), Target: uint16(target.Int())}
			if ip, err := netip.ParseAddr(b.HostIP); err == nil && !ip.IsUnspecified() {
				p.IP = ip
			}
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b model.PublishedPort) int {
		return cmp.Or(cmp.Compare(a.Published, b.Published), a.IP.Compare(b.IP), cmp.Compare(a.Target, b.Target))
	})
	all = slices.Compact(all) // Docker binds 0.0.0.0 and :: separately
	return all[:min(len(all), maxPublished)]
}

// hostAddresses returns, in order, the addresses of this process's network namespace that a container can call. Failing
// to read them is no error, since calls to the host are then just shown by address.
func hostAddresses() (all []netip.Addr) {
	held, _ := net.InterfaceAddrs()
	for _, a := range held {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			all = append(all, prefix.Addr())
		}
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// bridges returns the host's address on each bridge network, in order.
func (e *Engine) bridges(ctx context.Context) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
	defer cancel()
	networks, err := e.api.Load().NetworkList(ctx, network.ListOptions{Filters: filters.NewArgs(filters.Arg("driver", "bridge"))})
	if err != nil {
		return nil, fmt.Errorf("list Docker's networks: %w", err)
	}
	var addrs []netip.Addr
	for _, n := range networks {
		for _, pool := range n.IPAM.Config {
			if addr, ok := gateway(pool); ok {
				addrs = append(addrs, addr)
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}

func gateway(pool network.IPAMConfig) (netip.Addr, bool) {
	if pool.Gateway != "" {
		text, _, _ := strings.Cut(pool.Gateway, "/") // some engines add the prefix length
		addr, err := netip.ParseAddr(text)
		return addr, err == nil
	}
	// Older engines omit a gateway that they chose themselves: the first address
	// of the range, other than that of the network.
	subnet, err := netip.ParsePrefix(pool.Subnet)
	if err != nil {
		return netip.Addr{}, false
	}
	if part, err := netip.ParsePrefix(pool.IPRange); err == nil && part.Masked().Addr() != subnet.Masked().Addr() {
		return part.Masked().Addr(), true
	}
	return subnet.Masked().Addr().Next(), true
}
