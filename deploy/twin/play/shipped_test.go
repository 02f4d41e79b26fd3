package play

import (
	"bytes"
	"encoding/json"
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"trimtab/model/profile"
	"trimtab/test/testenv"
	"trimtab/tracing"
)

var update = flag.Bool("update", false, "write the shipped profiles afresh")

const pruning = "Own times are cut off at their p99, and at 3 x their p90, since the few beyond are faults and pauses rather than work. " +
	"Durations, gaps and volatility are left out: playing the profile makes its own. Counts are the mix of the load. "

// shippedFile is a profile, with fields for the reader that Parse passes over.
type shippedFile struct {
	Version  int              `json:"version"`
	Credit   string           `json:"credit"`
	Method   string           `json:"method"`
	Requests []shippedRequest `json:"requests"`
}

type shippedRequest struct {
	Service string `json:"service"`
	Route   string `json:"route"`
	Count   int    `json:"count"`
	// Composed says how a graph was put together for which there are no traces.
	Composed string         `json:"composed,omitempty"`
	Stages   []shippedStage `json:"stages"`
}

type shippedStage struct {
	profile.Stage
	Duration struct{} `json:"duration,omitzero"` // hides the stage's
}

func TestShippedProfilesFollowFromTheTraces(t *testing.T) {
	for name, derive := range map[string]func(*testing.T) shippedFile{"socialnetwork": socialNetwork, "trainticket": trainTicket} {
		t.Run(name, func(t *testing.T) {
			want, err := json.Marshal(derive(t))
			if err != nil {
				t.Fatal(err)
			}
			for _, key := range []string{`{"service"`, `"credit"`, `"method"`, `"requests"`} {
				want = bytes.ReplaceAll(want, []byte(key), []byte("\n"+key))
			}
			want = append(want, '\n')
			file := "../../../model/profile/shipped/" + name + ".json"
			if *update {
				err = os.WriteFile(file, want, 0o644)
			}
			if got, errRead := os.ReadFile(file); err != nil || errRead != nil || !bytes.Equal(got, want) {
				t.Errorf("%s.json is stale (%v, %v): go test ./deploy/twin/play -run Shipped -update", name, err, errRead)
			}
		})
	}
}

func socialNetwork(t *testing.T) shippedFile {
	post := measure(t, "traces/socialnetwork-compose-post.jaeger.json.gz", 4)["/wrk2-api/post/compose"]
	read := func(timeline string, count int) shippedRequest {
		const posts = 10
		storage := post.find(t, "post-storage-service").as("read_posts_server",
			post.find(t, "post_storage_mongo_insert").store("post_storage_memcached_mget"))
		storage.Own = scale(storage.Own, posts)
		route := "/wrk2-api/" + timeline + "-timeline/read"
		return post.as(route, post.find(t, timeline+"-timeline-service").as("read_"+timeline+"_timeline_server",
			post.find(t, "social_graph_redis_get").store(timeline+"_timeline_redis_find"), storage),
		).request(route, count, "Not traced. The calls are the documented ones. Each service has its own time from compose-post, "+
			"and post-storage ten times that, for a page of ten posts. Each store waits as one did in compose-post.")
	}
	return shippedFile{
		profile.Version,
		"Statistics of 20 traces from DeathStarBench (delimitrou/DeathStarBench at 6ecb0970, Apache-2.0).",
		pruning + "Times are multiplied by 4, so that work outweighs the cost of HTTP.",
		[]shippedRequest{read("home", 60), read("user", 30), post.request("/wrk2-api/post/compose", 10, "")},
	}
}

