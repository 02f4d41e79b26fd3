package coordinator

import (
	"context"
	"errors"
	"reflect"
	"time"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/scaler"
)

const (
	// A survey of the Swarm's services takes at most one part in surveyThrift of the time.
	surveyEvery, surveyAtLeisure = time.Second, 10 * time.Second
	surveyThrift                 = 20
)

// catalog is what a new task of each Swarm service is due, on any node. Its maps never change.
type catalog struct {
	// revision is zero until it is known whether there is a Swarm.
	revision uint64
	services map[string]model.ServicePolicy
	replicas map[string]int
	// endpoints holds each service's virtual IPs and published ports.
	endpoints map[string]model.Endpoint
}

// publish makes a catalog of the services, with what Swarm's store holds of them.
func (c *Coordinator) publish(services []placement.Service, s *shared) {
	next := catalog{services: map[string]model.ServicePolicy{}, replicas: map[string]int{}, endpoints: map[string]model.Endpoint{}}
	for i := range services {
		service := &services[i]
		next.endpoints[service.Name] = service.Endpoint
		p := model.ServicePolicy{Outgrown: s.Outgrown[service.Name]}
		if len(service.Labels) > 0 {
			p.Labels = service.Labels
		}
		if kept := s.Baselines[service.Name]; kept.Declared == (scaler.Declared{CPU: service.Declared.CPU, Memory: service.Declared.Memory}) {
			p.Baseline, p.Scaling = kept.CPU, kept.Scaling
		}
		if next.replicas[service.Name] = service.Replicas; !reflect.ValueOf(p).IsZero() {
			next.services[service.Name] = p
		}
	}
	c.calls.setEndpoints(next.endpoints)
	c.mu.Lock()
	defer c.mu.Unlock()
	if next.revision = c.catalog.revision; !reflect.DeepEqual(next.services, c.catalog.services) {
		next.revision++
	}
	c.catalog = next
}

// FollowLabels is for a coordinator that serves one host. If that is a Swarm manager,
// its services' labels count until ctx ends. It returns after a first look, so that
// no policy goes out without them.
func (c *Coordinator) FollowLabels(ctx context.Context) error {
	engine, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	look := func() time.Duration {
		began := time.Now()
		services, err := engine.Services(ctx)
		if errors.Is(err, docker.ErrNotManager) {
			c.publish(nil, &shared{})
			return surveyAtLeisure
		} else if err == nil {
			c.publish(services, &shared{})
		}
		return max(surveyEvery, surveyThrift*time.Since(began))
	}
	wait := look()
	go func() {
		defer engine.Close()
		if sleep(ctx, wait) {
			repeat(ctx, look)
		}
	}()
	return nil
}

// repeat calls step until ctx ends, and waits between calls for as long as step says.
func repeat(ctx context.Context, step func() time.Duration) {
	for ctx.Err() == nil {
		sleep(ctx, step())
	}
}

func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
