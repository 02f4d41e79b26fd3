package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/triage"
)

func crashing(name string) model.StoppedContainer {
	return model.StoppedContainer{State: model.StateRestarting, ContainerReport: model.ContainerReport{ID: name, Name: name, Service: name, ShortName: name,
		Problems: []model.Problem{{Code: model.ProblemRestartLoop, Message: "has exited 3 times"}}}}
}

func TestCheckFailsAndSpeaksOnlyWhileSomethingIsCritical(t *testing.T) {
	s, r := newShell(t), shop()
	s.expect("status --check", 1, "No agent is reporting")
	s.report(r)
	if out := s.expect("status --check", 0); out != "" {
		t.Errorf("with only a warning, it printed %q", out)
	}

	r.Stopped = []model.StoppedContainer{crashing("job")}
	s.report(r)
	const want = `CRITICAL  job keeps restarting
  Why     has exited 3 times
  Next    read its log:
          docker logs --tail 50 job
`
	if got := s.expect("status --check", 1); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	var status api.Status
	must(t, json.Unmarshal([]byte(s.expect("status --check --format json", 1, `"next": "docker logs --tail 50 job"`)), &status))
	if f := status.Findings[0]; f.Severity != triage.Critical || f.Service != "job" || f.Node != "one" || len(status.Containers) != 5 {
		t.Errorf("as JSON: %+v", status)
	}

	s.report(shop())
	s.expect("status --check --format json", 0, `"severity": "warning"`)
	s.server.Close()
	s.expect("status --check", 1, "no daemon answers")
}

func TestCheckDoesNotPassADaemonThatGivesNoFindings(t *testing.T) {
	s := newShell(t)
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"nodes": []}`) }))
	defer old.Close()
	s.expect("status --addr "+old.URL, 0)
	s.expect("status --check --addr "+old.URL, 1, "no findings")
}

func TestTheFirstScreenCountsTheFindingsThatDoNotFit(t *testing.T) {
	s, r := newShell(t), shop()
	for i := range 9 {
		r.Stopped = append(r.Stopped, crashing(fmt.Sprint("job", i)))
	}
	s.report(r)
	out := s.expect("status", 0, "job8 keeps restarting", "shop_web misses its SLO")
	screen := strings.Join(strings.Split(out, "\n")[:23], "\n")
	if strings.Count(screen, "docker logs") != 4 || !strings.Contains(screen, "6 more findings, 5 critical") || strings.Contains(out, "Other problems") {
		t.Errorf("got\n%s", out)
	}
}
