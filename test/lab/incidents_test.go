package main

import (
	"errors"

	"trimtab/internal/api"
	"trimtab/model/incident"
	"trimtab/test/testbed"
)

// openIncident waits until a service or node has exactly one incident, which still lasts.
func (s swarm) openIncident(asked *testbed.Node, name string) incident.Incident {
	s.t.Helper()
	var answer api.Incidents
	s.eventually(name+" has one open incident", func() (err error) {
		answer, err = testbed.Ask[api.Incidents](s.t.Context(), asked, "incidents", name)
		return errors.Join(err, unless(len(answer.Incidents) == 1 && answer.Incidents[0].Open(), answer))
	})
	return answer.Incidents[0]
}
