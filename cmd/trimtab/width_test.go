package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/manage"
	"trimtab/model/placement"
)

// Docker allows a Swarm service a name of 63 characters. A label may give a service any name.
const (
	longService = "production-eu-west-storefront_order-fulfilment-notifications-v2"
	wideService = "注文処理サービス_在庫引当と配送手配のワーカー"
	longNode    = "ip-10-120-34-217.eu-west-1.compute.internal"
	taskID      = "k3v9x0q2m7w1z8c5b4n6h2j0d"
)

// crowded is a Swarm node on which every column has something to show, under long names.
func crowded() model.Report {
	r, peer := shop(), netip.MustParseAddrPort("10.0.1.7:8080")
	r.Node, r.Time, r.Host.CPUs = longNode, time.Now(), "0-3"
	web, cart, mail := &r.Containers[1], &r.Containers[2], &r.Containers[3]
	web.Service, web.Name, web.Addresses = longService, longService+".12."+taskID, []model.Address{{IP: peer.Addr()}}
	cart.Name = "shop_cart." + taskID + "." + taskID
	mail.Service, mail.Name = wideService, wideService
	for i := range r.Containers {
		c := &r.Containers[i]
		c.Declared = model.Declared{CPU: c.Limits.CPU, Memory: c.Limits.Memory}
	}
	r.Actions[0].Service, r.Actions[0].Name, r.Actions[0].Reason = web.Service, web.Name, strings.Repeat("throttled in every period, ", 5)
	r.Packets[0].Service, r.Packets[0].Time = wideService, r.Time
	r.Packets[0].Calls = []model.CallTimings{{Peer: peer, Timings: model.Timings{Succeeded: model.Histogram{{Duration: time.Second, Count: 10}}}}}
	r.Stopped = []model.StoppedContainer{crashing(strings.Repeat("job-", 15) + "1")}
	r.OOMKills = []model.OOMKills{{Service: wideService, Count: 3, Last: r.Time, Limit: model.Some(32 * model.MiB)}}
	return r
}

// cannedAnswers stands in for the routes that need a Swarm, a real agent or time. It returns the flag that points a command at it.
func cannedAnswers(t *testing.T) string {
	move := placement.Move{Service: longService, From: longNode, To: longNode, Reason: strings.Repeat("its node is busy, ", 8), Needs: "trimtab.placement=auto"}
	managed := api.Managed{ShortName: "api", ServiceLabels: api.ServiceLabels{Service: longService, Labels: []manage.Label{
		{Key: "trimtab.slo.exclude", Value: "/healthz,/poll,/metrics,/internal/ready", Source: manage.FromManage, Overrides: "/healthz,/poll,/metrics"},
	}}}
	plan := placement.Plan{
		Nodes: []placement.NodeLoad{{Name: longNode, Closed: "it is drained, and its agent has not reported", After: placement.Usage{Tasks: 120, CPU: 1, Memory: 1}}},
		Moves: []placement.Move{move}, Advice: []placement.Move{move}, Held: []placement.Held{{Service: wideService, Reason: move.Reason}},
	}
	answers := map[string]any{
		api.PathManage: managed, api.PathUnmanage: managed,
		api.PathIncidents: api.Incidents{Incidents: []incident.Incident{{Kind: incident.SLOMiss, Summary: longService + ": cause: CPU, taken by " + wideService}}},
		api.PathPlan:      api.Plan{Plan: plan, Log: api.Moves{Done: []placement.Record{{Move: move}}}},
		api.PathConsolidation: api.ConsolidationPlan{ConsolidationPlan: placement.ConsolidationPlan{
			Plan: plan, Drain: []string{longNode}, Keep: []placement.Kept{{Node: longNode, Holds: []placement.Hold{{Name: wideService, Reason: move.Reason}}}},
		}},
		api.PathRollback: api.Rollback{Service: longService},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = json.NewEncoder(w).Encode(answers[r.URL.Path]) }))
	t.Cleanup(server.Close)
	return " --addr " + server.URL
}

