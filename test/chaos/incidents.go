package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/incident"
	"trimtab/test/testbed"
)

// sharedFor is how long after its end an incident must outlast every fault. It is well inside what Swarm keeps, even in a storm.
const sharedFor = 2 * time.Minute

// slowDown makes web miss its SLO on one node, for long enough that an incident may open.
func (c *campaign) slowDown(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	found := c.checker.running(n, "chaos_web")
	if len(found) != 1 {
		return errBusy
	}
	tune := func(ctx context.Context, sleep string) error {
		client := n.HTTP()
		defer client.CloseIdleConnections()
		return load.Get(client, "http://"+found[0].IP+":8080/tune?work=3ms&sleep="+sleep)(ctx, 0)
	}
	if !c.holdOff("slowness", n, 10*time.Second+upTo(dice, 30*time.Second), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		_ = tune(ctx, "0s") // a task that has been replaced is no longer slow
		return nil
	}) {
		return errBusy
	}
	return tune(ctx, "120ms")
}

// refuseMessages takes the one receiver down, so that coordinators queue its messages and report its failure.
func (c *campaign) refuseMessages(_ context.Context, _ *testbed.Node, dice *rand.Rand) error {
	if !c.holdOff("receiver", c.Nodes[0], upTo(dice, 30*time.Second), func(context.Context) error { c.inbox.Down.Store(false); return nil }) {
		return errBusy
	}
	c.inbox.Down.Store(true)
	return nil
}

// incidentsSurvive demands those of the last review that had been announced, since Swarm held them before their message went.
func (c *campaign) incidentsSurvive(ctx context.Context) error {
	listed, err := ask[api.Incidents](ctx, c, api.PathIncidents)
	if err = errors.Join(err, lostOrDoubled(c.announced, listed.Incidents)); err != nil {
		return err
	}
	c.announced = nil
	for _, i := range listed.Incidents {
		c.incidents[i.ID] = true
		if i.Announced != incident.Unannounced && (i.Open() || time.Since(i.Seen) < sharedFor) {
			c.announced = append(c.announced, i)
		}
	}
	return nil
}

// lostOrDoubled names an earlier incident that is missing or has become another, or one trouble with two open incidents.
func lostOrDoubled(before, now []incident.Incident) error {
	alike := func(a, b incident.Incident) bool {
		return a.Service == b.Service && a.Node == b.Node && a.Kind == b.Kind
	}
	for _, old := range before {
		if !slices.ContainsFunc(now, func(i incident.Incident) bool { return i.ID == old.ID && alike(i, old) && i.Began.Equal(old.Began) }) {
			return fmt.Errorf("incident %d is missing: %s", old.ID, old.Summary)
		}
	}
	for at, i := range now {
		if i.Open() && slices.ContainsFunc(now[:at], func(other incident.Incident) bool { return other.Open() && alike(i, other) }) {
			return fmt.Errorf("incident %d repeats one that is open: %s", i.ID, i.Summary)
		}
	}
	return nil
}

// checkMessages demands that no notification has come twice, and saves them all.
func (c *campaign) checkMessages() {
	messages := c.inbox.All()
	for name, lines := range repeated(messages) {
		c.checker.violate("notified twice", name, fmt.Sprintf("%q", lines))
	}
	c.write("messages.txt", strings.Join(messages, "\n\n"))
}

var doomedName = regexp.MustCompile(doomed + `\d+`)

// repeated returns the lines about each doomed container that was announced too often. A message names no incident's id, but
// such a container has a name of its own and is killed once. So it has one beginning and one end.
func repeated(messages []string) map[string][]string {
	type count struct{ beginnings, ends int }
	counts, lines := map[string]count{}, map[string][]string{}
	for line := range strings.Lines(strings.Join(messages, "\n")) {
		for _, name := range slices.Compact(doomedName.FindAllString(line, -1)) {
			n := counts[name]
			switch {
			case strings.HasPrefix(line, "And "): // a list of names, which may be of beginnings or of ends
			case strings.HasPrefix(line, "Began and ended"):
				n = count{n.beginnings + 1, n.ends + 1}
			case strings.HasPrefix(line, "Ended"):
				n.ends++
			default:
				n.beginnings++
			}
			counts[name], lines[name] = n, append(lines[name], strings.TrimSpace(line))
		}
	}
	for name, n := range counts {
		if n.beginnings <= 1 && n.ends <= 1 && len(lines[name]) <= 2 {
			delete(lines, name)
		}
	}
	return lines
}
