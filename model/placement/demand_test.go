package placement

import (
	"math"
	"reflect"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/profile"
)

var midnight = time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)

func observed(seconds, replicas int, cpu func(second int) model.Cores) *Demand {
	var d Demand
	for second := range seconds {
		c := model.ContainerReport{Usage: model.Some(model.Usage{CPU: cpu(second), Memory: model.MiB})}
		d.Observe(midnight.Add(time.Duration(second)*time.Second), &c, replicas)
	}
	return &d
}

func TestDemandHasAMeanAndAP99(t *testing.T) {
	// Of ten seconds, three are idle, six use 0.2 cores and one uses 0.6.
	d := observed(600, 2, func(second int) model.Cores { return []model.Cores{0, 0, 0, .2, .2, .2, .2, .2, .2, .6}[second%10] })
	for want, got := range map[model.Cores]model.Optional[Load]{0.18: d.Load(&Window{}, 2), 0.09: d.Load(&Window{}, 4), 1.2: d.P99()} {
		load, known := got.Get()
		if !known || math.Abs(float64(load.CPU[0]/want-1)) > 0.03 || load.CPU[12] != load.CPU[0] || load.Memory != model.MiB {
			t.Errorf("got %v, want %v all day", load.CPU, want)
		}
	}
}

func TestDemandFollowsTheDay(t *testing.T) {
	// It is busy from 8 to 20, and twice as busy on the second day.
	load, _ := observed(48*3600, 1, func(second int) model.Cores {
		if hour := second / 3600; hour%24 >= 8 && hour%24 < 20 {
			return 0.2 * model.Cores(1+hour/24)
		}
		return 0
	}).Load(&Window{}, 1).Get()
	if load.CPU[3] != 0 || math.Abs(float64(load.CPU[12])-0.3) > 0.01 {
		t.Errorf("got %v", load.CPU)
	}
	if observed(20, 1, func(int) model.Cores { return 1 }).Load(&Window{}, 1).Known() {
		t.Error("20 s made a curve")
	}
}

func TestGraph(t *testing.T) {
	traced := profile.Profile{Requests: []profile.Request{
		{Estimated: 10, Stages: []profile.Stage{{Service: "web", Calls: []int{1}}, {Service: "db", Share: 1}}},
		{Estimated: 60, Stages: []profile.Stage{{Service: "web", Calls: []int{1}}, {Service: "cache", Share: 0.5}}},
	}}
	resolve := func(name string) (string, bool) { return "shop_" + name, true }
	g := NewGraph(traced, resolve, []calls.Pair{{Caller: "shop_web", Callee: "shop_db", Calls: 9}, {Caller: "proxy", Callee: "shop_web", Calls: 1}})
	if want := []Peer{{"proxy", 0.1}, {"shop_db", 0.9}}; !reflect.DeepEqual(g.Peers("shop_web"), want) || len(g.Peers("shop_cache")) != 1 {
		t.Errorf("with packets, got %v and %v", g.Peers("shop_web"), g.Peers("shop_cache"))
	}
	g = NewGraph(traced, resolve, nil)
	if want := []Peer{{"shop_cache", 0.75}, {"shop_db", 0.25}}; !reflect.DeepEqual(g.Peers("shop_web"), want) {
		t.Errorf("got %v", g.Peers("shop_web"))
	}
}
