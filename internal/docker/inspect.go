package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"golang.org/x/sync/errgroup"

	"trimtab/model"
	"trimtab/model/failure"
)

// inspectors is how many inspections run at once.
const inspectors = 8

// defaultPeriod is the CPU period, in microseconds, where none is declared.
const defaultPeriod = 100_000

// description is what one inspection says of a container.
type description struct {
	model.Container
	running bool
	phase   failure.Phase
	// exit is the end of its latest run, if that is over, and oomKilled is Docker's view of that run.
	exit      failure.Exit
	oomKilled bool
}

// Containers returns every running container, sorted by name. It fails rather
// than leave one out.
func (e *Engine) Containers(ctx context.Context) ([]model.Container, error) {
	ids, err := e.list(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]description, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inspectors)
	for i, id := range ids {
		group.Go(func() (err error) {
			all[i], err = e.inspect(ctx, id)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return assemble(all), nil
}

// list returns the ids of the containers that are running or restarting. Unlike
// an inspection, it waits for no container's lock.
func (e *Engine) list(ctx context.Context) ([]string, error) {
	return e.listIDs(ctx, container.ListOptions{}, func(*container.Summary) bool { return true })
}

// listFailed returns the ids of the containers that may have failed in the last hour.
// A list gives the time of an exit only in words, as in "Exited (1) 5 minutes ago".
func (e *Engine) listFailed(ctx context.Context) ([]string, error) {
	exited := container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("status", container.StateExited))}
	return e.listIDs(ctx, exited, func(c *container.Summary) bool { return failedLately.MatchString(c.Status) })
}

var failedLately = regexp.MustCompile(`^Exited \(-?[1-9].*(second|minute|an hour)`)

func (e *Engine) listIDs(ctx context.Context, options container.ListOptions, wanted func(*container.Summary) bool) (ids []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, e.pace.call)
	defer cancel()
	api := e.api.Load()
	listed, err := api.ContainerList(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("list the containers of Docker at %s: %w", api.DaemonHost(), err)
	}
	for i := range listed {
		if wanted(&listed[i]) {
			ids = append(ids, listed[i].ID)
		}
	}
	return ids, nil
}

func (e *Engine) inspect(ctx context.Context, id string) (description, error) {
	ctx, cancel := context.WithTimeout(ctx, e.pace.call)
	defer cancel()
	reply, err := e.api.Load().ContainerInspect(ctx, id)
	switch {
	case errdefs.IsNotFound(err):
		return description{phase: failure.Removed}, nil
	case err != nil:
		return description{}, fmt.Errorf("inspect container %.12s: %w", id, err)
	case reply.ContainerJSONBase == nil || reply.State == nil || reply.Config == nil || reply.HostConfig == nil:
		return description{}, fmt.Errorf("inspect container %.12s: the reply lacks its state or configuration", id)
	}
	return describe(reply), nil
}

// describe keeps nothing of the environment, which holds secrets.
func describe(c container.InspectResponse) description {
	mode := c.HostConfig.NetworkMode
	d := description{
		Container: identify(c.ID, strings.TrimPrefix(c.Name, "/"), c.Config.Labels),
		phase:     phase(c.State), oomKilled: c.State.OOMKilled,
	}
	d.running = d.phase == failure.Running
	d.PID, d.Declared = c.State.Pid, declared(c.HostConfig.Resources)
	d.DiskLimits = diskLimits(c.HostConfig.Resources)
	d.CgroupParent, d.OOMScoreAdj, d.HookDevices = c.HostConfig.CgroupParent, c.HostConfig.OomScoreAdj, hookDevices(c.HostConfig)
	d.AutoRemove, d.Restarts = c.HostConfig.AutoRemove, !c.HostConfig.RestartPolicy.IsNone()
	d.OneOff = d.OneOff || d.AutoRemove && c.Config.AttachStdout
	d.SharedNetwork = mode.IsHost() || mode.IsContainer()
	d.Writes = slices.ContainsFunc(c.Mounts, func(m container.MountPoint) bool { return m.RW && m.Type != mount.TypeTmpfs })
	// The host's network may also have been asked for by its id.
	if c.NetworkSettings != nil && c.NetworkSettings.Networks[network.NetworkHost] != nil {
		d.SharedNetwork = true
	}
	d.Addresses, d.Published, d.Joins = addresses(c.NetworkSettings), published(c.NetworkSettings), mode.ConnectedContainer()
	d.NoNetwork = mode.IsNone() && len(d.Addresses) == 0
	// Docker calls every container that has exited unhealthy.
	if health := c.State.Health; health != nil {
		d.HealthCheck, d.Starting = true, d.running && health.Status == container.Starting
		d.Unready = d.Starting || d.running && health.Status == container.Unhealthy
	}
	d.Unready = d.Unready || c.State.Paused
	d.Started, _ = time.Parse(time.RFC3339Nano, c.State.StartedAt) // failing that, the PID tells runs apart
	if finished, _ := time.Parse(time.RFC3339Nano, c.State.FinishedAt); !d.running {
		d.exit = failure.Exit{Started: d.Started, At: finished, Status: c.State.ExitCode}
	}
	text := settings(append([]string{c.Path}, c.Args...), c.Config.Env)
	d.Heap, d.HeapFollowsLimit = visibleHeap(text, d.Declared.Memory), heapFollowsLimit(text)
	d.SendsSpans = sendsSpansToHost(text, c.HostConfig.ExtraHosts)
	return d
}

