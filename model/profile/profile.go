package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// Version is the version of a Profile's JSON form. Adding a field does not change it.
const Version = 1

// Profile is what has been learned of an application.
type Profile struct {
	Version int `json:"version"`
	// Requests are the request types, the most frequent first.
	Requests []Request `json:"requests"`
}

// Request is one type of request: an entry service and a route.
type Request struct {
	Service string `json:"service"`
	Route   string `json:"route"`
	// Count is the number of traces, and Estimated the number of requests that they were sampled from.
	Count     int64 `json:"count"`
	Estimated int64 `json:"estimated_count"`
	Failed    int64 `json:"failed"`
	// Partial counts traces with missing spans, and Truncated those with
	// visits for which the graph had no room.
	Partial    int64        `json:"partial"`
	Truncated  int64        `json:"truncated"`
	Latency    Distribution `json:"latency"`
	Volatility float64      `json:"volatility"`
	Band       Band         `json:"band"`
	// Stages begin with the entry, and refer to each other by index. A stage
	// comes after its caller, and after the calls that it waits for.
	Stages []Stage `json:"stages"`
}

// Stage is one visit to a service in a request's graph. Of two calls to the
// same operation, each has a stage.
type Stage struct {
	Service   string `json:"service"`
	Operation string `json:"operation"`
	Untraced  bool   `json:"untraced,omitempty"`
	// Share is the part of its caller's visits that make this call.
	Share float64 `json:"share"`
	Async bool    `json:"async,omitempty"`
	// After lists the same caller's calls that must end before this one
	// starts. A call that is not made ends as soon as it could have started.
	// Calls with no such order between them run in parallel.
	After []int `json:"after,omitempty"`
	Calls []int `json:"calls,omitempty"`

	Duration Distribution `json:"duration"`
	Own      Distribution `json:"own"`
	Gap      Distribution `json:"gap,omitzero"`
	Terms    Terms        `json:"terms,omitzero"`
	// Reserve is the own time that the v-MLP planner sets aside for the stage.
	Reserve Millis `json:"reserve_ms,omitzero"`
	// Resources are the mean over the latest seconds in which it was visited.
	// Spans alone do not give them.
	Resources model.Optional[Resources] `json:"resources,omitzero"`

	// history holds own times, the oldest first, until Reserve has been worked out.
	history []Millis
	// durations holds the visit times of an untraced stage, for Over to count. It is not in the JSON form.
	durations []Millis
}

// Over counts the visits to an untraced stage that took longer than a target.
func (s *Stage) Over(target time.Duration) (visits int) {
	for _, d := range s.durations {
		if d.Duration() > target {
			visits++
		}
	}
	return visits
}

// Host is the name by which a stage's service is looked up. For an untraced stage it drops the port.
func (s *Stage) Host() string {
	if !s.Untraced {
		return s.Service
	}
	host, _, _ := strings.Cut(s.Service, ":")
	return host
}

// Name is the request type's name, which is unique in a profile.
func (r *Request) Name() string { return r.Service + " " + r.Route }

// Callees returns, for each service, the sorted names of the services that it waits for. The function resolve turns a
// name in spans into a service's name. A callee that it does not know keeps its name from the spans.
func (p Profile) Callees(resolve func(name string) (string, bool)) map[string][]string {
	all := map[string][]string{}
	for _, r := range p.Requests {
		for i := range r.Stages {
			caller, known := resolve(r.Stages[i].Service)
			for _, call := range r.Stages[i].Calls {
				callee, _ := resolve(r.Stages[call].Host())
				callee = cmp.Or(callee, r.Stages[call].Service)
				if at, listed := slices.BinarySearch(all[caller], callee); known && !listed && callee != caller && !r.Stages[call].Async {
					all[caller] = slices.Insert(all[caller], at, callee)
				}
			}
		}
	}
	return all
}

// Services returns the sorted names of the traced services that the request visits.
func (r *Request) Services() []string {
	var names []string
	for _, s := range r.Stages {
		if !s.Untraced {
			names = append(names, s.Service)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Parse reads a Profile's JSON form, and checks that its graphs can be walked.
func Parse(data []byte) (Profile, error) {
	var p Profile
	err := json.Unmarshal(data, &p)
	switch {
	case p.Version > Version:
		return Profile{}, fmt.Errorf("read profile: its version %d is newer than %d: upgrade Trimtab", p.Version, Version)
	case err != nil:
		return Profile{}, fmt.Errorf("read profile: %w", err)
	case p.Version < 1:
		return Profile{}, errors.New("read profile: it has no version: write one with trimtab analyze --profile")
	}
	for _, r := range p.Requests {
		if err := r.check(); err != nil {
			return Profile{}, fmt.Errorf("read profile: request %q: %w", r.Name(), err)
		}
	}
	return p, nil
}

func (r *Request) check() error {
	if len(r.Stages) == 0 {
		return errors.New("it has no stages")
	}
	const none = -1
	callers := slices.Repeat([]int{none}, len(r.Stages))
	for i, s := range r.Stages {
		if i > 0 && callers[i] == none {
			return fmt.Errorf("no earlier stage calls stage %d", i)
		}
		if !slices.IsSorted(s.Calls) {
			return fmt.Errorf("the calls of stage %d are out of order", i)
		}
		for _, callee := range s.Calls {
			if callee <= i || callee >= len(callers) || callers[callee] != none {
				return fmt.Errorf("stage %d calls %d, which must be a later stage with no other caller", i, callee)
			}
			callers[callee] = i
		}
		for _, before := range s.After {
			if before < 0 || before >= i || callers[before] != callers[i] {
				return fmt.Errorf("stage %d is after %d, which must be an earlier call of the same caller", i, before)
			}
		}
	}
	return nil
}
