package swarm

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"trimtab/model"
	"trimtab/model/placement"
)

const problemOldPorts model.ProblemCode = "old-ports"

// PortWatcher reports the moved tasks that Swarm has left on a service's old ports. It restarts none, since only an update of
// the whole service could.
type PortWatcher struct {
	*Planner
	// checked holds, by service id, what was last found.
	checked  map[string]portCheck
	problems atomic.Pointer[[]model.Problem]
}

// portCheck remembers the tasks, since the service's next update erases the signs.
type portCheck struct {
	version uint64
	stale   []string
}

// Step reads the tasks of each service whose ports have just changed, or that has stale tasks. Only one goroutine may call it.
func (w *PortWatcher) Step(ctx context.Context) error {
	checked, problems := map[string]portCheck{}, []model.Problem{}
	for _, listed := range w.State.SwarmServices() {
		check := w.checked[listed.ID]
		if len(check.stale) > 0 || listed.PortsChanged && listed.Version != check.version {
			s, err := w.Engine.Service(ctx, listed.ID)
			if err != nil {
				return err
			} else if s == nil {
				continue
			}
			check = portCheck{listed.Version, stillWanted(s, append(s.OnOldPorts(), check.stale...))}
		}
		if checked[listed.ID] = check; len(check.stale) > 0 {
			problems = append(problems, model.Problem{Code: problemOldPorts, Message: fmt.Sprintf(
				"Swarm has left a moved task of %s on its old ports; run `docker service update --force %[1]s`", listed.Name)})
		}
	}
	w.checked = checked
	w.problems.Store(&problems)
	return nil
}

func stillWanted(s *placement.Service, ids []string) (wanted []string) {
	for _, t := range s.Tasks {
		if t.Wanted && slices.Contains(ids, t.ID) {
			wanted = append(wanted, t.ID)
		}
	}
	return wanted
}

// Problems has one problem for each such service. It is safe for concurrent use.
func (w *PortWatcher) Problems() []model.Problem {
	if problems := w.problems.Load(); problems != nil && w.Lease.ActingEpoch() != 0 {
		return *problems
	}
	return nil
}
