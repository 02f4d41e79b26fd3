package httpapi

import (
	"cmp"
	"net/http"
	"time"

	"trimtab/coordinator/view"
	"trimtab/internal/api"
	"trimtab/model/trend"
)

// defaultRange is how far back a range goes unless the request says.
const defaultRange = 10 * time.Minute

func trendOf(views *view.Views) http.Handler {
	return answer(func(r *http.Request) (api.Trend, error) {
		now := time.Now()
		within, err := timeRange(r, now)
		if err != nil {
			return api.Trend{}, err
		}
		return views.Trend(now, r.URL.Query().Get("service"), within)
	})
}

func attainments(views *view.Views) http.Handler {
	return answer(func(r *http.Request) (api.Attainments, error) {
		now := time.Now()
		within, err := timeRange(r, now)
		if err != nil {
			return api.Attainments{}, err
		}
		return views.Attainments(now, within), nil
	})
}

// timeRange reads ?since=, or ?from= and ?to=. It cuts the range to the time that trends cover.
func timeRange(r *http.Request, now time.Time) (trend.Range, error) {
	since, errSince := duration(r, "since", "90s, 2h or 30d")
	from, errFrom := instant(r, "from", now.Add(-cmp.Or(since, defaultRange)))
	to, errTo := instant(r, "to", now)
	switch err, query := cmp.Or(errSince, errFrom, errTo), r.URL.Query(); {
	case err != nil:
		return trend.Range{}, err
	case since > 0 && query.Get("from") != "":
		return trend.Range{}, api.BadRequest("give since or from, and not both")
	case query.Get("to") != "" && !from.Before(to):
		return trend.Range{}, api.BadRequest("to: want a time after the start of the range, which is %s; set that with from", from.Format(time.RFC3339))
	}
	covered := func(t time.Time) time.Time { return now.Add(min(max(t.Sub(now), -trend.Longest), 0)) }
	return trend.Range{From: covered(from), To: covered(to)}, nil
}

// instant reads a query parameter that is a time.
func instant(r *http.Request, name string, absent time.Time) (time.Time, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, api.BadRequest("%s: want a time such as 2026-03-01T03:00:00Z", name)
	}
	return t, nil
}
