package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/test/testbed"
)

// What each service of a chain is given, and asked.
const (
	chainCPU     model.Cores   = 0.2
	chainMemory                = 48 * model.MiB
	chainEgress  model.Bitrate = 8e6
	chainRate                  = 15
	chainSLO                   = "p95=50ms"
	chainHealthy               = "work=1ms&read=8"
)

var faultKinds = []model.Cause{model.CauseCPU, model.CauseMemory, model.CauseNetwork, model.CauseDownstream, model.CauseNone}

// chain is an entry service, its callee and that one's callee.
type chain [3]*testbed.Container

// fault is a change in what one service's requests take.
type fault struct {
	Kind   model.Cause `json:"kind"`
	Victim string      `json:"victim"`
	Demand string      `json:"demand"`
	victim *testbed.Container
}

// startChain shapes the links itself, since a dry run does not.
func startChain(ctx context.Context, r *rig, host *cgroupctl.Host, dir string, number int) (c chain, err error) {
	var call []string
	for i, role := range []string{"back", "mid", "front"} {
		flags := append(limitFlags(chainCPU, chainMemory), enable, fmt.Sprint("--label=trimtab.net.egress=", chainEgress))
		if role == "front" {
			flags = append(flags, "--label=trimtab.slo="+chainSLO)
		}
		service, err := r.serveFile(ctx, fmt.Sprint(role, number), dir, 2*chainMemory, flags, call...)
		if err != nil {
			return c, err
		}
		group, err := host.Open(service.PID, service.ID)
		if err != nil {
			return c, err
		}
		errShape := group.Write(model.KnobEgress, model.Limits{Egress: model.LimitOf(chainEgress)})
		if err := errors.Join(errShape, group.Close(), r.get(ctx, service, "/tune?"+chainHealthy)); err != nil {
			return c, err
		}
		c[len(c)-1-i], call = service, []string{"--call=" + address(service) + "/"}
	}
	return c, nil
}

// draw makes a fault that asks for 1.1 to 1.8 times what its victim has. The one
// that is no fault asks for more than usual too, but for no more than there is.
func (c chain) draw(kind model.Cause, random *rand.Rand) fault {
	f, over := fault{Kind: kind, victim: c[random.IntN(len(c))]}, 1.1+0.7*random.Float64()
	switch kind {
	case model.CauseCPU:
		f.Demand = fmt.Sprintf("read=8&work=%.0fms", 1000*over*float64(chainCPU)/chainRate)
	case model.CauseMemory:
		f.Demand = fmt.Sprintf("work=1ms&read=%.0f", over*float64(chainMemory/model.MiB))
	case model.CauseNetwork:
		f.Demand = fmt.Sprintf("%s&send=%.0f", chainHealthy, over*float64(chainEgress)/8/chainRate)
	case model.CauseDownstream:
		f.victim = c[1+random.IntN(len(c)-1)]
		f.Demand = fmt.Sprintf("%s&sleep=%v", chainHealthy, time.Duration(over*50)*time.Millisecond)
	default:
		f.Demand = fmt.Sprintf("work=%.1fms&read=%.0f&send=%.0f", 1.5*over, 12*over, 10_000*over)
	}
	f.Victim = f.victim.Name
	return f
}
