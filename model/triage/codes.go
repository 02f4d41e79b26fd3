package triage

import (
	"trimtab/model"
	"trimtab/model/route"
)

// meaning is what a problem's code tells an operator.
type meaning struct {
	severity Severity
	// what follows the name of the service, or "Trimtab" for a problem of a host.
	what string
	// harm is set if the problem slows or kills a service.
	harm bool
}

// meanings has every problem code. A test fails if a code anywhere in the source is missing.
var meanings = map[model.ProblemCode]meaning{
	model.ProblemDown:        {Critical, "is down", true},
	model.ProblemRestartLoop: {Critical, "keeps restarting", true},
	model.ProblemOOMKill:     {Critical, "ran out of memory", true},
	model.ProblemErrors:      {Critical, "fails requests", true},
	route.ProblemShedding:    {Critical, "sheds requests at the gateway", true},
	model.ProblemEngine:      {Critical, "cannot reach Docker", false},
	"no-coordinator":         {Critical, "has no acting coordinator", false},
	"old-ports":              {Critical, "has found a task on old ports", false},

	model.ProblemCPUCeiling:    {Warning, "is short of CPU", true},
	model.ProblemHostCPU:       {Warning, "is short of CPU", true},
	model.ProblemThrottled:     {Warning, "is short of CPU", true},
	model.ProblemMemoryCeiling: {Warning, "is short of memory", true},
	model.ProblemHostMemory:    {Warning, "is short of memory", true},
	model.ProblemReplicas:      {Warning, "needs more replicas", true},
	model.ProblemLeak:          {Warning, "may be leaking memory", true},
	model.ProblemIOPressure:    {Warning, "waits for the disk", true},

	model.ProblemOutgrown:        {Warning, "has outgrown its memory limit", false},
	model.ProblemBadLabel:        {Warning, "has a bad label", false},
	model.ProblemPinOutOfRange:   {Warning, "has a pin outside its range", false},
	model.ProblemSLOUnmeasured:   {Warning, "has an SLO that nothing measures", false},
	model.ProblemWriteFailed:     {Warning, "has a limit that could not be written", false},
	model.ProblemJournalRebuilt:  {Warning, "had its original limits rebuilt", false},
	model.ProblemDockerRecord:    {Warning, "has a memory limit that Docker has not recorded", false},
	model.ProblemNoSamples:       {Warning, "has no readings of use", false},
	model.ProblemUnsupported:     {Warning, "needs a control that is not available", false},
	model.ProblemCannotEnforce:   {Warning, "has no control over limits", false},
	model.ProblemState:           {Warning, "has a damaged or unsaved record", false},
	model.ProblemListener:        {Warning, "cannot take spans", false},
	model.ProblemPackets:         {Warning, "cannot time requests", false},
	model.ProblemReadingsDropped: {Warning, "has lost timings of requests", false},
	model.ProblemStalePolicy:     {Warning, "follows an old policy", false},
	"ambiguous-trace-name":       {Warning, "cannot tell whose spans these are", false},
	"gateway":                    {Warning, "has a fault in a gateway", false},
	"gossip":                     {Warning, "has a fault in its gossip", false},
	"no-report":                  {Warning, "gets no reports from an agent", false},
	"node-needed":                {Warning, "needs a drained node again", false},
	"notify-failing":             {Warning, "cannot send notifications", false},
	"service-limit":              {Warning, "leaves out some services", false},
	"spans-dropped":              {Warning, "has lost spans", false},
	"swarm":                      {Warning, "has trouble with Swarm", false},
	"trace-limit":                {Warning, "has lost spans", false},
	"trend-limit":                {Warning, "keeps no trends of some services", false},
}

// hostSteps has the problems of a host for which there is a better step than `trimtab doctor`.
var hostSteps = map[model.ProblemCode]Step{
	route.ProblemShedding: {"see what each service needs", "trimtab recommend"},
	"node-needed":         {"see which nodes are drained", "docker node ls"},
	"old-ports":           {"after that update, check again", "trimtab status --check"},
	"no-coordinator":      {"on a manager, check that Swarm has a majority", "docker node ls"},
}

// meaningOf takes a code that it does not know, as from a newer agent, for a warning.
func meaningOf(code model.ProblemCode) meaning {
	if m, known := meanings[code]; known {
		return m
	}
	return meaning{Warning, "has the problem " + string(code), false}
}
