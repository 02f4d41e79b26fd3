package coordinator

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/election"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/incident"
)

// slowShop has the coordinators hear, for some seconds, of requests to shop_web that each take the given time.
func slowShop(seconds int, took time.Duration, coordinators ...fixture) {
	for range seconds {
		time.Sleep(time.Second)
		for _, f := range coordinators {
			report := shop()
			report.Time, report.Spans = time.Now(), served("web", 20, took)
			_, err := f.observe(time.Now(), &report)
			must(f.t, errors.Join(err, f.incidents.Step(f.t.Context())))
		}
	}
}

// announces expects one piece of news, and announces it.
func (f fixture) announces(stage incident.Stage) incident.Incident {
	f.t.Helper()
	news := f.incidents.Unannounced()
	if len(news) != 1 || news[0].Stage() != stage {
		f.t.Fatalf("the news is %+v, want one at stage %d", news, stage)
	}
	must(f.t, f.incidents.Announce(f.t.Context(), map[uint64]incident.Stage{news[0].ID: stage}))
	return news[0]
}

func (f fixture) hasNoNews() {
	f.t.Helper()
	if news := f.incidents.Unannounced(); len(news) > 0 {
		f.t.Fatalf("the news is %+v", news)
	}
}

func TestAnIncidentOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.shows(api.PathIncidents, `{"incidents":[]}`)
		slowShop(25, time.Second, f)
		began := f.announces(incident.BeginningAnnounced)
		f.shows("/metrics", `trimtab_incidents_total{kind="slo-miss"} 1`, `trimtab_incidents_open{kind="slo-miss"} 1`)

		f = f.restart()
		for range 120 {
			time.Sleep(time.Second)
			must(t, f.incidents.Step(t.Context()))
		}
		f.shows(api.PathIncidents+"?service=shop_web&since=1s", `"service":"shop_web","kind":"slo-miss"`, `"ended":null`)
		slowShop(25, time.Second, f)
		f.hasNoNews()
		slowShop(70, time.Millisecond, f)
		if ended := f.announces(incident.EndAnnounced); ended.ID != began.ID || !ended.Began.Equal(began.Began) {
			t.Errorf("%+v began, and %+v ended", began, ended)
		}

		for query, want := range map[string]string{
			"?service=web&since=2m": `"ending":"recovered"`, "?since=30s": "[]", "?service=db": "[]", "?service=one": "[]",
			"?service=nope": "no running service", "?since=soon": "since: want a time",
		} {
			f.shows(api.PathIncidents+query, want)
		}
	})
}

func TestASuccessorCarriesOnWithAnIncident(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swarm := &fakeSwarm{}
		first, firstLease := onSwarm(t, swarm, "one")
		second, secondLease := onSwarm(t, swarm, "two")
		run := func(seconds int, took time.Duration, acting *election.Lease) (writes int) {
			for range seconds {
				before := swarm.value
				must(t, acting.Renew(t.Context()))
				if slowShop(1, took, first, second); swarm.value != before {
					writes++
				}
			}
			return writes
		}
		run(25, time.Second, firstLease)
		second.hasNoNews()
		began := first.announces(incident.BeginningAnnounced)
		if writes := run(120, time.Second, firstLease); writes > 2 || strings.Contains(swarm.value, "against") {
			t.Errorf("two minutes took %d writes, of %s", writes, swarm.value)
		}

		must(t, secondLease.Renew(t.Context()))
		if err := first.incidents.Announce(t.Context(), map[uint64]incident.Stage{began.ID: incident.EndAnnounced}); !errors.Is(err, election.ErrDeposed) {
			t.Errorf("a deposed coordinator announced, with the error %v", err)
		}
		run(25, time.Second, secondLease)
		second.hasNoNews()
		run(70, time.Millisecond, secondLease)
		first.hasNoNews()
		if ended := second.announces(incident.EndAnnounced); ended.ID != began.ID || ended.Cause != model.CauseNone {
			t.Errorf("%+v began, and %+v ended", began, ended)
		}

		t.Log("the first takes over again, and has the end in its own store")
		run(1, time.Millisecond, firstLease)
		first.hasNoNews()
		first.restart().shows(api.PathIncidents, `"ending":"recovered"`, "against 200 ms")
	})
}