func phase(s *container.State) failure.Phase {
	switch {
	case s.Restarting:
		return failure.Restarting
	case s.Running && s.Pid > 0:
		return failure.Running
	case s.Status == container.StateCreated:
		return failure.Created
	}
	return failure.Exited
}

// hookDevices reports whether NVIDIA's hook adds devices to the container. Those that come through CDI are in its spec.
func hookDevices(c *container.HostConfig) bool {
	return c.Runtime == "nvidia" || slices.ContainsFunc(c.DeviceRequests, func(r container.DeviceRequest) bool { return r.Driver != "cdi" })
}

// addresses leaves out Swarm's ingress network, which carries only published ports.
func addresses(settings *container.NetworkSettings) (all []model.Address) {
	if settings == nil {
		return nil
	}
	// Swarm's ids are this long, and an engine's own 64.
	const swarmID = 25
	for _, name := range slices.Sorted(maps.Keys(settings.Networks)) {
		endpoint := settings.Networks[name]
		if name == network.NetworkHost {
			all = append(all, model.Address{IP: netip.AddrFrom4([4]byte{127, 0, 0, 1})})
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

func declared(r container.Resources) model.Declared {
	var d model.Declared
	switch {
	case r.NanoCPUs > 0:
		d.CPU = model.LimitOf(model.Cores(r.NanoCPUs) / 1e9)
	case r.CPUQuota > 0:
		d.CPU = model.LimitOf(model.Cores(r.CPUQuota) / model.Cores(cmp.Or(r.CPUPeriod, defaultPeriod)))
	}
	if r.CPUShares > 0 {
		d.Shares = model.Some(int(r.CPUShares))
	}
	d.CPUSet, _ = model.ParseCPUSet(r.CpusetCpus) // the engine has validated it
	if r.Memory > 0 {
		d.Memory = model.LimitOf(model.Bytes(r.Memory))
		// MemorySwap includes Memory. Unset, it is twice that; -1 is unlimited.
		if both := cmp.Or(r.MemorySwap, 2*r.Memory); both > 0 {
			d.Swap = model.LimitOf(model.Bytes(max(both-r.Memory, 0)))
		}
	}
	return d
}

// assemble returns the running containers by name, marking those whose network
// another has joined.
func assemble(all []description) []model.Container {
	joined := map[string]bool{}
	for _, d := range all {
		if d.running && d.Joins != "" {
			joined[d.Joins] = true
		}
	}
	var containers []model.Container
	for _, d := range all {
		if d.running {
			d.SharedNetwork = d.SharedNetwork || joined[d.ID] || joined[d.Name]
			containers = append(containers, d.Container)
		}
	}
	slices.SortFunc(containers, func(a, b model.Container) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return containers
}

// hostAddresses returns those of this process's network namespace that a container can call, in order.
// If they cannot be read, calls to them are shown by address, so that is no error.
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
	ctx, cancel := context.WithTimeout(ctx, e.pace.call)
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
