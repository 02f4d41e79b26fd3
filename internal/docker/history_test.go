package docker

import (
	"strconv"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"

	"trimtab/model"
	"trimtab/model/failure"
)

// played is an engine's histories, with a clock.
type played struct {
	histories
	now time.Time
}

// run plays one run of a container of the service web, which ends with these events.
func (p *played) run(id string, status int, ending ...events.Action) {
	started := p.now
	for _, action := range append([]events.Action{events.ActionStart}, ending...) {
		p.now = p.now.Add(time.Millisecond)
		p.noteEvent(events.Message{Action: action, TimeNano: p.now.UnixNano(), Actor: events.Actor{
			ID: id, Attributes: map[string]string{"signal": "15", "exitCode": strconv.Itoa(status)},
		}})
	}
	p.noteInspection(id, description{
		Container: model.Container{ID: id, Service: "web", Started: started},
		phase:     failure.Exited, exit: failure.Exit{Started: started, At: p.now, Status: status},
	})
}

func (p *played) downAfter(d time.Duration) int {
	p.now = p.now.Add(d)
	return len(failure.NewReview(p.now, nil, p.snapshot(p.now), new(failure.KillTracker)).Stopped)
}

func TestAStopIsNotForgottenIntoAFailure(t *testing.T) {
	p := played{histories{byID: map[string]*history{}}, time.Now()}
	p.run("a", 2, events.ActionKill, events.ActionDie, events.ActionStop)
	inspection := *p.byID["a"].inspected
	p.downAfter(time.Minute)
	if p.noteInspection("a", inspection); p.downAfter(time.Minute) != 0 {
		t.Error("it is down after a later inspection")
	}
}

func TestARetryThatSucceedsMendsAFailure(t *testing.T) {
	p := played{histories{byID: map[string]*history{}}, time.Now()}
	if p.run("a", 1, events.ActionDie); p.downAfter(time.Second) != 1 {
		t.Fatal("the failure does not show")
	}
	if p.run("b", 0, events.ActionDie); p.downAfter(time.Minute)+p.downAfter(time.Minute) != 0 {
		t.Error("it is still down")
	}
}
