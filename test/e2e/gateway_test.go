package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/route"
	"trimtab/test/testbed"
)

const gatewayURL = "http://127.0.0.1:8080"

// keepAsking has some clients ask the gateway for a path, one request after another, until stop is called.
func (h *host) keepAsking(clients int, path string, note func(status int)) (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for ctx.Err() == nil {
				status, _, _ := h.request(http.MethodGet, gatewayURL+path, nil, nil)
				if note(status); status != http.StatusOK {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

func (d *daemon) queue(service, what string, pass func(route.Queue) bool) {
	d.t.Helper()
	d.eventually("the gateway's "+service+" "+what, func() error {
		gateways := d.status().Gateways
		return unless(len(gateways) > 0 && slices.ContainsFunc(gateways[0].Queues, func(q route.Queue) bool { return q.Service == service && pass(q) }), gateways)
	})
}

func TestGatewayAloneRoutesAroundAReplicaThatDies(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const replica = "--label=com.docker.compose.project=shop --label=com.docker.compose.service=web http.port=8080 http.host=*"
	h.serve("web1", replica, "--work=1ms")
	h.serve("web2", replica, "--work=1ms")
	g := h.launch(h.Command(context.Background(), h.binary, "gateway", "--config=", "--state-dir", h.stateDir))
	replicas := func(n int) {
		h.eventually(fmt.Sprint("it has ", n, " replicas"), func() error {
			page, _ := h.get("http://" + api.DefaultGatewayAddr + "/metrics")
			return mentions(page, fmt.Sprintf(`trimtab_gateway_replicas{service="shop_web"} %d`, n))
		})
	}
	replicas(2)

	const clients = 4
	var served, failed atomic.Int64
	stop := h.keepAsking(clients, "/", func(status int) {
		if status == http.StatusOK {
			served.Add(1)
		} else {
			failed.Add(1)
		}
	})
	defer stop()
	more := func() {
		from := served.Load()
		h.eventually("requests are served", func() error { return unless(served.Load() > from+200, served.Load()) })
	}
	more()
	h.docker("kill", "web1")
	replicas(1)
	more()
	h.docker("start", "web1")
	replicas(2)
	// It counts as a replica before it listens, and is about to be the only one.
	next, err := h.Container(t.Context(), "web1")
	h.must(err)
	(&container{next, h}).answering()
	h.docker("pause", "web2")
	replicas(1)
	h.docker("unpause", "web2")
	more()
	// Only a request that was inside the replica may fail.
	stop()
	h.must(unless(failed.Load() <= clients, failed.Load()))
	g.stop(syscall.SIGTERM)
}

func TestAGatewayWithNoRoutesSendsNothingToAnAddressThatWasGivenAway(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.serve("web", "http.port=8080", "--work=1ms")
	h.serve("cart", "http.port=8080", "--work=1ms")
	d := h.up()
	blind := h.Command(context.Background(), h.binary, "gateway", "--config=", "--state-dir", h.stateDir)
	blind.Env = append(blind.Environ(), "DOCKER_HOST=unix://"+h.stateDir+"/none.sock")
	g := h.launch(blind)
	d.queue("web", "has its replica", func(q route.Queue) bool { return q.Replicas == 1 })
	d.stop(syscall.SIGTERM)
	h.eventually("it has missed its coordinator", func() error { return mentions(g.log(), "get the routes") })

	h.docker("rm", "--force", "web")
	stranger := h.serve("stranger", "", "--work=1ms")
	h.must(unless(stranger.IP == web.IP, stranger.IP))
	for host, want := range map[string]int{"web": http.StatusServiceUnavailable, "cart": http.StatusOK} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, gatewayURL, nil)
		request.Host = host
		response, err := h.client.Do(request)
		h.must(err)
		response.Body.Close()
		h.must(unless(response.StatusCode == want, host+": "+response.Status))
	}
	g.stop(syscall.SIGTERM)
}

func TestTwoGatewaysDivideCapacity(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.serve("web", "http.port=8080 slo=1s", "--work=1ms")
	d := h.up("--gateway-listen=8080")
	second := h.launch(h.Command(context.Background(), h.binary, "gateway", "--config=", "--state-dir", h.stateDir, "--gateway-listen=8081", "--node-name=spare"))
	defer h.keepAsking(1, "/", func(int) { time.Sleep(10 * time.Millisecond) })()
	shares := func(want string) {
		h.eventually("the shares are "+want, func() error {
			var got []string
			for _, g := range d.status().Gateways {
				got = append(got, fmt.Sprintf("%.2f", g.Share))
			}
			slices.Sort(got)
			return unless(strings.Join(got, " ") == want, got)
		})
	}
	shares("0.05 0.95")
	h.must(mentions(h.trimtab("status"), "Gateway on spare", "5% of the capacity"))
	second.stop(syscall.SIGTERM)
	shares("1.00")
}

func aLateStageOfTheTwinIsHealed(t *testing.T, meanwhile func()) {
	h := newHost(t)
	const front, timeline, store = "nginx-web-server", "home-timeline-service", "post-storage-service"
	const read = "/wrk2-api/home-timeline/read?request=0&stage=0"
	twin, err := testbed.Build(t.Context(), "trimtab/deploy/twin")
	h.must(err)
	h.docker("network", "create", "--subnet=10.7.0.0/24", "twin")
	start := func(name, setup string) *container {
		return h.run(name, "--network=twin --entrypoint=/twin --volume="+twin+":/twin:ro http.port=8080 "+setup,
			"serve", "--zipkin=http://10.7.0.1:9411/api/v2/spans", "--gateway=10.7.0.1:8080", name)
	}
	start(front, "--cpus=0.3 http.host=* slo=200ms")
	slow := start(timeline, "--cpus=0.2 enable=true cpu.max=1.5")
	start(store, "")
	d := h.up("--spans", "--gateway-listen=:8080", "--gateway-with=delay-slot,stretch")

	stop := h.keepAsking(1, read, func(int) { time.Sleep(50 * time.Millisecond) })
	meanwhile() // a trace counts only 25 s after its last span
	d.queue(front, "has a plan", func(q route.Queue) bool { return q.Kinds == 1 })
	h.eventually("inner calls follow it", func() error { return unless(d.metric("inner_calls", store, "followed") > 0, "none") })
	stop()

	healed := func(rule model.Rule, service, metric string) {
		t.Helper()
		h.eventually(string(rule)+" is in the history", func() error {
			return mentions(h.trimtab("history", service, "--limit=1000"), string(rule)+": ", "the call to "+store)
		})
		h.must(unless(d.metric(metric, service) > 0, metric))
	}
	// With nothing waiting the slot stays empty, and the stage that runs long gets it.
	late := h.keepAsking(1, read+"&late=1:1s", func(int) {})
	defer late()
	healed(model.RuleStretch, timeline, "gateway_stretches")
	h.givenIdleCPU("the agent has raised the quota by the slot's CPU", func() error {
		actions := ask[api.History](d, api.PathHistory+"?limit=1000&service="+slow.Name).Actions
		return unless(slices.ContainsFunc(actions, func(a api.Action) bool {
			// A spike may already have raised the quota past what the slot offers, and then nothing is written.
			stretched := a.Rule == model.RuleStretch && strings.Contains(a.Reason, "empty slot")
			return a.Knob == model.KnobCPU && a.From.CPU.Below(a.To.CPU) && (stretched || a.Rule == model.RuleLend)
		}), len(actions))
	})
	h.must(unless(d.metric("gateway_delay_slots") == 0, "a slot was filled while nothing waited"))
	late()

	var shed atomic.Int64
	defer h.keepAsking(40, read, func(status int) {
		if status == http.StatusServiceUnavailable {
			shed.Add(1)
		}
	})()
	h.eventually("the entry is full", func() error { return unless(shed.Load() > 0, "nothing is shed") })
	h.eventually("status says so", func() error { return mentions(problem(d.status().Problems, route.ProblemShedding), front) })
	defer h.keepAsking(3, read+"&late=1:300ms", func(int) {})()
	healed(model.RuleDelaySlot, store, "gateway_delay_slots")
}