func TestEveryCommandFitsEightyColumns(t *testing.T) {
	s, canned := newShell(t), cannedAnswers(t)
	s.report(crowded())
	s.fakeAgent(crowded())
	features := "first_feature_with_a_long_name,second_feature_with_a_long_name,third,fourth,fifth,sixth,"
	rows := features + "late\n" + strings.Repeat("1,2,3,4,5,6,true\n6,5,4,3,2,1,false\n", 20)
	file := fmt.Sprintf("services: {%s: {cpus: 0.25, mem_limit: 1500m, labels: [trimtab.enable=true, trimtab.slo=p99.9=1500ms]}, b: {labels: [trimtab.slo=1]}}", longService)
	traces := strings.NewReplacer("stock", longService, "/checkout/17", "/"+wideService+"/api/v2/customers/orders/checkout").Replace(checkout)

	tested := map[string]bool{"trimtab model export": true} // it prints CSV
	for _, c := range []struct {
		line, stdin string
		status      int
		// names are those that must be shown whole.
		names []string
	}{
		{line: "pin " + longService + " --cpus 0.7" + admin, names: []string{longService}},
		{line: "pause " + wideService + admin, names: []string{wideService}},
		{line: "status", names: []string{longService + ".12\n", "shop_cart.k3v9\n", wideService, longNode}},
		{line: "status --check", status: 1, names: []string{wideService}},
		{line: "top", names: []string{longService, wideService}},
		{line: "explain " + longService, names: []string{longService}},
		{line: "history", names: []string{longService}},
		{line: "incidents" + canned, names: []string{longService, wideService}},
		{line: "recommend", names: []string{longService, wideService}},
		{line: "graph", names: []string{longService, wideService}},
		{line: "profile"},
		{line: "resume " + wideService + admin, names: []string{wideService}},
		{line: "unpin " + longService + admin, names: []string{longService}},
		{line: "manage api slo=150ms" + canned + admin, names: []string{longService}},
		{line: "unmanage api" + canned + admin, names: []string{longService}},
		{line: "plan" + canned, names: []string{longService, wideService, longNode}},
		{line: "plan --consolidate" + canned, names: []string{longService, wideService, longNode}},
		{line: "rollback web" + canned + admin, names: []string{longService}},
		{line: "restore --dry-run --state-dir DIR"},
		{line: "doctor", status: 1},
		{line: "notify generic+" + s.server.URL + "/nowhere", status: 1},
		{line: "config"},
		{line: "version"},
		{line: "check -", stdin: file, status: 1, names: []string{longService}},
		{line: "analyze - --slo 200ms --all-stages", stdin: traces, names: []string{longService}},
		{line: "simulate --machines 2 --duration 1s --rate 20"},
		{line: trainLine, stdin: rows},
		{line: explainLine, stdin: rows},
	} {
		s.stdin = c.stdin
		out := s.expect(c.line, c.status)
		if out == "" || slices.ContainsFunc(c.names, func(name string) bool { return !strings.Contains(out, name) }) {
			t.Errorf("trimtab %s does not show all of %q:\n%s", c.line, c.names, out)
		}
		for line := range strings.SplitSeq(out, "\n") {
			if term.Width(line) > term.Columns {
				t.Errorf("trimtab %s prints %d columns: %s", c.line, term.Width(line), line)
			}
		}
		command, _, err := (&app{}).command().Find(strings.Fields(c.line))
		must(t, err)
		tested[command.CommandPath()] = true
	}
	s.expect("status --wide", 0, longService+".12."+taskID, "THROTTLED")

	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if command.Flags().Lookup("wide") != nil && !command.HasSubCommands() && !tested[command.CommandPath()] {
			t.Errorf("%s prints text, so add it to this test", command.CommandPath())
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit((&app{}).command())
}
