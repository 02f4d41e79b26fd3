package replicas

import (
	"fmt"
	"time"
)

const (
	// quietFor is how long the load must have stayed low before a replica is removed. Each unit of Record.Caution doubles it.
	quietFor     = 3 * time.Minute
	mostCaution  = 4
	cautionLasts = 24 * time.Hour
)

func (d *decider) quietFor() time.Duration { return quietFor << d.Record.Caution }

// justRemoved reports whether a rise now would take back a removal that had passed its probation.
func (d *decider) justRemoved() bool {
	last := d.Record.Step
	return last.Kind == ForQuiet && last.Outcome == Helped && d.now.Sub(last.Time) < d.quietFor()
}

// remove returns the step to one replica fewer if the rest would hold the recent peak, or else a step to the present count.
func (d *decider) remove() Step {
	s, size := &d.service, d.replicaSize()
	stay, rest, since := Step{To: s.Count}, s.Count-1, d.now.Add(-d.quietFor())
	peak, whole := d.peak(since)
	switch {
	case rest < d.allowed.Min || !whole || d.Running != s.Count || d.starting || d.fault != "":
		return stay
	// The peaks lack the load of a replica whose agent was silent, and that replica is then new to the meter too.
	case d.newest.After(since), d.trouble.last.After(since), d.recent.failing():
		return stay
	case size.needs(peak) > rest || d.forDailyPeak().To > rest:
		return stay
	}
	// How many requests a replica can serve at once is unknown until it has missed. So either the rest must seldom have
	// two in flight, or the latency must be able to rise with their load.
	if slack, measured := d.trouble.slack.Get(); measured && size.rate == 0 && peak.InFlight > sizedTo*float64(rest) && (1-slack)*float64(s.Count) > float64(rest) {
		return stay
	}
	return Step{To: rest, Kind: ForQuiet, Reason: fmt.Sprintf("the highest load in %.0f minutes, %v, fills %.1f replicas; %v",
		d.quietFor().Minutes(), peak, size.fills(peak), size)}
}
