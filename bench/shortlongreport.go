package main

import (
	"fmt"
	"slices"
)

func (r mixedRun) shortTail() float64 { return milliseconds(r.Short.P99) }
func (r mixedRun) longTail() float64  { return milliseconds(r.Long.P99) }
func (r mixedRun) misses() int        { return r.Short.Misses() + r.Long.Misses() }

func (s *mixedService) describe() string {
	server, verb := "a Go server", "compute"
	if s.Workers > 0 {
		server = fmt.Sprintf("gunicorn with %d sync workers", s.Workers)
	}
	if s.Resource != "cpu" {
		verb = "wait"
	}
	return fmt.Sprintf("The service `%s` is %s, whose requests %s for %v or %v, and it can serve %.0f a second. ", s.Name, server, verb, s.Short, longTimes*s.Short, s.capacity())
}

func (s *mixedService) maxConnText() string {
	if s.MaxConns[s.Chosen] == 0 {
		return ", no `maxconn`"
	}
	return fmt.Sprintf(", `maxconn %d`", s.MaxConns[s.Chosen])
}

// againstLeastConn divides an arm's p99 for short requests by that of the better of the two arms that balance by least connections.
func againstLeastConn(arms [][]mixedRun, arm int) series {
	base := seriesOf(arms[armHAProxy], mixedRun.shortTail)
	if other := seriesOf(arms[armArrival], mixedRun.shortTail); other.median() < base.median() {
		base = other
	}
	return seriesOf(arms[arm], mixedRun.shortTail).over(base)
}

func shortLongReport(m shortLongResults) report {
	r := report{raw: m, method: fmt.Sprintf("Each service has %d replicas, an SLO of %v and no spans. %.0f%% of its requests are long. A trial lasts %d s. ",
		mixedReplicas, shortLongSLO, 100*longShare, m.Seconds)}
	var slowest float64
	var lost int
	for _, s := range m.Services {
		r.method += s.describe()
		rows := table{{"Load on `" + s.Name + "`", "Arm", "Short p99, ms", "Against least connections", "Long p50, ms", "Long p99, ms", "Failed or shed"}}
		var worst float64
		for level, arms := range s.Runs {
			for arm, runs := range arms {
				name, misses := m.Arms[arm], 0
				if arm == armHAProxy {
					name += s.maxConnText()
				}
				for _, run := range runs {
					misses += run.misses()
				}
				rows = append(rows, []string{
					fmt.Sprintf("%.0f%%", 100*m.Loads[level]), name, seriesOf(runs, mixedRun.shortTail).text(0), againstLeastConn(arms, arm).text(2),
					fmt.Sprintf("%.0f", seriesOf(runs, func(r mixedRun) float64 { return milliseconds(r.Long.P50) }).median()),
					seriesOf(runs, mixedRun.longTail).text(0), fmt.Sprint(misses),
				})
				if arm == armTrimtab {
					worst, lost = max(worst, againstLeastConn(arms, arm).median()), lost+misses
					slowest = max(slowest, slices.Max(seriesOf(runs, mixedRun.longTail)))
				}
			}
		}
		r.tables = append(r.tables, rows)
		r.targets = append(r.targets, target{"Short p99 on `" + s.Name + "` at most 0.7 × that of least connections", fmt.Sprintf("%.2f × at the worst load", worst), worst <= 0.7})
	}
	r.targets = append(r.targets,
		target{fmt.Sprint("Long p99 inside the SLO of ", shortLongSLO), fmt.Sprintf("%.0f ms in the worst trial", slowest), slowest <= milliseconds(shortLongSLO)},
		target{"No request failed or shed", fmt.Sprint(lost), lost == 0})
	return r
}
