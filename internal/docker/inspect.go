package docker

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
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
	// running is false in the zero description, although the zero phase is failure.Running.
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
	return runningContainers(all), nil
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
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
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
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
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

// describe converts an inspection. It keeps nothing of the environment, which holds secrets.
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
	// StdinOnce marks a container that reads its client's input, as with `docker run -i` in the foreground.
	d.OneOff = d.OneOff || d.AutoRemove && c.Config.AttachStdout || c.Config.StdinOnce && !d.Restarts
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
		// It also calls a paused one unhealthy, and goes on doing so after the pause until the next check.
		d.Unhealthy = d.Unready && !d.Starting && !c.State.Paused && health.FailingStreak > 0
	}
	d.Unready = d.Unready || c.State.Paused
	d.Created, _ = time.Parse(time.RFC3339Nano, c.Created)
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

// runningContainers returns the running containers by name, marking those whose network
// another has joined.
func runningContainers(all []description) []model.Container {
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
