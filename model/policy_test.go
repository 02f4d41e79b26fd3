package model

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestWhichPolicySucceeds(t *testing.T) {
	catalog := func(class string) map[string]ServicePolicy {
		return map[string]ServicePolicy{"web": {Labels: RawLabels{"trimtab.class": class}}}
	}
	held := Policy{Version: 1, Epoch: 5, Revision: 3, Catalog: catalog("gold")}
	for name, test := range map[string]struct {
		next           Policy
		refusal, class string
		acknowledged   uint64
	}{
		"the same, without its catalog": {Policy{Epoch: 5, Revision: 3}, "", "gold", 3},
		"a later one":                   {Policy{Epoch: 5, Revision: 4, Catalog: catalog("bronze")}, "", "bronze", 4},
		"an empty catalog":              {Policy{Epoch: 5, Revision: 4, Catalog: map[string]ServicePolicy{}}, "", "", 4},
		"a successor's first":           {Policy{Epoch: 6, Revision: 1, Catalog: catalog("bronze")}, "", "bronze", 1},
		"a catalog that never came":     {Policy{Epoch: 6, Revision: 3}, "", "gold", 0},
		"before Swarm has answered":     {Policy{Epoch: 6, Services: map[string]ServicePolicy{"web": {}}}, "", "gold", 0},
		"a deposed coordinator's":       {Policy{Epoch: 4, Revision: 9, Catalog: catalog("bronze")}, "epoch 4", "gold", 3},
		"one that was overtaken":        {Policy{Epoch: 5, Revision: 2, Catalog: catalog("bronze")}, "revision 2", "gold", 3},
		"a later release's":             {Policy{Version: 2, Epoch: 6}, "upgrade", "gold", 3},
	} {
		var sent Policy
		if data, err := json.Marshal(test.next); err != nil || json.Unmarshal(data, &sent) != nil {
			t.Fatal(name, err)
		}
		got, err := sent.Supersede(held)
		if (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) ||
			got.For("web").Labels["trimtab.class"] != test.class || got.Revision != test.acknowledged {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