func trainTicket(t *testing.T) shippedFile {
	const search, search2, cheapest = "/api/v1/travelservice/trips/left", "/api/v1/travel2service/trips/left", "/api/v1/travelplanservice/travelPlan/cheapest"
	measured := measure(t, "traces/trainticket.zipkin.json.gz", 0.1)
	gateway := measured[search]
	travel, travel2 := gateway.find(t, "ts-travel-service"), measured[search2].find(t, "ts-travel2-service")
	routePlan := travel.as("/api/v1/routeplanservice/routePlan/cheapestRoute", travel, travel2)
	travelPlan := travel.as(cheapest, routePlan)
	travelPlan.Service = "ts-travel-plan-service"
	return shippedFile{
		profile.Version,
		"Statistics of TrainTicket traces from Nezha (IntelligentDDS/Nezha at d8140101, rca_data/2023-01-29, MIT).",
		pruning + "Times are divided by 10, so that one core carries enough requests for a p99.",
		[]shippedRequest{gateway.request(search, 80, ""), gateway.as(gateway.Operation, travelPlan).request(cheapest, 20,
			"Not traced. Travel-plan calls route-plan, which makes the two measured searches in turn. Both have the own time of travel, which also plays route-plan.")},
	}
}

// tree is a stage with its callees, in which After counts among those.
type tree struct {
	profile.Stage
	callees []*tree
}

// measure returns the graph of each route in a file of traces.
func measure(t *testing.T, name string, factor profile.Millis) map[string]*tree {
	file, err := os.Open(testenv.Data(t, name))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	limits := profile.DefaultLimits()
	limits.History = 10_000
	analyzer := tracing.NewAnalyzer(tracing.DefaultLimits(), limits)
	if err := analyzer.Read(name, file); err != nil {
		t.Fatal(err)
	}
	trees := map[string]*tree{}
	for _, r := range analyzer.Finish().Profile.Requests {
		trees[r.Route] = treeAt(r.Stages, 0, factor)
	}
	return trees
}

func treeAt(stages []profile.Stage, i int, factor profile.Millis) *tree {
	s := stages[i]
	s.Own.P99 = min(s.Own.P99, 3*s.Own.P90)
	s.Own.Max = s.Own.P99
	s.Own.Mean = mean(s.Own)
	n := &tree{Stage: profile.Stage{
		Service: s.Service, Operation: s.Operation, Untraced: s.Untraced, Async: s.Async,
		Share: math.Round(100*s.Share) / 100, Own: scale(s.Own, factor),
	}}
	for _, call := range s.Calls {
		callee := treeAt(stages, call, factor)
		for _, before := range stages[call].After {
			callee.After = append(callee.After, slices.Index(s.Calls, before))
		}
		n.callees = append(n.callees, callee)
	}
	return n
}

func scale(d profile.Distribution, factor profile.Millis) profile.Distribution {
	for _, m := range []*profile.Millis{&d.Mean, &d.Min, &d.P10, &d.P50, &d.P90, &d.P99, &d.Max} {
		*m = profile.Millis(math.Round(float64(*m*factor*1000)) / 1000)
	}
	return d
}

func (n *tree) find(t *testing.T, service string) *tree {
	for queue := []*tree{n}; len(queue) > 0; queue = append(queue[1:], queue[0].callees...) {
		if queue[0].Service == service {
			return queue[0]
		}
	}
	t.Fatalf("the traces have no stage of %s", service)
	return nil
}

// as lends n's own time to another operation, which makes calls in sequence.
func (n *tree) as(operation string, callees ...*tree) *tree {
	composed := &tree{Stage: n.Stage}
	composed.Operation = operation
	for i, callee := range callees {
		call := *callee
		if call.After = nil; i > 0 {
			call.After = []int{i - 1}
		}
		composed.callees = append(composed.callees, &call)
	}
	return composed
}

func (n *tree) store(name string) *tree {
	composed := n.as(name + "_client")
	composed.Service = name
	return composed
}

func (n *tree) request(route string, count int, composed string) shippedRequest {
	r := shippedRequest{Service: n.Service, Route: route, Count: count, Composed: composed}
	for _, s := range n.appendStages(nil, nil) {
		r.Stages = append(r.Stages, shippedStage{Stage: s})
	}
	return r
}

// appendStages takes the indexes of the earlier calls of n's caller.
func (n *tree) appendStages(stages []profile.Stage, earlier []int) []profile.Stage {
	s, self := n.Stage, len(stages)
	s.After = nil
	for _, before := range n.After {
		s.After = append(s.After, earlier[before])
	}
	stages = append(stages, s)
	for _, callee := range n.callees {
		stages[self].Calls = append(stages[self].Calls, len(stages))
		stages = callee.appendStages(stages, stages[self].Calls)
	}
	return stages
}
