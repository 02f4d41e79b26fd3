// Package play acts out a profile: each service does real work for its stages'
// own times, and makes their calls.
package play

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"trimtab/internal/load"
	"trimtab/model/profile"
	"trimtab/model/profile/shipped"
)

// Port is where a service listens unless told otherwise.
const Port = "8080"

// callCost is roughly the CPU that HTTP and spans add to a call, at both ends.
const callCost = 700 * time.Microsecond

// Application is a profile to play.
type Application struct {
	profile.Profile
	// Addresses gives the host and port of services. One that is not listed is
	// found by its name, on Port.
	Addresses map[string]string
}

// Open reads a profile: socialnetwork, trainticket, or else the path of a file.
func Open(name string) (*Application, error) {
	data, err := shipped.Profiles.ReadFile(name + ".json")
	if err != nil {
		if data, err = os.ReadFile(name); err != nil {
			return nil, fmt.Errorf("open profile: %w; want socialnetwork, trainticket or a file from trimtab analyze", err)
		}
	}
	p, err := profile.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	a := &Application{Profile: p}
	if a.count() <= 0 || slices.ContainsFunc(p.Requests, func(r profile.Request) bool { return r.Count < 0 }) {
		return nil, fmt.Errorf("open profile %s: it needs a request type with a count above zero, and none below", name)
	}
	return a, nil
}

// Services returns the sorted names of the services that have to be run.
func (a *Application) Services() []string {
	var names []string
	for _, r := range a.Requests {
		names = append(names, r.Services()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (a *Application) count() (total int64) {
	for _, r := range a.Requests {
		total += r.Count
	}
	return total
}

// RatePerCore estimates the requests per second that keep one core busy.
func (a *Application) RatePerCore() float64 {
	var seconds float64
	for _, r := range a.Requests {
		seconds += cost(r.Stages, 0) * float64(r.Count) / float64(a.count())
	}
	return 1 / seconds
}

func cost(stages []profile.Stage, i int) (seconds float64) {
	if stages[i].Untraced {
		return 0
	}
	for _, call := range stages[i].Calls {
		seconds += stages[call].Share * cost(stages, call)
	}
	return seconds + (mean(stages[i].Own).Duration() + callCost).Seconds()
}

// mean is that of the times that are drawn, which follow the quantiles alone.
func mean(d profile.Distribution) (m profile.Millis) {
	const steps = 1000
	for i := range steps {
		m += d.At((float64(i)+0.5)/steps) / steps
	}
	return m
}

// visit names one visit to a stage. All the draws of a request follow from its
// seed, so that two runs of one load do the same work.
type visit struct {
	request, stage int
	seed           uint64
	// late is STAGE:TIME, for a stage that is to work that much longer.
	late string
	// baggage is passed on with each call, as a tracer would.
	baggage string
}

func (a *Application) url(v visit) string {
	service := a.Requests[v.request].Stages[v.stage].Service
	address, listed := a.Addresses[service]
	if !listed {
		address = service + ":" + Port
	}
	// The path is the one in spans, by which a gateway knows the request.
	path := a.Requests[v.request].Stages[v.stage].Operation
	if v.stage == 0 {
		path = a.Requests[v.request].Route
	}
	to := url.URL{Scheme: "http", Host: address, Path: "/" + strings.TrimPrefix(path, "/"), RawQuery: fmt.Sprintf("request=%d&stage=%d&seed=%d", v.request, v.stage, v.seed)}
	if v.late != "" {
		to.RawQuery += "&late=" + url.QueryEscape(v.late)
	}
	return to.String()
}

// Mix returns requests of every type, in proportion to their counts.
func (a *Application) Mix(client *http.Client, seed uint64) load.Request {
	return func(ctx context.Context, n int) error {
		random := rand.New(rand.NewPCG(seed, uint64(n)))
		v := visit{seed: random.Uint64()}
		for left := random.Int64N(a.count()); left >= a.Requests[v.request].Count; v.request++ {
			left -= a.Requests[v.request].Count
		}
		return load.Get(client, a.url(v))(ctx, 0)
	}
}

// Check makes one request of each type, with every call that it can make.
func (a *Application) Check(ctx context.Context, client *http.Client) error {
	for i, r := range a.Requests {
		if err := load.Get(client, a.url(visit{request: i, seed: everyCall}))(ctx, 0); err != nil {
			return fmt.Errorf("request %q: %w", r.Name(), err)
		}
	}
	return nil
}
