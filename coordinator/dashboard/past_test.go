package dashboard_test

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/trends"
	"trimtab/model"
	"trimtab/model/trend"
	"trimtab/test/browser"
)

const day = 24 * time.Hour

// recordMonth stores 25 days in which tag and "retired" had an SLO, and tag missed it for two hours. Trimtab was stopped for two of the days.
func recordMonth(dir string, end time.Time) {
	store := trends.Open(trends.Config{StateDir: dir, MaxServices: 10, Log: slog.New(slog.DiscardHandler)})
	defer store.Close()
	random := rand.New(rand.NewPCG(1, 1))
	for age := 25 * day; age > 0; age -= 10 * time.Minute {
		if age < 12*day && age > 10*day {
			continue
		}
		load := (1.2 + math.Sin(2*math.Pi*float64(age)/float64(day))) * (0.8 + 0.4*random.Float64())
		s := trend.Sample{Verdict: trend.Met, Reading: trend.Reading{
			CPU:        trend.Amounts{Used: model.Some(0.2 * load), Limit: model.Some(1.0), Declared: model.Some(1.0)},
			Memory:     trend.Amounts{Used: model.Some((70 + 10*load) * float64(model.MiB))},
			ObservedMS: model.Some(30 + 20*load), TargetMS: model.Some(200.0), Rate: model.Some(40 * load), ErrorRate: model.Some(0.0), Replicas: model.Some(2.0),
		}}
		samples := map[string]trend.Sample{"retired": s}
		if age < 5*day && age >= 5*day-2*time.Hour {
			s.Verdict, s.ObservedMS, s.ErrorRate, s.Replicas = trend.Missed, model.Some(750.0), model.Some(0.04), model.Some(1.0)
		}
		samples[tag] = s
		store.Add(end.Add(-age), samples)
	}
}

// unlabelled is a host with no labels. While it is crowded, backup takes the CPU from the two replicas of tag.
type unlabelled struct {
	crowded bool
	kills   []model.OOMKills
	used    map[string]time.Duration
}

func (u *unlabelled) second() model.Report {
	r := model.Report{Node: "host", Time: time.Now(), Mode: model.ModeEnforce, Host: model.Host{CPUs: "0-1", Memory: 8 * model.GiB}, OOMKills: u.kills}
	add := func(service, name string, cpu model.Cores, pressure float64, took time.Duration) {
		u.used[name] += time.Duration(float64(cpu) * float64(time.Second))
		r.Containers = append(r.Containers, model.ContainerReport{ID: name, Name: name, Service: service, ShortName: service, Timed: true,
			Usage: model.Some(model.Usage{CPU: cpu, CPUTime: u.used[name], CPUPressure: model.Some(pressure), Memory: 45 * model.MiB})})
		if took > 0 {
			timings := model.Timings{Succeeded: model.Histogram{{Duration: took, Count: 20 + r.Time.Second()%5}}}
			r.Packets = append(r.Packets, model.PacketReading{Container: name, Service: service, Time: r.Time, Packets: model.Packets{Ports: []model.PortTimings{{Port: 80, Timings: timings}}}})
		}
	}
	backup, pressure, took := model.Cores(0.01), 0.0, 40*time.Millisecond
	if u.crowded {
		backup, pressure, took = 1.7, 0.7, 840*time.Millisecond
	}
	add("backup", "backup_1", backup, 0, 0)
	add("db", "db_1", 0.05, 0, 3*time.Millisecond)
	add(tag, "web_1", 0.1, pressure, took)
	add(tag, "web_2", 0.1, pressure, took)
	return r
}

// lastNight returns a site whose coordinator has restarted since a night in which tag was slow, and db was killed.
func lastNight(t *testing.T) (site http.Handler) {
	dir, night := t.TempDir(), time.Now().Add(-6*time.Hour)
	host := unlabelled{used: map[string]time.Duration{}}
	recordMonth(dir, night)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(night))
		c, _ := open(t, dir)
		defer c.Start(t.Context())()
		for n := range 900 {
			time.Sleep(time.Second)
			if host.crowded = n >= 420 && n < 540; n == 300 {
				host.kills = []model.OOMKills{{Service: "db", Count: 1, Last: time.Now(), Limit: model.Some(256 * model.MiB)}}
			}
			_, err := c.Exchange(t.Context(), host.second())
			must(t, err)
		}
	})

	c, site := open(t, dir)
	var feed sync.WaitGroup
	t.Cleanup(feed.Wait)
	feed.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(time.Second) {
			r := host.second()
			// The first replica is not timed, so it cannot speak for its service.
			r.Containers[2].Timed, r.Containers[2].Untimed, r.Packets = false, "its packets cannot be timed", append(r.Packets[:1], r.Packets[2])
			_, _ = c.Exchange(t.Context(), r) // if this fails, no page shows what it should
		}
	})
	return site
}

func TestLastNightAndLastMonth(t *testing.T) {
	t.Parallel()
	tab := browser.Open(t, lastNight(t))
	service := "service?name=" + url.QueryEscape(tag)
	lookAt(tab, "unlabelled", "overview", ".finding", "slow or dying, but", "Next", "p99 40 ms", "1 of 2 not measured", "taken by backup", "Killed for lack of memory")
	lookAt(tab, "incidents", "incidents", ".band.incident", tag+" slow", "taken by backup", "backup: CPU, cores", "peak 1.70", "db OOM kill")

	t.Log("another incident opens in its place, and its link works outside the range")
	tab.Click(".incidents > li:last-child a")
	tab.Holds(`document.querySelector('.incidents > [aria-current]:last-child .chart h3')?.innerText === 'Memory' && !document.body.innerText.includes('backup: CPU')`)
	tab.Holds(`(location.hash += '&range=10m')`)
	tab.Holds(`document.querySelectorAll('.incidents > li').length === 1 && document.querySelector('.band.incident')`)
	tab.Visit("incidents?range=1h&id=12345", "no longer kept", "Nothing went wrong")

	t.Log("the range follows a link, and a month has its peak, its miss and its gaps")
	lookAt(tab, "attainment", "overview?range=30d", ".picker [aria-current]", "The last 30 days", "99.63%", "retired", "100%")
	tab.Click(".card table a[href*=onerror]")
	tab.Shows("SLO met, last 30 days")
	lookAt(tab, "month", service+"&range=30d", ".band.missed", "99.63%", "Errors", "peak 4%", "Replicas", "Each step of 60 min")
	tab.Holds(`document.querySelector('.chart').querySelectorAll('.line.used').length === 3`)

	t.Log("a drag zooms in, and the other pages keep that time")
	tab.Drag(".plot", 0.8, 0.86)
	tab.Shows("Each step of 20 min", "SLO met, 20", "800 ms")
	tab.Holds(`/from=.*&to=/.test(location.hash) && !location.hash.includes('range') && document.querySelector('header a[href*="#incidents?from="]')`)
	tab.Shoot("zoomed")

	tab.Visit("service?name=retired&range=7d", "not running", "100%", "Latency")
	tab.Visit("service?name=retired&from=nonsense&to=2020-01-01", "Not found", "keeps its charts")
}
