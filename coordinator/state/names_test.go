package state

import (
	"maps"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestNamesChangeJustWhenTheSetOfServicesDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names, onNode, held := newServiceNames(), map[string][]string{}, map[string]bool{}
		for range 30 {
			node := rapid.StringMatching("[1-3]").Draw(t, "node")
			onNode[node] = rapid.SliceOfN(rapid.SampledFrom([]string{"web", "api", "db"}), 0, 3).Draw(t, "services")
			var containers []model.ContainerReport
			for _, service := range onNode[node] {
				containers = append(containers, model.ContainerReport{Service: service})
			}
			names.set(node, containers)

			want := map[string]bool{}
			for _, services := range onNode {
				for _, service := range services {
					want[service] = true
				}
			}
			due := !maps.Equal(held, want)
			services, changed := names.takeChange()
			if changed {
				clear(held)
			}
			for _, service := range services {
				held[service.Name] = true
			}
			if changed != due || !maps.Equal(held, want) {
				t.Fatalf("with %v, the names are %v; changed: %v", onNode, held, changed)
			}
		}
	})
}
