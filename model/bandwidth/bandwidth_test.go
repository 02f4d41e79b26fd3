package bandwidth

import (
	"testing"

	"trimtab/model"
)

func TestBandwidthFollowsItsLabels(t *testing.T) {
	original := model.Limits{Weight: model.Weight{Shares: 100}}
	apply := func(info model.Container, labels model.Labels, current model.Limits) model.Limits {
		for _, d := range Decide(&model.Host{}, Container{Info: &info, Labels: &labels, Original: &original, Current: &current, Active: true}) {
			current = current.With(d.Knob, d.To)
		}
		return current
	}
	labels, _ := model.ParseLabels(model.RawLabels{"trimtab.net.egress": "20mbit", "trimtab.net.ingress": "8mbit", "trimtab.class": "bronze"}, model.Declared{})
	want := model.Limits{
		Egress: model.LimitOf[model.Bitrate](20e6), Ingress: model.LimitOf[model.Bitrate](8e6),
		ClassID: 0x100003, Weight: model.Weight{Shares: 100},
	}
	if got := apply(model.Container{}, labels, original); got != want {
		t.Errorf("limits %+v, want %+v", got, want)
	}
	if got := apply(model.Container{SharedNetwork: true}, labels, original); got.Egress.Limited() || got.Ingress.Limited() {
		t.Errorf("a shared namespace must be left alone: %+v", got)
	}
	if got := apply(model.Container{}, model.Labels{Enable: true, Class: model.Silver}, want); got != original {
		t.Errorf("with the labels gone: %+v", got)
	}
}
