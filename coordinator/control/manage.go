package control

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/manage"
)

// maxLabelBytes bounds the labels of all services together, so that they leave room for pauses in the cluster state's 1 MiB.
const maxLabelBytes = 256 * model.KiB

// target is the service whose labels an order changes.
type target struct {
	name, shortName string
	own             manage.Service
}

// Manage sets and unsets labels of a service.
func (c *Commands) Manage(request api.ManageRequest) (api.Managed, error) {
	t, err := c.findTarget(request.Service)
	if err != nil {
		return api.Managed{}, err
	}
	if err := c.checkMemoryMax(t, request.Edit); err != nil {
		return api.Managed{}, err
	}
	return c.relabel(t, model.RuleManage, func(held model.RawLabels) (model.RawLabels, error) {
		next, err := request.Apply(held)
		if err == nil {
			err = t.own.Check(next)
		}
		if err != nil {
			return nil, api.BadRequest("cannot manage %s: %v", t.name, err)
		}
		return next, nil
	})
}

// Unmanage unsets all of a service's labels. If its own labels would keep it managed, it sets trimtab.enable=false.
func (c *Commands) Unmanage(request api.UnmanageRequest) (api.Managed, error) {
	t, err := c.findTarget(request.Service)
	if err != nil {
		return api.Managed{}, err
	}
	answer, err := c.relabel(t, model.RuleUnmanage, func(held model.RawLabels) (model.RawLabels, error) { return t.own.Unmanaged(held), nil })
	if len(t.own.Containers) == 0 && len(answer.Labels) == 0 {
		answer.Warnings = append(answer.Warnings, t.name+" does not run, so its own labels are unknown; if they opt it in, it is managed again when it starts")
	}
	return answer, err
}

// findTarget resolves a name. A service that has no container is found by its full name, if Swarm lists it or it has labels set.
func (c *Commands) findTarget(name string) (target, error) {
	if name == "" {
		return target{}, api.BadRequest(`name a service, as in {"service": "web"}`)
	}
	snap := c.State.Snapshot()
	own := snap.OwnLabels()
	found, err := c.Views.Find(name)
	if _, set := snap.Durable.Labels[name]; (set || own[name].Swarm) && found.Service != name {
		return target{name, name, own[name]}, nil
	}
	if err != nil {
		return target{}, err
	}
	return target{found.Service, found.Containers[0].ShortName, own[found.Service]}, nil
}

// checkMemoryMax refuses an edit that brings into force a trimtab.memory.max that could get a running container OOM-killed.
func (c *Commands) checkMemoryMax(t target, edit manage.Edit) error {
	held := c.State.Durable().Labels[t.name]
	next, err := edit.Apply(held)
	if err != nil {
		return api.BadRequest("cannot manage %s: %v", t.name, err)
	}
	for container := range state.ContainersOn(c.State.LiveNodes()) {
		if container.Service != t.name {
			continue
		}
		ceiling := t.own.NewMemoryMax(manage.Container{Labels: container.OwnLabels, Declared: container.Declared}, held, next)
		if err := (model.Pin{Memory: ceiling}).CheckCut(container.Limits.Memory, c.Usage.SafeMemory(container)); err != nil {
			return api.Conflict("cannot manage %s with its trimtab.memory.max: %v; set a higher memory.max", t.name, err)
		}
	}
	return nil
}

// relabel commits the labels that change makes of those that are set, and adds the difference to the history.
func (c *Commands) relabel(t target, rule model.Rule, change func(held model.RawLabels) (model.RawLabels, error)) (api.Managed, error) {
	var held, next model.RawLabels
	var refusal error
	warnings, err := c.Committer.Commit(func(d *state.Durable) {
		held = d.Labels[t.name]
		if next, refusal = change(held); refusal != nil {
			return
		}
		changed := *d
		changed.SetLabels(t.name, next)
		// A change that frees room is never refused.
		switch size := sizeOf(changed.Labels); {
		case len(changed.Labels) > max(c.MaxServices, len(d.Labels)):
			refusal = api.Conflict("the limit is %d services with labels set; unmanage some, or raise --max-services", c.MaxServices)
		case size > maxLabelBytes && size > sizeOf(d.Labels):
			refusal = api.Conflict("the limit is %v of labels in all; put some in the services' files, and unset them here", maxLabelBytes)
		default:
			*d = changed
		}
	})
	if err != nil {
		return api.Managed{}, err
	}
	if refusal != nil {
		return api.Managed{}, refusal
	}
	if changes := manage.Changes(held, next); changes != "" {
		c.Log.Info("labels changed through the API", "service", t.name, "changes", changes)
		c.Store.Save(c.State.Durable(), []state.Record{{Action: model.Action{
			Decision: model.Decision{Rule: rule, Cause: model.CauseNone, Reason: changes},
			Time:     time.Now(), Name: t.name, Service: t.name, Outcome: model.OutcomeApplied,
		}}})
	}
	return api.Managed{
		ServiceLabels: api.ServiceLabels{Service: t.name, Labels: api.List(t.own.Describe(next))},
		ShortName:     t.shortName, Swarm: t.own.Swarm, Enabled: t.own.Enabled(next), Warnings: warnings,
	}, nil
}

// sizeOf returns the length of the labels' JSON.
func sizeOf(all map[string]model.RawLabels) model.Bytes {
	data, _ := json.Marshal(all) // strings always encode
	return model.Bytes(len(data))
}

// ConfirmLabels waits until the agents that run the service have its new labels, and says which containers do not follow them.
func (c *Commands) ConfirmLabels(ctx context.Context, answer *api.Managed) {
	// Labels reach agents in the catalog. An agent acknowledges it only after a tick under the new labels.
	epoch, revision := c.State.Durable().Epoch, c.State.Catalog().Revision
	has := func(n *state.Node) bool {
		return n.Revision > 0 && revision > 0 && (n.Epoch > epoch || n.Epoch == epoch && n.Revision >= revision)
	}
	runsIt := func(c *model.ContainerReport) bool { return c.Service == answer.Service }
	answer.Receipt = c.awaitAgents(ctx, func(n *state.Node) bool {
		return has(n) || !slices.ContainsFunc(slices.Collect(n.AllContainers()), runsIt)
	})
	for _, n := range c.State.LiveNodes() {
		for i := range n.Containers {
			container := &n.Containers[i]
			if !runsIt(container) || !has(&n) {
				continue
			}
			if why := manage.NotFollowing(container, n.Mode, answer.Enabled); why != "" {
				answer.Applied = false
				answer.Warnings = append(answer.Warnings, container.Name+" "+why)
			}
			if !answer.Enabled {
				answer.Warnings = append(answer.Warnings, api.NotRestored(container.Name, container.Problems)...)
			}
			for _, p := range container.Problems {
				if p.Code == model.ProblemUnsupported || p.Code == model.ProblemPinOutOfRange {
					answer.Warnings = append(answer.Warnings, container.Name+": "+p.Message)
				}
			}
		}
	}
}
