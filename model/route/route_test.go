package route

import (
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/profile"
	"trimtab/model/vmlp"
)

func TestListsAsPeopleTypeThem(t *testing.T) {
	classes := Classes{[]string{"gold", "free"}, []float64{5, 1}}
	for _, text := range []string{"gold=5,free=1", "Gold = 5; FREE = 1;", "gold=5 free=1", "gold=5\r\n\r\nfree=1\n"} {
		if got, err := ParseClasses(text); err != nil || !reflect.DeepEqual(got, classes) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{"": "want 1 to", "5:3:2": "want 1 to", "a=0": "weight of a", "a=1,5": "weight of a", "a=1,A=2": "twice", "unqueued=1": "cannot name", "<b>=1": "cannot name"} {
		if _, err := ParseClasses(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}

	rules := Rules{{"gold", "POST", "shop.example", "/Buy"}, {"free", "", "", ""}}
	for _, text := range []string{"gold=POST shop.example/Buy,free=/", "GOLD = post https://Shop.Example:443/Buy/*; free = /*", "gold=POST shop.example/Buy/\nfree=/\n"} {
		if got, err := ParseRules(text); err != nil || !reflect.DeepEqual(got, rules) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"/buy", "/buy=gold", "gold=buy", "gold=/a,/b", "gold=/a /b", "gold=/a/*/b", "gold=/a?x", "gold="} {
		if got, err := ParseRules(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
	if rules.Check(classes) != nil || (Rules{{Class: "silver"}}).Check(classes) == nil {
		t.Error("only a rule with an unknown class must be refused")
	}
	for request, want := range map[string]string{
		"POST shop.example /Buy/1": "gold", "GET shop.example /Buy": "free", "POST other /Buy": "free", "POST shop.example /Buyer": "free",
		"POST shop.example /Buy/..;/x": "free", `POST shop.example /Buy/a\..\..\x`: "free",
	} {
		if w := strings.Fields(request); rules.Class(classes, w[0], w[1], w[2]) != want {
			t.Errorf("%s is not %s", request, want)
		}
	}
}

func TestARequestFindsItsType(t *testing.T) {
	var b Backend
	for _, route := range []string{"/*", "get /users/{id}", "GET /users/me", "/orders/:id/items", "pkg.Shop/Buy", "post /"} {
		b.Kinds = append(b.Kinds, vmlp.Kind{Route: route})
	}
	for request, want := range map[string]string{
		"GET /users/7": "get /users/{id}", "GET /users/me/": "GET /users/me", "PUT /users/7": "/*", "GET /orders/1/items": "/orders/:id/items",
		"POST /pkg.Shop/Buy": "pkg.Shop/Buy", "POST /": "post /", "GET /": "",
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := b.KindFor(method, path); got == nil && want != "" || got != nil && got.Route != want {
			t.Errorf("%s: got %+v, want %q", request, got, want)
		}
	}
}

func container(service, labels string, addresses ...model.Address) model.ContainerReport {
	raw := model.RawLabels{}
	for label := range strings.FieldsSeq(labels) {
		key, value, _ := strings.Cut(label, "=")
		raw["trimtab."+key] = value
	}
	c := model.ContainerReport{Service: service, Addresses: addresses, Usage: model.Some(model.Usage{CPU: 1})}
	_, c.ShortName, _ = strings.Cut(service, "_")
	c.Labels, _ = model.ParseLabels(raw, model.Declared{})
	return c
}

func at(ip string) model.Address {
	return model.Address{IP: netip.MustParseAddr(ip), Overlay: strings.HasPrefix(ip, "10.")}
}

func TestOnlyAddressesThatStillMeanTheReplicaAreListed(t *testing.T) {
	const web = "http.port=80 http.host=https://Shop.Example/,www.shop.example"
	unready := container("a_web", web, at("10.0.0.9"))
	unready.Unready = true
	got := Backends([]Node{
		{Name: "own", Local: true, Containers: []model.ContainerReport{container("a_web", web, at("172.17.0.2")), container("a_db", "", at("10.0.0.4")), unready}},
		{Name: "far", Containers: []model.ContainerReport{container("a_web", web, at("172.17.0.3"), at("10.0.0.2"))}},
		{Name: "silent", Silent: true, Containers: []model.ContainerReport{container("a_web", web, at("10.0.0.3")), container("a_web", web, at("10.0.0.4"))}},
	})
	const want = "[shop.example www.shop.example] [{  own [172.17.0.2:80] false} {  far [10.0.0.2:80] false} {  silent [10.0.0.3:80] true}]"
	if len(got) != 1 || fmt.Sprint(got[0].Hosts, got[0].Replicas) != want {
		t.Errorf("got %+v, want %s", got, want)
	}
}

func TestWhoMayAskForWhat(t *testing.T) {
	web, api, otherAPI := &Backend{Service: "a_web", ShortName: "web", Hosts: []string{"shop.example"}}, &Backend{Service: "a_api", ShortName: "api"}, &Backend{Service: "b_api", ShortName: "api"}
	rest := &Backend{Service: "rest", ShortName: "rest", Hosts: []string{"*"}}
	all, lone := NewDirectory([]*Backend{web, otherAPI, api}), NewDirectory([]*Backend{api})
	for name, c := range map[string]struct{ got, want *Backend }{
		"a stranger, a host":          {all.Find("shop.example", false, nil), web},
		"a stranger, a name":          {all.Find("a_api", false, nil), nil},
		"an insider, a name":          {all.Find("a_api", true, nil), api},
		"a name that two stacks have": {all.Find("api", true, nil), nil},
		"the same, from one of them":  {all.Find("api", true, web), api},
		"a stranger, the only one":    {lone.Find("localhost", false, nil), nil},
		"an insider, the only one":    {lone.Find("localhost", true, nil), api},
		"a stranger, anything":        {NewDirectory([]*Backend{api, rest}).Find("api", false, nil), rest},
		"a service, anything":         {NewDirectory([]*Backend{api, rest}).Find("bank.example", true, api), nil},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}

func TestGatewaysTogetherGetTheWholeCluster(t *testing.T) {
	nodes := []Node{{Name: "n", CPU: 8, Containers: []model.ContainerReport{container("a_web", "http.port=80 slo=1s"), container("a_db", "")}}}
	learned := profile.Profile{Requests: []profile.Request{{Route: "/*", Count: 9, Stages: []profile.Stage{
		{Service: "nginx", Calls: []int{1}}, {Service: "web", Operation: "get /", Share: 1, Calls: []int{2}}, {Service: "db", Share: 1},
	}}}}
	rapid.Check(t, func(t *rapid.T) {
		var all []Report
		for _, demand := range rapid.SliceOfN(rapid.Float64Range(0, 1e4), 2, 8).Draw(t, "demands") {
			all = append(all, Report{Demand: demand, Queues: []Queue{{Service: "a_web", Load: admission.Load{Limit: model.Some(3.0)}}}})
		}
		var cores, limits float64
		for _, own := range all {
			table := Build(nodes, learned, func(name string) (string, bool) { return "a_" + name, true }, own, all)
			web := table.Backends[0]
			if len(web.Kinds) != 1 || web.Kinds[0].Route != "get /" || len(web.Kinds[0].Stages) != 2 || len(table.Cluster.Services) != 2 || table.Share < 0.01 {
				t.Fatalf("got %+v", table)
			}
			cores, limits = cores+float64(table.Cluster.Machines[0].Size.CPU), limits+web.SharedLimit.Limit.Or(0)
		}
		if math.Abs(cores-8) > 1e-6 || math.Abs(limits-3*float64(len(all))) > 1e-6 {
			t.Fatalf("they got %v cores and limits of %v", cores, limits)
		}
	})
}
