package gossip

import (
	"slices"
	"testing"

	"trimtab/model"
)

func TestAReportIsTakenOnceAndNeverAfterANewerOne(t *testing.T) {
	m := open(t, Coordinator, "one", keyFile(t, NewKey()))
	var taken []string
	Exchange.Serve(m, func(r model.Report) (model.Policy, error) {
		taken = append(taken, r.Node)
		return model.Policy{}, nil
	})
	for _, sent := range []struct {
		name string
		stamp
	}{
		{"first", stamp{7, 1}}, {"third", stamp{7, 3}}, {"repeated", stamp{7, 3}}, {"late", stamp{7, 2}},
		{"restarted", stamp{9, 1}}, {"recorded", stamp{7, 1}}, {"earlier release", stamp{}}, {"earlier release", stamp{}},
	} {
		frame, err := encode(header{Route: string(Exchange), stamp: sent.stamp}, model.Report{Node: sent.name})
		if err != nil {
			t.Fatal(err)
		}
		m.receive(frame)
	}
	if want := []string{"first", "third", "restarted", "earlier release", "earlier release"}; !slices.Equal(taken, want) {
		t.Errorf("it took %q, want %q", taken, want)
	}
}
