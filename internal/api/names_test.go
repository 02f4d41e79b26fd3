package api

import "testing"

func TestAContainerIsFoundByItsID(t *testing.T) {
	const id = "6901b9c44687182d9f36d3ebb4104b71272a05eea7154cc98bb7db36f569e881"
	s := Status{Containers: []Container{{ID: id, Name: "shop-web-1", Service: "shop_web", ShortName: "web"}}}
	for name, want := range map[string]string{id: "shop-web-1", id[:12]: "shop-web-1", id[:11]: "", id + "0": ""} {
		if got, _ := s.Find(name); got.Name != want {
			t.Errorf("%s: got %q, want %q", name, got.Name, want)
		}
	}
}
