package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/route"
)

// FirstOf returns a Source that fails over: it asks the source that last answered, and after a failure the next.
func FirstOf(sources ...Source) Source {
	at := 0
	return func(ctx context.Context, r route.Report) (t route.Table, err error) {
		for range sources {
			if t, err = sources[at](ctx, r); err == nil {
				break
			}
			at = (at + 1) % len(sources)
			if ctx.Err() != nil {
				break
			}
		}
		return t, err
	}
}

// OrDocker returns a Source that falls back on the labels of this host's containers while the coordinator does not answer.
// It follows Docker until ctx ends. In a cluster the last table knows more than one host does, so there it only returns the error.
func OrDocker(ctx context.Context, coordinator Source, log *slog.Logger) Source {
	var (
		snapshot atomic.Pointer[docker.Snapshot]
		cluster  bool
		alone    bool
	)
	engine, errDocker := docker.Open()
	if errDocker == nil {
		go func() {
			defer engine.Close()
			engine.Follow(ctx, func(s docker.Snapshot) { snapshot.Store(&s) })
		}()
	}
	return func(ctx context.Context, r route.Report) (route.Table, error) {
		t, err := coordinator(ctx, r)
		if err == nil {
			cluster, alone = !t.OneHost, false
		}
		s := snapshot.Load()
		switch {
		case err == nil || cluster:
			return t, err
		case s == nil:
			return t, errors.Join(err, errDocker)
		case s.Err != nil:
			return t, fmt.Errorf("%w; %w", err, s.Err)
		case !alone:
			alone = true
			log.Info("no coordinator, so routes come from Docker, and capacity from latency alone", "error", err)
		}
		return route.Table{Version: route.Version, Backends: route.Backends([]route.Node{nodeOf(r.Node, s.Containers)}), Share: 1, OneHost: true}, nil
	}
}

func nodeOf(name string, containers []model.Container) route.Node {
	n := route.Node{Name: name, Local: true}
	for _, c := range containers {
		labels, _ := model.ParseLabels(c.Labels, c.Declared) // a bad label is the agent's to report, and leaves the others good
		n.Containers = append(n.Containers, model.ContainerReport{
			ID: c.ID, Name: c.Name, Service: c.Service, ShortName: c.ShortName, Labels: labels, Addresses: c.Addresses, Unready: c.Unready,
		})
	}
	return n
}
