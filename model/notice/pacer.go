// Package notice decides when incidents are announced, which share a message, and what the message says.
//
// A [Pacer] gathers news, so that a storm becomes a few messages. [Merge] keeps one receiver's queue,
// and [Compose] turns a whole queue into one message.
//
// Throughout, an incident's Announced field is what the receiver has been told of it so far.
package notice

import (
	"slices"
	"time"

	"trimtab/model/incident"
)

const (
	// News waits until there has been no more for quietFor, and at most for gatherFor.
	quietFor  = 4 * time.Second
	gatherFor = 15 * time.Second
	// Messages draw on a token bucket, which holds burst and gains one each interval.
	burst    = 5
	interval = time.Minute
)

// Pacer says when the news that waits becomes a message. Its zero value is ready to use.
type Pacer struct {
	// steps counts the beginnings and ends that wait. The first of them was seen at first, and the latest at latest.
	steps         int
	first, latest time.Time
	// fullAt is when the token bucket will be full again.
	fullAt time.Time
}

// Due takes all the news that waits, and reports whether to announce it now.
func (p *Pacer) Due(now time.Time, news []incident.Incident) bool {
	steps := 0
	for _, in := range news {
		steps += int(in.Stage() - in.Announced)
	}
	if p.steps == 0 {
		p.first = now
	}
	if steps != p.steps {
		p.steps, p.latest = steps, now
	}
	gathered := now.Sub(p.latest) >= quietFor || now.Sub(p.first) >= gatherFor
	return steps > 0 && gathered && p.fullAt.Sub(now) <= (burst-1)*interval
}

// Announced notes that the news which was due has become a message.
func (p *Pacer) Announced(now time.Time) {
	if p.fullAt.Before(now) {
		p.fullAt = now
	}
	p.steps, p.fullAt = 0, p.fullAt.Add(interval)
}

// Since leaves out the incidents that had ended by the time that notifications were turned on. An end is dated back to the
// last trouble, so it may lie before that time although the beginning was announced after it. Such an end stays.
func Since(turnedOn time.Time, news []incident.Incident) []incident.Incident {
	return slices.DeleteFunc(slices.Clone(news), func(in incident.Incident) bool {
		ended, over := in.Ended.Get()
		return over && in.Announced == incident.Unannounced && ended.Before(turnedOn)
	})
}
