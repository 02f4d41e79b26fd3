//go:build full

package main

import (
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model/incident"
	"trimtab/test/testbed"
)

func TestFullOnlyWhatNobodyOrderedIsAnIncident(t *testing.T) {
	t.Parallel()
	s := newSwarmOf(t, 4, 1)
	manager, drained, stopped, lost := s.Nodes[0], s.Nodes[1], s.Nodes[2], s.Nodes[3]
	s.create("web", "--replicas 3", "serve")
	s.create("job", "--restart-delay 1s --constraint node.role==manager", "idle")
	first := s.tasks("web", count(3))

	s.update("web", "--env-add", "RELEASE=2")
	s.eventually("the rollout ends", func() error {
		return mentions(s.docker("service", "inspect", "--format", "{{.UpdateStatus}}", "web"), "completed")
	})
	s.docker("node", "update", "--availability", "drain", drained.Hostname)
	s.tasks("web", func(tasks []testbed.Task) bool {
		return len(tasks) == len(first) && !strings.Contains(hostsOf(tasks), drained.Hostname)
	})
	s.update("web", "--replicas", "0")
	s.tasks("web", count(0))
	drained.Agent.Stop(syscall.SIGKILL)
	stopped.Agent.Stop(syscall.SIGTERM)

	// These two come last, so the others have had their time when these are recorded.
	s.update("job", "--args", "no-such-command")
	lost.Agent.Stop(syscall.SIGKILL)
	if gone := s.openIncident(manager, lost.Hostname); gone.Kind != incident.NodeGone {
		t.Errorf("the lost node has %+v", gone)
	}
	updated := s.docker("service", "inspect", "--format", "{{.UpdateStatus.StartedAt.Unix}}", "job")
	if loop := s.openIncident(manager, "job"); loop.Kind != incident.RestartLoop || strconv.FormatInt(loop.Deploy.Time.Unix(), 10) != updated {
		t.Errorf("the job was updated at %s, and has %+v", updated, loop)
	}
	t.Log("\n" + s.trimtab(manager, "incidents"))
	all, err := testbed.Ask[api.Incidents](t.Context(), manager, "incidents")
	s.must(errors.Join(err, unless(len(all.Incidents) == 2, all)))
}

func TestFullAServiceThatNeverStartsIsDownEverywhere(t *testing.T) {
	t.Parallel()
	s := newSwarmOf(t, 1, 1)
	manager := s.Nodes[0]
	s.create("mail", "--constraint node.hostname==nowhere", "idle")
	if down := s.openIncident(manager, "mail"); down.Kind != incident.Down {
		t.Errorf("it has %+v", down)
	}
	s.must(mentions(s.trimtab(manager, "status"), "mail is down"))
	page := s.trimtab(manager, "explain", "mail")
	t.Log("\n" + page)
	s.must(mentions(page, "Swarm ran none of its tasks"))
	metrics, err := manager.Shell(t.Context(), "curl --silent --fail http://"+api.DefaultAddr+"/metrics")
	s.must(errors.Join(err, mentions(metrics, `trimtab_service_problems{code="down",service="mail"} 1`)))
}

func TestFullAServiceThatIsLostWithItsNodeIsDown(t *testing.T) {
	t.Parallel()
	s := newSwarmOf(t, 2, 1)
	manager, lost := s.Nodes[0], s.Nodes[1]
	s.create("db", "--constraint node.hostname=="+lost.Hostname, "idle")
	s.tasks("db", count(1))
	s.must(lost.Cut(t.Context()))
	if gone := s.openIncident(manager, lost.Hostname); gone.Kind != incident.NodeGone {
		t.Errorf("the lost node has %+v", gone)
	}
	if down := s.openIncident(manager, "db"); down.Kind != incident.Down {
		t.Errorf("its service has %+v", down)
	}
	t.Log("\n" + s.trimtab(manager, "incidents"))
	s.must(lost.Mend(t.Context()))
	s.eventually("the incident ends", func() error {
		all, err := testbed.Ask[api.Incidents](t.Context(), manager, "incidents", "db")
		return errors.Join(err, unless(len(all.Incidents) == 1 && !all.Incidents[0].Open(), all))
	})
}
