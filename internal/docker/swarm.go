package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/swarm"

	"trimtab/model"
	"trimtab/model/placement"
)

// ErrNotManager is wrapped by a call about the Swarm to an engine that is not one of its managers.
var ErrNotManager = errors.New("this engine is not a Swarm manager")

// IsLeader reports whether a node is the Swarm's Raft leader.
func (e *Engine) IsLeader(ctx context.Context, nodeID string) (bool, error) {
	node, _, err := e.api.Load().NodeInspectWithRaw(ctx, nodeID)
	if err != nil {
		return false, fmt.Errorf("ask Swarm for its leader: %w", err)
	}
	return node.ManagerStatus != nil && node.ManagerStatus.Leader, nil
}

// Nodes returns the Swarm's nodes, by id.
func (e *Engine) Nodes(ctx context.Context) ([]placement.Node, error) {
	listed, err := e.api.Load().NodeList(ctx, swarm.NodeListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Swarm's nodes: %w", err)
	}
	nodes := make([]placement.Node, len(listed))
	for i, n := range listed {
		d := n.Description
		nodes[i] = placement.Node{
			ID: n.ID, Hostname: d.Hostname, Role: string(n.Spec.Role), Addr: n.Status.Addr,
			Platform: placement.Platform{OS: d.Platform.OS, Arch: d.Platform.Architecture},
			Labels:   n.Spec.Labels, EngineLabels: d.Engine.Labels,
			Active:  n.Status.State == swarm.NodeStateReady && n.Spec.Availability == swarm.NodeAvailabilityActive,
			Drained: n.Spec.Availability == swarm.NodeAvailabilityDrain,
			Size:    resources(d.Resources.NanoCPUs, d.Resources.MemoryBytes),
			Generic: len(d.Resources.GenericResources) > 0,
			Version: n.Version.Index, Standing: standingOf(&n.Spec),
		}
	}
	slices.SortFunc(nodes, func(a, b placement.Node) int { return strings.Compare(a.ID, b.ID) })
	return nodes, nil
}

func resources(nanoCPUs, memory int64) placement.Resources {
	return placement.Resources{CPU: model.Cores(nanoCPUs) / 1e9, Memory: model.Bytes(memory)}
}

// Services returns the Swarm's services, without their tasks.
func (e *Engine) Services(ctx context.Context) ([]placement.Service, error) {
	listed, err := e.rawServices(ctx)
	if err != nil {
		return nil, err
	}
	return describeServices(listed)
}

// SurveyServices is Services, but takes no task on a node that is down for running.
// Swarm itself counts such a task as running for a day, until it gives the task up as orphaned.
func (e *Engine) SurveyServices(ctx context.Context) ([]placement.Service, error) {
	listed, err := e.rawServices(ctx)
	if err != nil {
		return nil, err
	}
	lost, err := e.tasksOnDownNodes(ctx)
	if err != nil {
		return nil, err
	}
	for i := range listed {
		for _, task := range lost[listed[i].ID] {
			if running := &listed[i].ServiceStatus.RunningTasks; task.State == placement.Running && *running > 0 {
				*running--
			}
		}
	}
	return describeServices(listed)
}

func (e *Engine) rawServices(ctx context.Context) (listed []rawService, err error) {
	if err = e.raw(ctx, http.MethodGet, "/services?status=true", nil, &listed); err != nil {
		err = fmt.Errorf("list the Swarm's services: %w", err)
	}
	return listed, err
}

func describeServices(listed []rawService) (_ []placement.Service, err error) {
	services := make([]placement.Service, len(listed))
	for i, raw := range listed {
		if services[i], err = raw.describe(); err != nil {
			return nil, err
		}
	}
	return services, nil
}

// tasksOnDownNodes returns those tasks by their service's id.
func (e *Engine) tasksOnDownNodes(ctx context.Context) (map[string][]placement.Task, error) {
	nodes, err := e.api.Load().NodeList(ctx, swarm.NodeListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Swarm's nodes: %w", err)
	}
	down := filters.NewArgs()
	for i := range nodes {
		if nodes[i].Status.State == swarm.NodeStateDown {
			down.Add("node", nodes[i].ID)
		}
	}
	if down.Len() == 0 {
		return nil, nil
	}
	return e.tasks(ctx, down)
}

