package main

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/test/testbed"
)

// failover times how long agents go without a coordinator.
type failover struct{}

type failoverRun struct {
	// Election runs from the cut to Swarm's new leader, and Takeover from then on.
	Election, Takeover time.Duration
	Rejoin, StandIn    time.Duration
}

func (failover) name() string                { return "failover" }
func (failover) declareFlags(*pflag.FlagSet) {}

func (failover) run(ctx context.Context, s settings) (report, error) {
	runs := make([]failoverRun, s.repetitions)
	for i := range runs {
		if err := withLab(ctx, 3, func(lab *testbed.Lab) error { return runs[i].measure(ctx, lab) }); err != nil {
			return report{}, err
		}
		s.log.Info("failover", "election", runs[i].Election, "takeover", runs[i].Takeover, "rejoin", runs[i].Rejoin, "stand_in", runs[i].StandIn)
	}
	seconds := func(of func(failoverRun) time.Duration) series {
		return seriesOf(runs, func(r failoverRun) float64 { return of(r).Seconds() })
	}
	takeover := seconds(func(r failoverRun) time.Duration { return r.Takeover })
	return report{
		method: "Three managers each run an agent and a coordinator. A takeover ends when the command line shows that " +
			"every agent in reach has acknowledged a higher epoch.",
		tables: []table{{
			{"From", "To", "Seconds"},
			{"The leader's node is cut off", "Swarm has a new leader", seconds(func(r failoverRun) time.Duration { return r.Election }).text(1)},
			{"Swarm has a new leader", "Takeover", takeover.text(1)},
			{"The cut is mended", "Its agent has a policy again", seconds(func(r failoverRun) time.Duration { return r.Rejoin }).text(1)},
			{"The acting coordinator alone is killed", "Takeover", seconds(func(r failoverRun) time.Duration { return r.StandIn }).text(1)},
		}},
		targets: []target{{"takeover within 15 s of Swarm's election", takeover.text(1) + " s", slices.Max(takeover) <= 15}},
		raw:     runs,
	}, nil
}

func (r *failoverRun) measure(ctx context.Context, lab *testbed.Lab) (err error) {
	// timed does nothing once something has failed.
	timed := func(what string, check func() error) time.Duration {
		began := time.Now()
		if err == nil {
			err = await(ctx, what, check)
		}
		return time.Since(began)
	}
	var epoch uint64
	var acting string
	acknowledge := func(nodes []*testbed.Node, above uint64) func() error {
		return func() error {
			s, err := nodes[0].Settled(ctx, nodes...)
			if err != nil || s.Cluster.Epoch <= above {
				return errors.Join(err, errors.New("the epoch has not risen"))
			}
			epoch, acting = s.Cluster.Epoch, s.Cluster.Acting
			return nil
		}
	}
	first, rest := lab.Nodes[0], lab.Nodes[1:]
	timed("the agents acknowledge", acknowledge(lab.Nodes, 0))
	err = errors.Join(err, first.Cut(ctx))
	r.Election = timed("Swarm elects", func() error {
		quick, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		leader, err := rest[0].Leader(quick)
		if leader == first {
			return errors.New("the leader is the same")
		}
		return err
	})
	r.Takeover = timed("another acts", acknowledge(rest, epoch))
	err = errors.Join(err, first.Mend(ctx))
	r.Rejoin = timed("all acknowledge", acknowledge(slices.Concat(rest, lab.Nodes[:1]), 0))
	if err != nil {
		return err
	}

	at := slices.IndexFunc(lab.Nodes, func(n *testbed.Node) bool { return n.Hostname == acting })
	lab.Nodes[at].Coordinator.Stop(syscall.SIGKILL)
	r.StandIn = timed("another stands in", acknowledge(slices.Concat(lab.Nodes[at+1:], lab.Nodes[:at+1]), epoch))
	return err
}
