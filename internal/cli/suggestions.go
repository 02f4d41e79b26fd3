package cli

import (
	"slices"
	"strings"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model/advice"
	"trimtab/model/placement"
)

// mostSuggestions is how many of one kind are shown without --wide.
const mostSuggestions = 3

// suggestionTitles says once for each kind why it is worth doing.
var suggestionTitles = map[advice.Kind]string{
	advice.OverReserved: "Reservations far above use. An update replaces the service's tasks.",
	advice.IdleReplicas: "Idle replicas, judged by their CPU.",
	advice.Leak:         "Suspected leaks, with no memory limit. A limit confines the OOM kill to the service.",
	advice.Batch:        "Heavy work. If it can wait, the class batch gives it only what is left over.",
	advice.MemoryLimit:  "No memory limit. A limit far above use keeps a leak from taking the host.",
	advice.Unreserved:   "No reservations, so Swarm cannot tell when a node is full. An update replaces the service's tasks.",
	advice.SetSLO:       "No SLO. With one, a service gets the CPU first when its host is busy.",
}

// writeSuggestions lists the suggestions, which come in order of kind, under a title for each kind.
func writeSuggestions(p *term.Page, r api.Recommendation) {
	for rest := r.Suggestions; len(rest) > 0; {
		count := slices.IndexFunc(rest, func(s advice.Suggestion) bool { return s.Kind != rest[0].Kind })
		if count < 0 {
			count = len(rest)
		}
		p.Gap()
		p.Line("%s", suggestionTitles[rest[0].Kind])
		for i, s := range rest[:count] {
			if i == mostSuggestions && !p.Wide {
				p.Line("  (--wide adds %d more)", count-i)
				break
			}
			p.Line("  %s: %s.%s%s", s.Service, s.Reason, describeFreed(s.Frees), describeShortWatch(r, s.Service))
			if s.Command != "" {
				p.Command("    $ ", s.Command)
			}
		}
		rest = rest[count:]
	}
}

func describeFreed(freed placement.Resources) string {
	var amounts []string
	if freed.CPU > 0 {
		amounts = append(amounts, freed.CPU.String()+" cores")
	}
	if freed.Memory > 0 {
		amounts = append(amounts, freed.Memory.String())
	}
	if len(amounts) == 0 {
		return ""
	}
	return " Frees " + strings.Join(amounts, " and ") + "."
}

// describeShortWatch is empty once the service has been watched through a day.
func describeShortWatch(r api.Recommendation, service string) string {
	at := slices.IndexFunc(r.Services, func(s advice.Service) bool { return s.Service == service && !s.MayCutMemory() })
	if at < 0 {
		return ""
	}
	return " Watched for only " + watched(r.Services[at]) + "."
}

func watched(s advice.Service) string { return roughly(time.Duration(s.WatchedSeconds) * time.Second) }
