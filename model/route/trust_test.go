package route

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
)

func TestEverySpellingOfAProxysHeaderIsKnown(t *testing.T) {
	for name := range strings.FieldsSeq("Forwarded X-Forwarded X-Forwarded-Port X-Forwarded-Anything X-Real-IP True-Client-IP X-Original-URL Remote-User X-SSL-Client-DN X-Auth-Request-Email Proxy") {
		for _, spelled := range []string{name, strings.ToUpper(name), strings.ReplaceAll(name, "-", "_"), strings.Replace(name, "-", ".", 1)} {
			if !IsProxyHeader(spelled) {
				t.Errorf("%s would pass", spelled)
			}
		}
	}
	for name := range strings.FieldsSeq("Authorization Cookie X-Request-Id X-Api-Key Traceparent X-Client-Version X-Hostname X-Realm Cf-Access-Client-Id X-Requested-With X-Original-Filename X-Consumer-Key") {
		if IsProxyHeader(name) {
			t.Errorf("%s would be dropped", name)
		}
	}
}

func TestASilentNodeHasNoSayInRoutes(t *testing.T) {
	nodes := []Node{
		{Name: "a", CPU: 8, Silent: true, Containers: []model.ContainerReport{
			container("s_web", "http.port=80 http.host=old.example slo=1ms class=bronze", at("10.0.0.2")),
			container("s_before", "http.port=80 http.host=shop.example,before.example", at("10.0.0.3")),
		}},
		{Name: "b", CPU: 2, Containers: []model.ContainerReport{container("s_web", "http.port=80 http.host=shop.example class=gold", at("10.0.0.4"))}},
	}
	table := Build(nodes, profile.Profile{}, nil, Report{}, []Report{{}})
	before, web := &table.Backends[0], &table.Backends[1]
	if got := fmt.Sprintln(web.Hosts, web.Class, web.SLO.Known(), len(web.Replicas), len(table.Cluster.Machines)); got != "[shop.example] gold false 2 1\n" {
		t.Errorf("got %s", got)
	}
	d := NewDirectory([]*Backend{before, web})
	if d.Find("shop.example", false, nil) != web || d.Find("before.example", false, nil) != before || len(d.Clashes) > 0 {
		t.Errorf("got %+v", d)
	}
}

func TestWhenAnAddressMayBeUsed(t *testing.T) {
	// The states are a fresh table, a stale one, and a silent node.
	for finding, want := range map[Ownership]string{
		Owned: "connect connect connect", Lost: "no no no", Unanswered: "connect no no", Unverifiable: "connect reuse no",
	} {
		var got []string
		for _, state := range [][2]bool{{true, true}, {true, false}, {false, true}} {
			switch listed, fresh := state[0], state[1]; {
			case finding.MayConnect(listed && fresh):
				got = append(got, "connect")
			case finding.MayChoose(listed, fresh):
				got = append(got, "reuse")
			default:
				got = append(got, "no")
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("finding %d: got %q, want %s", finding, got, want)
		}
	}
}

func TestNamesAreBounded(t *testing.T) {
	long := strings.Repeat("é", 50_000)
	c := container(long, "http.port=80", at("10.0.0.2"))
	c.Name, c.ShortName, c.Labels.HTTPHost = long, long, long
	report := Report{ID: long, Node: long, Classes: []string{long}, Queues: []Queue{{Service: long}}, Problems: []model.Problem{{Code: model.ProblemCode(long), Message: long}}}
	table, errTable := json.Marshal(Backends([]Node{{Containers: []model.ContainerReport{c}}}))
	bounded, errReport := json.Marshal(report.Bounded())
	if errTable != nil || errReport != nil || len(table) > 1000 || len(bounded) > 4000 {
		t.Errorf("the table has %d bytes (%v), and the report %d (%v)", len(table), errTable, len(bounded), errReport)
	}
}

func TestShedRequestsAreCountedForAWhile(t *testing.T) {
	var c RecentCount
	for now := time.Duration(0); now < 45*time.Second; now += time.Second / 2 {
		c.Add(now)
	}
	for now, want := range map[time.Duration]int{44500 * time.Millisecond: 60, 64 * time.Second: 20, 74 * time.Second: 0} {
		if got := c.Total(now); got != want {
			t.Errorf("at %v the count is %d, want %d", now, got, want)
		}
	}
}
