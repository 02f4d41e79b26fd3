package main

import (
	"fmt"
	"time"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/placement"
)

// observed returns the cluster as a coordinator would see it if an agent on every node reported it idle.
func (s swarm) observed(engine *docker.Engine) placement.Cluster {
	s.t.Helper()
	c, err := engine.Cluster(s.t.Context())
	s.must(err)
	for i := range c.Nodes {
		c.Nodes[i].Watched = true
	}
	for i := range c.Services {
		service := &c.Services[i]
		service.Load = model.Some(placement.Load{})
		for t := range service.Tasks {
			service.Tasks[t].Health = placement.Unchecked
		}
	}
	return c
}

func (s swarm) planned(engine *docker.Engine) placement.Plan {
	return placement.Make(s.observed(engine), 1)
}

// move makes the first move that falls due, as a coordinator would.
func (s swarm) move(engine *docker.Engine) placement.Record {
	var log placement.Log
	s.eventually("a move is due", func() error {
		c := s.observed(engine)
		p := placement.Make(c, 1)
		if len(p.Moves) > 0 {
			log = placement.Log{}.Enqueue(time.Now(), p.Moves, false).Start(time.Now(), c)
		}
		return unless(log.Migration != nil, p)
	})
	s.eventually("the move ends", func() (err error) {
		service := s.observed(engine).Find(log.Migration.ServiceID)
		f, order := log.Migration.Next(time.Now(), service)
		if log = log.With(f); order.Override != "" || order.Restore {
			err = engine.ApplyOrder(s.t.Context(), service, order)
		}
		return unless(log.Migration == nil, fmt.Sprint(f, err))
	})
	return log.Done[0]
}
