package slo

import (
	"time"

	"trimtab/model"
)

const (
	// readingEvery is how often an agent reads its packets.
	readingEvery = time.Second
	// waitingFor is how long a reading's unanswered requests count, if no later reading replaces them.
	waitingFor = 3 * readingEvery
	// leastOverdue is the least age at which an unanswered request is overdue.
	leastOverdue = time.Second
	// leastTimeout is the shortest failure that is taken for a client's timeout.
	leastTimeout = 100 * time.Millisecond
	// untimableMemory is how long a port that could not be timed is remembered while it is idle.
	untimableMemory = 5 * time.Minute
)

// port follows one port of a container, to tell when it has stopped answering.
type port struct {
	// read is the time of its latest reading, and answered that of the latest in which a request succeeded.
	read, answered time.Time
	waiting        model.Histogram
	// timeouts holds the slow failures since the last success.
	timeouts timeouts
	// hidden counts the turns that could not be paired since the last success.
	hidden int
}

// timeouts is a run of requests that failed after a long wait, as when clients give up on a frozen service.
type timeouts struct {
	count          int
	total, longest time.Duration
	last           time.Time
}

// note takes in a reading. A failure that took longer than slow counts as a timeout.
func (p *port) note(at time.Time, t *model.Timings, slow time.Duration) {
	p.read, p.waiting = at, t.Unanswered
	if len(t.Succeeded) > 0 {
		p.answered, p.timeouts, p.hidden = at, timeouts{}, 0
		return
	}
	if !p.timeouts.ongoing(at) {
		p.timeouts = timeouts{}
	}
	for _, bin := range t.Failed {
		if d := clamp(bin.Duration); d > max(slow, leastTimeout) {
			run := p.timeouts
			p.timeouts = timeouts{run.count + bin.Count, run.total + min(d*time.Duration(bin.Count), max(d, readingEvery)), max(run.longest, d), at}
		}
	}
}

func (t timeouts) ongoing(now time.Time) bool { return now.Sub(t.last) < t.longest+waitingFor }

// addTo adds the requests that have waited for overdueAfter or longer. It marks the port as stalled if it has answered nothing since
// one of them came, or if its requests have all timed out for that long.
func (p *port) addTo(o *Overdue, now time.Time, overdueAfter time.Duration) {
	if run := p.timeouts; run.count >= 2 && run.total >= overdueAfter && run.ongoing(now) {
		o.Stalled = max(o.Stalled, run.longest)
	}
	if now.Sub(p.read) >= waitingFor {
		return
	}
	for _, bin := range p.waiting {
		if bin.Duration < overdueAfter {
			continue
		}
		o.Ages = append(o.Ages, bin)
		// The last answer left at some time in its reading, and an age may be 3% off.
		if came := p.read.Add(-bin.Duration + bin.Duration/16); p.answered.Before(p.read) && came.After(p.answered.Add(-3*readingEvery/2)) {
			o.Stalled = max(o.Stalled, bin.Duration)
		}
	}
}

// untimable reports whether the port has had requests lately, none of which could be timed.
func (p *port) untimable(now time.Time) bool {
	return p.hidden >= MinRequests && now.Sub(p.read) < untimableMemory
}

// Overdue describes a container's unanswered requests at one instant. A request is overdue once it has waited
// for a second, for the SLO's target, and for twice the p99 of the answers before it. Until then it is only in progress.
type Overdue struct {
	// Ages is in no order.
	Ages []model.Bin
	// Stalled is the longest wait on a port that has stopped answering, or zero.
	Stalled time.Duration
}
