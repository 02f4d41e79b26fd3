package main

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testbed"
)

func TestKillsAreFoundInEventsAndJudged(t *testing.T) {
	for _, test := range []struct {
		name, events      string // each is a second, an action and an exit code
		kills, violations int
	}{
		{neighbour, "1 oom -, 1.1 die 137", 1, 1},
		{neighbour, "1 die 137, 1.1 oom -", 1, 1},
		{neighbour, "1 kill -, 1.1 die 137, 20 oom -, 20.1 die 137", 1, 1},
		{neighbour, "1 oom -", 0, 0},
		{neighbour, "1 oom -, 2 kill -, 2.1 die 137", 0, 0},
		{neighbour, "1 oom -, 2 die 0", 0, 0},
		{neighbour, "1 oom -, 20 die 137", 0, 0},
		{"hopeless7", "1 oom -, 1 oom -, 1.1 die 137, 2 oom -, 2.1 die 137", 2, 0},
	} {
		n, c := &testbed.Node{Hostname: "n1"}, newChecker(nil, slog.New(slog.DiscardHandler))
		for text := range strings.SplitSeq(test.events, ", ") {
			var e event
			var second float64
			var code string
			if _, err := fmt.Sscan(text, &second, &e.Action, &code); err != nil {
				t.Fatal(err)
			}
			e.TimeNano, e.Actor.ID, e.Actor.Attributes = int64(second*1e9), "id", map[string]string{"name": test.name, "exitCode": code}
			c.record(n, e)
		}
		if len(c.kills(n)) != test.kills || len(c.violations()) != test.violations {
			t.Errorf("%+v: got %v and %q", test, c.kills(n), c.violations())
		}
	}
}

func killedRow(name, node string) []api.Container {
	return []api.Container{{Name: name, Service: name, Node: node, Problems: []model.Problem{{Code: model.ProblemOOMKill}}}}
}

func TestEveryKillMustBeReported(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	counter := func(service string, n int) string {
		return fmt.Sprintf("# HELP\ntrimtab_service_oom_kills_total{service=%q} %d\n", service, n)
	}
	kills, row := []kill{{leaker, leaker, at(10)}, {leaker, leaker, at(20)}}, killedRow(leaker, "n1")
	for _, test := range []struct {
		witness
		want string
	}{
		{witness{"n1", row, counter(leaker, 2), at(0), at(0)}, "<nil>"},
		{witness{"n1", row, counter(leaker, 1), at(0), at(0)}, "counts 1 kills"},
		{witness{"n1", row, counter(neighbour, 2), at(0), at(0)}, "counts 0 kills"},
		{witness{"n1", row, counter(leaker, 1), at(15), at(0)}, "<nil>"},
		{witness{"n1", killedRow(leaker, "n2"), counter(leaker, 2), at(0), at(0)}, "status has no oom-kill"},
		{witness{"n1", []api.Container{{Name: leaker, Node: "n1"}}, counter(leaker, 2), at(0), at(0)}, "status has no oom-kill"},
		{witness{"n1", nil, "", at(30), at(0)}, "status has no oom-kill"}, // Docker can still replay them
		{witness{"n1", nil, "", at(0), at(30)}, "status has no oom-kill"}, // the agent saw them
		{witness{"n1", nil, "", at(30), at(30)}, "<nil>"},
	} {
		if got := fmt.Sprint(test.unreported(kills)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestNoKillMayBeInvented(t *testing.T) {
	row := killedRow(neighbour, "n1")
	if invented(row, nil) == nil || invented(row, []kill{{service: neighbour}}) != nil || invented(killedRow("doomed7", "n1"), nil) != nil {
		t.Error("want only the kill of a neighbour that Docker did not show to count as invented")
	}
}
