package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"trimtab/model/placement"
	"trimtab/test/testbed"
)

// outcome counts the faults that landed, and what the checker found.
type outcome struct {
	began   time.Time
	release testbed.Release
	// faults is by kind, and midMove counts those that landed while a move was under way.
	faults, midMove map[string]int
	moves           map[placement.Outcome]int
	// readings are of one container each, and in capped of them it had a disk cap.
	readings, capped int
	// requests went to a gateway, and served of them got a good answer. echoed counts the uploads that came back whole.
	requests, served, echoed int64
	// kills counts the OOM kills in Docker's events.
	kills, incidents, messages int
	longestRecovery            time.Duration
	// consolidations says how each ended, and consolidationKills counts the coordinators that were killed during them.
	consolidations     []string
	consolidationKills int
	// abandoned says why each Swarm that broke for good was given up.
	abandoned  []string
	violations []string
}

func newOutcome() *outcome {
	return &outcome{began: time.Now(), faults: map[string]int{}, midMove: map[string]int{}, moves: map[placement.Outcome]int{}}
}

func (o *outcome) landed() int { return sum(o.faults) }

func sum[K comparable](counts map[K]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// outcome adds what this Swarm has shown so far to what the earlier ones did.
func (c *campaign) outcome() outcome {
	o := c.earlier
	o.release, o.faults, o.midMove, o.moves = c.release, maps.Clone(o.faults), maps.Clone(o.midMove), maps.Clone(o.moves)
	for kind, n := range c.landed {
		o.faults[kind] += n
		o.midMove[kind] += c.midMove[kind]
	}
	for _, end := range c.moves {
		o.moves[end]++
	}
	for _, n := range c.Nodes {
		o.kills += len(c.checker.kills(n))
	}
	o.readings, o.capped = o.readings+int(c.checker.readings.Load()), o.capped+int(c.checker.capped.Load())
	o.requests, o.served, o.echoed = o.requests+c.requests.Load(), o.served+c.served.Load(), o.echoed+c.echoed.Load()
	o.incidents, o.messages = o.incidents+len(c.incidents), o.messages+len(c.inbox.All())
	o.longestRecovery, o.violations = max(o.longestRecovery, c.longestRecovery), slices.Concat(o.violations, c.checker.violations())
	return o
}

// summary is in Markdown.
func (o *outcome) summary() string {
	var text strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&text, format, args...) }
	say("%d faults in %v, on %v.\n\n| Fault | Times | During a move |\n|---|---|---|\n", o.landed(), time.Since(o.began).Round(time.Second), o.release)
	for _, kind := range slices.Sorted(maps.Keys(o.faults)) {
		say("| %s | %d | %d |\n", kind, o.faults[kind], o.midMove[kind])
	}
	say("\n%d moves were ordered", sum(o.moves))
	for _, end := range slices.Sorted(maps.Keys(o.moves)) {
		say(", %d %s", o.moves[end], end)
	}
	say(".\nThe gateways served %d of %d requests, and %d uploads whole. The longest recovery took %v.\n", o.served, o.requests, o.echoed, o.longestRecovery)
	say("%d incidents were recorded, and %d messages received.\n", o.incidents, o.messages)
	say("%d consolidations had %d coordinators killed, and ended as %q.\n", len(o.consolidations), o.consolidationKills, o.consolidations)
	for _, why := range o.abandoned {
		say("A Swarm was given up %s\n", why)
	}
	say("%d readings of a container, %d with a disk cap, %d OOM kills, %d violations.\n", o.readings, o.capped, o.kills, len(o.violations))
	for _, v := range o.violations {
		say("- %s\n", v)
	}
	return text.String()
}

func (o *outcome) save(dir string) error {
	return os.WriteFile(filepath.Join(dir, "summary.md"), []byte(o.summary()), 0o644)
}
