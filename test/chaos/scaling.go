package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	// elastic declares one replica, and is never allowed more than mostElastic.
	elastic     = "chaos_elastic"
	mostElastic = 3
	// scaleLabel is on a service whose count Trimtab has set.
	scaleLabel = "trimtab-replicas"
)

// killDuringScaling has Trimtab change a count, and kills the acting coordinator at about the moment of the step.
// Labels call for the step, since the campaign's machine has no CPU to spare, and so no room for one that a load would call for.
func (c *campaign) killDuringScaling(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	flags := []string{"--label-rm=trimtab.replicas.min", "--label-rm=trimtab.replicas.max"}
	if s, err := specOf(n, elastic); err != nil {
		return err
	} else if s.Labels["trimtab.replicas.max"] == "" || dice.IntN(2) == 0 {
		count := strconv.Itoa(2 + dice.IntN(mostElastic-1))
		flags = []string{"--label-add=trimtab.replicas.min=" + count, "--label-add=trimtab.replicas.max=" + count}
	}
	if _, err := n.Docker(ctx, "service", "update", "--detach", "--no-resolve-image", flags[0], flags[1], elastic); err != nil {
		return err
	}
	victim := n
	if status, err := testbed.Ask[api.Status](ctx, n, "status"); err == nil && status.Cluster != nil {
		for _, other := range c.Nodes {
			if other.Hostname == status.Cluster.Acting {
				victim = other
			}
		}
	}
	// Trimtab steps 2 to 3.5 s after an update. An earlier fault may have killed the coordinator by then.
	c.holdOff("scaling", victim, 2*time.Second+upTo(dice, 1500*time.Millisecond), func(context.Context) error {
		_ = c.kill("coordinator", victim.Coordinator, victim, dice)
		return nil
	})
	return nil
}

func specOf(n *testbed.Node, service string) (spec, error) {
	engine := engineClient(n)
	defer engine.CloseIdleConnections()
	found, ok := getJSON[struct{ Spec spec }](engine, "/services/"+service)
	if !ok {
		return spec{}, fmt.Errorf("%s does not show %s", n.Hostname, service)
	}
	return found.Spec, nil
}

// watchCount demands that the count is inside every range that the labels ever give.
func (c *checker) watchCount(ctx context.Context, n *testbed.Node) {
	for load.Sleep(ctx, listEvery) == nil {
		if s, err := specOf(n, elastic); err == nil && (s.Mode.Replicated.Replicas < 1 || s.Mode.Replicated.Replicas > mostElastic) {
			c.violate("count out of range", elastic, strconv.Itoa(s.Mode.Replicated.Replicas))
		}
	}
}

// countFollowsLabels demands the count that the labels ask for, or without them the declared one and no trace of Trimtab's.
func (c *campaign) countFollowsLabels(context.Context) error {
	s, err := specOf(c.Nodes[0], elastic)
	if err != nil {
		return err
	}
	count, want := strconv.Itoa(s.Mode.Replicated.Replicas), s.Labels["trimtab.replicas.max"]
	if want == "" && (count != "1" || s.Labels[scaleLabel] != "") || want != "" && count != want {
		return fmt.Errorf("%s has %s replicas, and the labels %v", elastic, count, s.Labels)
	}
	return nil
}
