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

func TestDemandIsTakenAtTheQuantileOfItsBand(t *testing.T) {
	// Of ten seconds, three are idle, six use 0.2 cores and one uses 0.6.
	d := observed(600, 2, func(second int) model.Cores { return []model.Cores{0, 0, 0, .2, .2, .2, .2, .2, .2, .6}[second%10] })
	for _, test := range []struct {
		band     profile.Band
		replicas int
		want     model.Cores
	}{{"", 2, 0.18}, {profile.BandLow, 2, 0.18}, {profile.BandMid, 2, 0.2}, {profile.BandHigh, 2, 0.6}, {profile.BandHigh, 4, 0.3}} {
		load, known := d.Load(test.band, test.replicas).Get()
		if !known || math.Abs(float64(load.CPU[0]/test.want-1)) > 0.03 || load.CPU[12] != load.CPU[0] || load.Memory != model.MiB {
			t.Errorf("%q over %d replicas: got %+v, want %v all day", test.band, test.replicas, load, test.want)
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
	}).Load(profile.BandLow, 1).Get()
	if load.CPU[3] != 0 || math.Abs(float64(load.CPU[12])-0.3) > 0.01 {
		t.Errorf("got %v", load.CPU)
	}
	if observed(20, 1, func(int) model.Cores { return 1 }).Load("", 1).Known() {
		t.Error("20 s made a curve")
	}
}

func TestGraph(t *testing.T) {
	traced := profile.Profile{Requests: []profile.Request{
		{Estimated: 10, Volatility: 0.8, Band: profile.BandHigh, Stages: []profile.Stage{{Service: "web", Calls: []int{1}}, {Service: "db", Share: 1}}},
		{Estimated: 60, Volatility: 0.1, Band: profile.BandLow, Stages: []profile.Stage{{Service: "web", Calls: []int{1}}, {Service: "cache", Share: 0.5}}},
	}}
	resolve := func(name string) (string, bool) { return "shop_" + name, true }
	g := NewGraph(traced, resolve, []calls.Pair{{Caller: "shop_web", Callee: "shop_db", Calls: 9}, {Caller: "proxy", Callee: "shop_web", Calls: 1}})
	if want := []Peer{{"proxy", 0.1}, {"shop_db", 0.9}}; !reflect.DeepEqual(g.Peers("shop_web"), want) || len(g.Peers("shop_cache")) != 1 {
		t.Errorf("with packets, got %v and %v", g.Peers("shop_web"), g.Peers("shop_cache"))
	}
	g = NewGraph(traced, resolve, nil)
	if want := []Peer{{"shop_cache", 0.75}, {"shop_db", 0.25}}; !reflect.DeepEqual(g.Peers("shop_web"), want) ||
		g.Bands["shop_web"] != profile.BandHigh || g.Bands["shop_cache"] != profile.BandLow {
		t.Errorf("got %v and %v", g.Peers("shop_web"), g.Bands)
	}
}