// Cluster returns the Swarm's nodes, and its services with their tasks.
func (e *Engine) Cluster(ctx context.Context) (c placement.Cluster, err error) {
	if c.Nodes, err = e.Nodes(ctx); err != nil {
		return c, err
	}
	if c.Services, err = e.Services(ctx); err != nil {
		return c, err
	}
	tasks, err := e.tasks(ctx, filters.NewArgs())
	for i := range c.Services {
		c.Services[i].Tasks = tasks[c.Services[i].ID]
	}
	return c, err
}

// Service returns one service with its tasks, or nil if it is gone.
func (e *Engine) Service(ctx context.Context, id string) (*placement.Service, error) {
	raw, err := e.rawService(ctx, id)
	if errors.Is(err, errNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s, err := raw.describe()
	if err != nil {
		return nil, err
	}
	tasks, err := e.tasks(ctx, filters.NewArgs(filters.Arg("service", id)))
	if errdefs.IsNotFound(err) { // the engine looks the service up again for the filter
		return nil, nil
	}
	s.Tasks = tasks[id]
	return &s, err
}

// tasks returns the matching tasks, by their service's id.
func (e *Engine) tasks(ctx context.Context, only filters.Args) (map[string][]placement.Task, error) {
	listed, err := e.api.Load().TaskList(ctx, swarm.TaskListOptions{Filters: only})
	if err != nil {
		return nil, fmt.Errorf("list the Swarm's tasks: %w", err)
	}
	slices.SortFunc(listed, func(a, b swarm.Task) int {
		return cmp.Or(cmp.Compare(a.Slot, b.Slot), a.CreatedAt.Compare(b.CreatedAt))
	})
	tasks := map[string][]placement.Task{}
	for i := range listed {
		t := &listed[i]
		tasks[t.ServiceID] = append(tasks[t.ServiceID], describeTask(t))
	}
	return tasks, nil
}

func describeTask(t *swarm.Task) placement.Task {
	// The desired state of a job's task is "complete" from its start.
	unfinishedJob := t.DesiredState == swarm.TaskStateComplete && !ended(t.Status.State)
	task := placement.Task{
		ID: t.ID, Slot: t.Slot, Node: t.NodeID, Error: t.Status.Err,
		Wanted: !ended(t.DesiredState) || unfinishedJob, Removed: t.DesiredState == swarm.TaskStateRemove,
	}
	if p := t.Spec.Placement; p != nil {
		task.Constraints = p.Constraints
	}
	if c := t.Status.ContainerStatus; c != nil {
		task.Container = c.ContainerID
	}
	if t.Status.State == swarm.TaskStateRunning {
		task.State = placement.Running
	} else if ended(t.Status.State) {
		task.State = placement.Ended
	}
	return task
}

func ended(state swarm.TaskState) bool {
	return slices.Contains([]swarm.TaskState{
		swarm.TaskStateComplete, swarm.TaskStateShutdown, swarm.TaskStateFailed,
		swarm.TaskStateRejected, swarm.TaskStateRemove, swarm.TaskStateOrphaned,
	}, state)
}

// rawService is a service whose specs are still the JSON that the engine sent.
type rawService struct {
	swarm.Meta
	ID                 string
	Spec, PreviousSpec json.RawMessage
	Endpoint           swarm.Endpoint
	ServiceStatus      swarm.ServiceStatus
	UpdateStatus       struct {
		State     swarm.UpdateState
		StartedAt time.Time
	}
}

func (e *Engine) rawService(ctx context.Context, id string) (raw rawService, err error) {
	if err = e.raw(ctx, http.MethodGet, "/services/"+id, nil, &raw); err != nil {
		err = fmt.Errorf("inspect service %s: %w", id, err)
	}
	return raw, err
}

func (r *rawService) describe() (placement.Service, error) {
	present := r.edit()
	placed := present.placed()
	own, overridden, errOwn := present.original()
	previous, overrideBefore, errPrevious := r.previous()
	var spec swarm.ServiceSpec
	if err := errors.Join(errOwn, errPrevious, json.Unmarshal(own, &spec)); err != nil {
		return placement.Service{}, fmt.Errorf("read the spec of service %s: %w", r.ID, err)
	}
	state, same := r.UpdateStatus.State, slices.Equal(own, previous)
	s := placement.Service{
		Spec: describeSpec(&spec), ID: r.ID, Version: r.Version.Index, Fingerprint: fingerprint(own), Deployed: r.UpdatedAt,
		Labels: model.OwnLabels(spec.Labels), Endpoint: describeEndpoint(&r.Endpoint),
		RollingOut: state != "" && state != swarm.UpdateStateCompleted && state != swarm.UpdateStateRollbackCompleted,
		Rollback:   previous != nil && !same, Override: overridden.kind, Surged: overridden.surged,
		Revertible: same && overrideBefore.kind == "", Replicated: spec.Mode.Replicated != nil && spec.TaskTemplate.ContainerSpec != nil,
		Global: spec.Mode.Global != nil,
	}
	if s.RolledOut = r.CreatedAt; !same && s.Override == "" && r.UpdateStatus.StartedAt.After(r.CreatedAt) {
		s.RolledOut = r.UpdateStatus.StartedAt
	}
	r.describeScaling(&s, same && s.Override == "" && overrideBefore.kind == "")
	rolledBack := slices.Contains([]swarm.UpdateState{swarm.UpdateStateRollbackStarted, swarm.UpdateStateRollbackPaused, swarm.UpdateStateRollbackCompleted}, state)
	// If a move's check found outdated tasks, it was reverted. Its spec stays the rollback target, which records that
	// finding.
	s.Outdated = rolledBack && same && s.Override == "" && overrideBefore.kind == placement.Check
	// An overridden spec that is left as the rollback target must be replaced by one more update. That waits while a
	// rollout runs, since it would resume a paused rollout, and keep a failing one from rolling back.
	s.OverrideInRollback = same && overrideBefore.kind != "" && !s.Outdated && !s.RollingOut
	switch {
	case rolledBack && previous == nil: // the rollback of a failed update, whose status keeps the time at which the update began
		s.RolledBack = r.UpdatedAt
	case rolledBack && same && !s.Outdated:
		s.RolledBack = r.UpdateStatus.StartedAt
	}
	switch {
	case !placed:
		s.Unmovable = "its spec has no Placement object, and Swarm's leader crashes on comparing a moved task with such a spec; deploy it with an empty one"
	case bytes.Contains(own, []byte(".Task.Slot")):
		s.Unmovable = "its spec uses {{.Task.Slot}}, and a moved task gets another slot"
	}
	s.PortsChanged = s.Rollback && onlyPortsDiffer(own, previous)
	restarts := cmp.Or(spec.TaskTemplate.RestartPolicy, &swarm.RestartPolicy{})
	mayEnd := cmp.Or(restarts.Condition, swarm.RestartPolicyConditionAny) != swarm.RestartPolicyConditionAny
	s.LimitedRestarts = mayEnd || restarts.MaxAttempts != nil && *restarts.MaxAttempts > 0
	// A service that may end, or that restarts after a long delay, is how people run a job now and then.
	continuous := (s.Replicated || s.Global) && !mayEnd && (restarts.Delay == nil || *restarts.Delay < time.Minute)
	s.Unstarted = continuous && r.ServiceStatus.DesiredTasks > 0 && r.ServiceStatus.RunningTasks == 0
	if c := spec.TaskTemplate.ContainerSpec; c != nil {
		s.TaskLabels = model.OwnLabels(c.Labels)
		s.HealthCheck = c.Healthcheck != nil && len(c.Healthcheck.Test) > 1 && slices.Contains([]string{"CMD", "CMD-SHELL"}, c.Healthcheck.Test[0])
	}
	if s.Limits.CPU > 0 {
		s.Declared.CPU = model.LimitOf(s.Limits.CPU)
	}
	if s.Limits.Memory > 0 {
		s.Declared.Memory = model.LimitOf(s.Limits.Memory)
	}
	return s, nil
}

// onlyPortsDiffer reports whether two canonical specs publish the same tasks in different ways.
func onlyPortsDiffer(present, previous json.RawMessage) bool {
	var is, was struct{ EndpointSpec, TaskTemplate json.RawMessage }
	return json.Unmarshal(present, &is) == nil && json.Unmarshal(previous, &was) == nil &&
		!bytes.Equal(is.EndpointSpec, was.EndpointSpec) && bytes.Equal(is.TaskTemplate, was.TaskTemplate)
}

// describeEndpoint reads what Swarm has allocated, since a spec may leave the published port open.
func describeEndpoint(allocated *swarm.Endpoint) (e model.Endpoint) {
	for _, vip := range allocated.VirtualIPs {
		if prefix, err := netip.ParsePrefix(vip.Addr); err == nil {
			e.VirtualIPs = append(e.VirtualIPs, prefix.Addr())
		}
	}
	for _, p := range allocated.Ports {
		if p.PublishMode != swarm.PortConfigPublishModeHost && cmp.Or(p.Protocol, swarm.PortConfigProtocolTCP) == swarm.PortConfigProtocolTCP && p.PublishedPort != 0 {
			e.Ingress = append(e.Ingress, model.PublishedPort{Published: uint16(p.PublishedPort), Target: uint16(p.TargetPort)})
		}
	}
	return e
}

func describeSpec(spec *swarm.ServiceSpec) placement.Spec {
	s, task := placement.Spec{Name: spec.Name}, &spec.TaskTemplate
	switch replicated := spec.Mode.Replicated; {
	case spec.Mode.Global != nil:
		s.Fixed = "it is a global service"
	case replicated == nil || replicated.Replicas == nil || task.ContainerSpec == nil:
		s.Fixed = "it is a job or a plugin"
	default:
		s.Replicas = int(*replicated.Replicas)
	}
	if task.ContainerSpec != nil && (spec.Mode.Global != nil || s.Fixed == "") {
		s.Storage = storage(task.ContainerSpec.Mounts)
	}
	if r := task.Resources; r != nil && r.Limits != nil {
		s.Limits = resources(r.Limits.NanoCPUs, r.Limits.MemoryBytes)
	}
	if r := task.Resources; r != nil && r.Reservations != nil {
		if s.Reserved = resources(r.Reservations.NanoCPUs, r.Reservations.MemoryBytes); len(r.Reservations.GenericResources) > 0 {
			s.Fixed, s.Generic = "it reserves generic resources", true
		}
	}
	if p := task.Placement; p != nil {
		s.Rules.Constraints, s.Rules.MaxPerNode = p.Constraints, int(p.MaxReplicas)
		for _, preference := range p.Preferences {
			if preference.Spread != nil {
				s.Rules.Spread = append(s.Rules.Spread, preference.Spread.SpreadDescriptor)
			}
		}
		for _, platform := range p.Platforms {
			s.Rules.Platforms = append(s.Rules.Platforms, placement.Platform{OS: platform.OS, Arch: platform.Architecture})
		}
	}
	if spec.EndpointSpec != nil {
		for _, p := range spec.EndpointSpec.Ports {
			if p.PublishMode == swarm.PortConfigPublishModeHost && p.PublishedPort != 0 {
				s.Rules.HostPorts = append(s.Rules.HostPorts, fmt.Sprintf("%d/%s", p.PublishedPort, p.Protocol))
			}
		}
	}
	return s
}

func storage(mounts []mount.Mount) (tied placement.Storage) {
	for _, m := range mounts {
		var driver mount.Driver
		if m.VolumeOptions != nil && m.VolumeOptions.DriverConfig != nil {
			driver = *m.VolumeOptions.DriverConfig
		}
		switch {
		case m.Type == mount.TypeVolume && m.Source != "" && placement.VolumeIsLocal(driver.Name, driver.Options["type"]):
			return placement.LocalVolume
		case !m.ReadOnly && m.Type != mount.TypeTmpfs:
			tied = placement.Mounts
		}
	}
	return tied
}
