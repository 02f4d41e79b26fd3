package triage

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/internal/shell"
)

// Step is what to do next.
type Step struct {
	// Advice says what the command is for, as in "if backup can wait, make it give way".
	Advice string `json:"advice"`
	// Command is quoted for a POSIX shell.
	Command string `json:"next"`
}

var doctor = Step{"check the set-up", "trimtab doctor"}

// relieve returns the step against a shortage. Other is the neighbour that takes the resource, or the callee that is waited on.
func (in *Input) relieve(s *Service, cause model.Cause, other string) Step {
	c, neighbour := &s.Containers[0], in.service(other)
	switch {
	case cause == model.CauseDownstream && neighbour != nil:
		return neighbour.explain()
	case c.Paused:
		return Step{"it is paused, so its limits do not follow its needs", shell.Command("trimtab resume", s.Name)}
	case cause == model.CauseMemory:
		return s.moreMemory(c)
	case c.WatchOnly, cause != model.CauseCPU && cause != model.CauseDisk:
		return s.explain()
	case neighbour != nil && neighbour.mayBeBatch():
		return neighbour.makeBatch()
	case neighbour != nil:
		return in.prefer(s, cause)
	case cause == model.CauseCPU:
		return s.moreCPU()
	}
	return s.explain()
}

// prefer returns the step that wins a service the CPU or the disk from neighbours that cannot simply be told to wait.
func (in *Input) prefer(s *Service, cause model.Cause) Step {
	c := &s.Containers[0]
	if !c.Labels.SLO.Known() {
		if open, found := in.openMiss(s.Name); found && open.Impact.UsualMS > 0 {
			return s.giveSLO(open.Impact.SuggestedSLO())
		}
		// A suggestion that is no lower than the present latency was learned during this shortage, and would change nothing.
		if target, known := in.SuggestSLO(s).Get(); known && target < s.Traffic.P99.Or(0) {
			return s.giveSLO(target)
		}
	}
	switch {
	case !c.Managed && c.Labels.SLO.Known():
		return Step{"let Trimtab hold its SLO", s.manage()}
	case cause == model.CauseCPU && (!c.Managed || c.Labels.Class != model.Gold):
		return Step{"let it go before its neighbours", s.manage("class=gold")}
	}
	return s.explain()
}

func (s *Service) moreCPU() Step {
	for i := range s.Containers {
		switch c := &s.Containers[i]; {
		case !c.Managed && c.Limits.CPU.Limited():
			return Step{"let its CPU limit follow its needs", s.manage()}
		case c.has(model.ProblemCPUCeiling) && !c.Pin.CPU.Known():
			return Step{"double its ceiling", s.manage(fmt.Sprintf("cpu.max=%g", math.Ceil(200*float64(c.Limits.CPU.Or(0)))/100))}
		}
	}
	return s.explain()
}

func (s *Service) moreMemory(c *Container) Step {
	limit, limited := c.Limits.Memory.Get()
	switch {
	case c.has(model.ProblemLeak):
		return s.explain() // more memory only delays the kill
	case c.WatchOnly, !limited, c.State == model.StateDown, c.State == model.StateStopped:
	case !c.Managed:
		return Step{"let its memory limit grow before it is reached", s.manage()}
	case c.has(model.ProblemMemoryCeiling) && !c.Pin.Memory.Known():
		return Step{"double its ceiling", s.manage(fmt.Sprintf("memory.max=%dm", (2*limit).CeilMiB()/model.MiB))}
	}
	return Step{"see what memory limit it should declare", shell.Command("trimtab recommend", s.Name)}
}

// mayBeBatch reports whether the service is known to answer no requests, and has been given neither a class nor an SLO.
// Trimtab's own container may not, since it is needed most when the host is full.
func (s *Service) mayBeBatch() bool {
	return !s.serves() && !slices.ContainsFunc(s.Containers, func(c Container) bool {
		return c.Agent || c.WatchOnly || c.Unmeasured != "" || c.Labels.SLO.Known() || c.batch() || c.Labels.Class == model.Gold
	})
}

func (s *Service) makeBatch() Step {
	return Step{"if " + s.Name + " can wait, make it give way", s.manage("class=batch")}
}

func (s *Service) giveSLO(target time.Duration) Step {
	return Step{"give " + s.Name + " an SLO a little above its usual latency", s.manage(fmt.Sprintf("slo=%dms", target.Milliseconds()))}
}

func (s *Service) explain() Step {
	return Step{"see the evidence", shell.Command("trimtab explain", s.Name)}
}

func (s *Service) logs(c *Container) Step {
	if s.InSwarm {
		return Step{"read its log", shell.Command("docker service logs --tail 50", s.Name)}
	}
	return Step{"read its log", shell.Command("docker logs --tail 50", c.Name)}
}

func (s *Service) manage(labels ...string) string {
	return strings.Join(append([]string{shell.Command("trimtab manage", s.Name)}, labels...), " ")
}

func (in *Input) service(name string) *Service {
	if at := slices.IndexFunc(in.Services, func(s Service) bool { return s.Name == name }); at >= 0 {
		return &in.Services[at]
	}
	return nil
}

func (c *Container) has(code model.ProblemCode) bool {
	return slices.ContainsFunc(c.Problems, func(p model.Problem) bool { return p.Code == code })
}
