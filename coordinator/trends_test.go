package coordinator

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestTrendsAndAttainmentOutlastARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := open(t, t.TempDir()), time.Now().UTC()
		scaled := shop()
		scaled.Containers = append(scaled.Containers, scaled.Containers[1])
		scaled.Containers[2].ID = "another"
		f.serveBy(59, scaled, taking(20, 20*ms))
		down := shop()
		down.Containers, down.Stopped = nil, []model.StoppedContainer{{ContainerReport: down.Containers[0], State: model.StateDown}}
		f.serveBy(20, down, model.Timings{})

		f = f.restart()
		time.Sleep(20 * 24 * time.Hour)
		f.shows(api.PathAttainment+"?since=30d", `"services":[{"service":"shop_web","share":0.75,"met_seconds":60,"missed_seconds":20,"unmeasured_seconds":0}]`)
		f.shows(api.PathAttainment+"?since=7d", `"services":[]`)
		f.shows(api.PathTrend+"?service=shop_db&since=30d", `"step_seconds":3600,"attainment":null`, `"cpu":{"used":0.5,"limit":1,`, `"replicas":2`)
		around := "&from=" + began.Add(-time.Hour).Format(time.RFC3339) + "&to=" + began.Add(time.Hour).Format(time.RFC3339)
		f.shows(api.PathTrend+"?service=shop_web"+around, `"step_seconds":1200`, `"replicas":0.75`, `"missed_seconds":20}]`)
		f.shows("/metrics", "trimtab_coordinator_trend_bytes 4096")
	})
}

func TestAnOutageIsAMissAfterItsAgentStopsListingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		down := shop()
		down.Containers, down.Stopped = nil, []model.StoppedContainer{{ContainerReport: down.Containers[0], State: model.StateDown, Exited: time.Now().Add(-58 * time.Minute)}}
		for second := range 400 {
			if time.Sleep(time.Second); second == 100 {
				down.Stopped = nil
			}
			report := down
			report.Time = time.Now()
			_, err := f.observe(time.Now(), &report)
			must(t, errors.Join(err, f.incidents.Step(t.Context())))
		}
		f.shows(api.PathAttainment, `"service":"shop_web","share":0,"met_seconds":0,"missed_seconds":402,`)
	})
}

func TestAQuietServiceWithNoLabelsHasALatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.serveBy(2, shop(), taking(1, 7*time.Second))
		f.shows(api.PathTrend+"?service=shop_db", `"observed_ms":7`)
	})
}

func TestBadRangesAreRefused(t *testing.T) {
	f := open(t, t.TempDir())
	for query, words := range map[string]string{
		"since=-1h":                          "since: want a time with its unit",
		"from=yesterday":                     "from: want a time such as",
		"since=1h&from=2026-01-01T00:00:00Z": "not both",
		"to=2001-01-01T00:00:00Z":            "to: want a time after the start",
	} {
		for _, path := range []string{api.PathTrend, api.PathAttainment} {
			f.shows(path+"?"+query, words)
			if status, _ := f.serve(request{path: path + "?" + query}); status != http.StatusBadRequest {
				t.Errorf("%s?%s: got %v", path, query, status)
			}
		}
	}
	f.shows(api.PathTrend+"?from=0001-01-01T00:00:00Z&to=9999-01-01T00:00:00Z", `"points":[]`)
}
