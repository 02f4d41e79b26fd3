package notice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model/incident"
)

// These bounds fit a phone's screen and the strictest services, so that no service splits or refuses
// a message. Pushover takes 1,024 characters, and Discord starts another message after ten lines.
const (
	maxTitleBytes = 100
	maxBodyBytes  = 1000
	maxSummaries  = 5
	// One summary leaves room for a list of callers, and for a list of the incidents that did not fit.
	maxSummaryBytes = 550
	maxListBytes    = 150
)

// lateAfter is the age from which news says when it happened.
const lateAfter = 5 * time.Minute

// Message is plain text for a receiver. The body stands alone, since some services show no title.
type Message struct{ Title, Body string }

// Test returns the message that `trimtab notify` sends.
func Test(host string) Message {
	return Message{title(host, "a test"), "This is a test. Trimtab will send a message here when an incident begins, and when it ends."}
}

// Compose words a receiver's queue as one message from the named host. Each incident gets a line,
// which also names the callers that suffer from it. Those that do not fit are counted in the last line.
func Compose(now time.Time, host string, queue []incident.Incident) Message {
	groups := groupByCause(queue)
	var lines []string
	room := maxBodyBytes - maxListBytes - len("\nAnd 1000 more: . See trimtab incidents.")
	for i, g := range groups {
		line := g.line(now)
		if room -= len(line) + 1; room < 0 || i == maxSummaries {
			rest := slices.Concat(groups[i:]...)
			lines = append(lines, fmt.Sprintf("And %d more: %s. See trimtab incidents.", len(rest), names(rest)))
			break
		}
		lines = append(lines, line)
	}
	return Message{title(host, headline(queue, groups)), strings.Join(lines, "\n")}
}

// group is an incident, followed by those that it causes, directly or through other callers.
type group []incident.Incident

// groupByCause puts what still lasts before what has ended, and lost nodes first, since they explain much else.
func groupByCause(queue []incident.Incident) []group {
	causes := make([]int, len(queue))
	for i := range queue {
		causes[i] = rootCause(queue, i)
	}
	var groups []group
	for root, in := range queue {
		if causes[root] != root {
			continue
		}
		g := group{in}
		for i, cause := range causes {
			if cause == root && i != root {
				g = append(g, queue[i])
			}
		}
		groups = append(groups, g)
	}
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(a[0].Stage(), b[0].Stage()), cmp.Compare(rank(a[0].Kind), rank(b[0].Kind)))
	})
	return groups
}

func rank(kind incident.Kind) int {
	if kind == incident.NodeGone {
		return 0
	}
	return 1
}

// rootCause follows CausedBy within the queue. It does not pass from an incident that lasts to one that has
// ended, or back, as one line could not tell both. Incidents that blame each other in a circle stand alone.
func rootCause(queue []incident.Incident, start int) int {
	at := start
	for range queue {
		next := index(queue, queue[at].CausedBy)
		if next < 0 || queue[next].Open() != queue[at].Open() {
			return at
		}
		at = next
	}
	return start
}

func (g group) line(now time.Time) string {
	in := g[0]
	line := shorten(plain(in.Summary), maxSummaryBytes)
	if len(g) > 1 {
		line += " Callers affected: " + names(g[1:]) + "."
	}
	ended, over := in.Ended.Get()
	var when string
	if at := cmp.Or(ended, in.Began); now.Sub(at) >= lateAfter {
		when = at.In(now.Location()).Format(" Jan 2 15:04 MST")
	}
	switch {
	case over && in.Announced == incident.Unannounced:
		return "Began and ended" + when + ": " + line
	case over:
		return "Ended" + when + ": " + line
	case when != "":
		return "Began" + when + ": " + line
	}
	return line
}

// names lists each service or node once, as far as there is room.
func names(incidents []incident.Incident) string {
	var list []string
	for _, in := range incidents {
		if name := subject(in); !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return shorten(strings.Join(list, ", "), maxListBytes)
}

func subject(in incident.Incident) string { return plain(cmp.Or(in.Service, in.Node)) }

func headline(queue []incident.Incident, groups []group) string {
	ended := 0
	for _, in := range queue {
		if in.Ended.Known() {
			ended++
		}
	}
	switch lasting := len(queue) - ended; {
	case len(groups) == 1 && ended == 0:
		return fmt.Sprintf("%s %s", subject(groups[0][0]), groups[0][0].Kind)
	case len(groups) == 1:
		return fmt.Sprintf("%s %s ended", subject(groups[0][0]), groups[0][0].Kind)
	case ended == 0:
		return fmt.Sprintf("%d incidents", lasting)
	case lasting == 0:
		return fmt.Sprintf("%d incidents ended", ended)
	}
	return fmt.Sprintf("%d incidents, of which %d ended", len(queue), ended)
}

func title(host, headline string) string {
	return shorten("Trimtab on "+shorten(plain(host), maxTitleBytes/3)+": "+headline, maxTitleBytes)
}
