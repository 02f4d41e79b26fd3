package incident

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestEachKillCountsOnceWhateverTheNodesClocksSay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"one", "two", "three"}
		skews := rapid.SliceOfN(rapid.Int64Range(-7200, 7200), len(names), len(names)).Draw(t, "skews")
		d, now, kills, want := NewDetector(nil), noon, make([][]model.OOMKills, len(names)), int64(0)
		d.Act()
		clock := func(node int) time.Time { return now.Add(time.Duration(skews[node]) * time.Second) }
		step := func() {
			now = now.Add(time.Second)
			var c Cluster
			for i, name := range names {
				delay := time.Duration(rapid.IntRange(0, 900).Draw(t, "delay")) * time.Millisecond
				c.Nodes = append(c.Nodes, Node{Heard: now, Report: &model.Report{
					Node: name, Time: clock(i).Add(-delay), OOMKills: kills[i], Containers: []model.ContainerReport{{Service: "api"}},
				}})
			}
			d.Step(now, c)
		}
		step()
		for _, node := range rapid.SliceOfN(rapid.IntRange(0, len(names)-1), 1, 5).Draw(t, "victims") {
			next := model.OOMKills{Service: "api", Count: 1, Last: clock(node)}
			if kills[node] != nil {
				next.Count += kills[node][0].Count
			}
			kills[node], want = []model.OOMKills{next}, want+1
			for range rapid.SampledFrom([]int{1, 2, 10, 70}).Draw(t, "seconds") {
				step()
			}
			if rapid.Bool().Draw(t, "restart") {
				d = NewDetector(throughJSON(t, d.Select(func(*Incident) bool { return true })))
				d.Act()
				step()
			}
		}
		var got int64
		for _, i := range d.records {
			got += i.Impact.Kills
		}
		if got != want {
			t.Fatalf("%d of %d kills are recorded", got, want)
		}
	})
}
