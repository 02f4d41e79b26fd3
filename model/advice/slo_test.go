package advice

import (
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/slo"
)

func TestASuggestedSLO(t *testing.T) {
	const ms = time.Millisecond
	type spell struct {
		seconds      int
		rate, failed float64
		p99          time.Duration
	}
	for name, test := range map[string]struct {
		spells []spell
		want   string
	}{
		"twice its p99 at first":    {[]spell{{70, 10, 0, 60 * ms}}, "150ms"},
		"less headroom after a day": {[]spell{{90_000, 10, 0, 60 * ms}}, "100ms"},
		"a very fast one":           {[]spell{{70, 10, 0, ms / 20}}, "10ms"},
		"a brief spike":             {[]spell{{3600, 10, 0, 9 * ms}, {60, 10, 0, time.Second}}, "20ms"},
		"a slow minute of three":    {[]spell{{60, 10, 0, 40 * ms}, {60, 10, 0, 900 * ms}, {60, 10, 0, 40 * ms}}, "100ms"},
		"a slow start":              {[]spell{{40, 10, 0, 900 * ms}, {50, 10, 0, 40 * ms}}, "100ms"},
		"a slow hour of five":       {[]spell{{4 * 3600, 10, 0, 40 * ms}, {3600, 10, 0, 900 * ms}}, "100ms"},
		"a busy tenth of a day":     {[]spell{{81_000, 10, 0, 9 * ms}, {9000, 10, 0, 900 * ms}}, "1500ms"},
		"too short":                 {[]spell{{50, 100, 0, ms}}, ""},
		"one burst":                 {[]spell{{20, 100, 0, ms}, {600, 0, 0, 0}}, ""},
		"too few requests":          {[]spell{{90, 0.5, 0, ms}}, ""},
		"failing":                   {[]spell{{600, 10, 5, ms}}, ""},
	} {
		var use Use
		now, c := time.Unix(1e9, 0), model.ContainerReport{Usage: model.Some(model.Usage{CPU: 0.1})}
		for _, s := range test.spells {
			for range s.seconds {
				now = now.Add(time.Second)
				use.Observe(now, &c)
				use.ObserveTraffic(now, slo.Traffic{Requests: slo.Requests{Total: int(30 * s.rate), Failed: int(30 * s.failed)}, Rate: s.rate, P99: model.Some(s.p99)})
			}
		}
		if got := Advise(&use, State{Containers: []model.ContainerReport{c}}).SLO; got.Label.Or("") != test.want || got.Reason == "" {
			t.Errorf("%s: got %+v, want %q", name, got, test.want)
		}
	}
}
