//go:build full

package main

import (
	"testing"

	"trimtab/test/testbed"
)

func TestFullAConsolidationTurnsBack(t *testing.T) {
	t.Parallel()
	s := spareWorker(t)
	spec := s.spec("shop_web")
	untouched := func(s swarm) {
		s.tasks("shop_web", on("n1 n2 n3"))
		s.eventually("the spec is as it was", func() error { return unless(s.spec("shop_web") == spec, s.spec("shop_web")) })
		s.must(unless(s.node("n3") == "active {}", s.node("n3")))
	}
	emptied := func(s swarm) {
		s.eventually("n3 is empty", func() error {
			return mentions(s.trimtab(s.Nodes[2], "plan", "--consolidate"), "Watching the SLOs before draining n3")
		})
	}
	s.step("a missed SLO brings the task back", func(s swarm) {
		s.spare()
		ended := s.consolidate()
		emptied(s)
		tune := func(query string) {
			for _, task := range s.tasks("shop_web", count(3)) {
				_, err := task.Node.Docker(s.t.Context(), "exec", task.ID, "/workload", "probe", "--url", "http://127.0.0.1:8080/tune?"+query)
				s.must(err)
			}
		}
		tune("sleep=6s")
		out, err := ended()
		s.must(unless(err != nil, out))
		s.must(mentions(out, "shop_web misses its SLO", "to n3: moved", "Reversed, and kept n3"))
		untouched(s)

		_, err = s.consolidate()()
		s.must(unless(err != nil && mentions(err.Error(), "no node is given up now") == nil, err))
		tune("sleep=0s")
	})
	s.step("a pause stops it", func(s swarm) {
		s.spare()
		s.eventually("the SLO holds again", func() error {
			status := s.settled(s.Nodes[2])
			for _, c := range status.Containers {
				if l, measured := c.Latency.Get(); measured && c.Service == "shop_web" && l.ObservedMS.Or(1e9) < 4000 && l.Slack.Or(-1) > 0 {
					return nil
				}
			}
			return unless(false, status.Containers)
		})
		ended := s.consolidate()
		emptied(s)
		s.trimtab(s.Nodes[0], "pause")
		out, err := ended()
		s.must(unless(err != nil && s.node("n3") == "active {}", out))
		s.must(mentions(out, "Stopped, and kept n3: Trimtab was paused"))
		s.tasks("shop_web", func(tasks []testbed.Task) bool { return len(tasks) == 3 && tasks[2].Node != s.Nodes[2] })
	})
	s.step("a node that the log has lost is made active", func(s swarm) {
		s.docker("node", "update", "--availability", "pause", "--label-add", "trimtab-consolidation=cordoned", "n3")
		s.eventually("n3 is active", func() error { return unless(s.node("n3") == "active {}", s.node("n3")) })
	})
}
