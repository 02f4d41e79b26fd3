package sizing

import (
	"testing"
	"time"

	"trimtab/model"
)

func TestUndercut(t *testing.T) {
	for _, test := range []struct {
		name  string
		quota model.Cores
		// use is by tick, oldest first, and the last few of them are throttled.
		use       []model.Cores
		throttled int
		raisedAgo time.Duration
		want      bool
	}{
		{"far below its quota", 1, []model.Cores{1, 1, 0.2, 0.2}, 2, time.Hour, true},
		{"a little below it", 1, []model.Cores{0.7, 0.7, 0.7, 0.7, 0.7, 0.7}, 6, time.Hour, true},
		{"not throttled", 1, []model.Cores{0.2, 0.2, 0.2, 0.2}, 0, time.Hour, false},
		{"at its quota", 1, []model.Cores{1, 1, 1, 1}, 4, time.Hour, false},
		{"one period across two ticks", 1, []model.Cores{0, 0, 0.6, 0.4}, 1, time.Hour, false},
		{"throttled before a raise", 1, []model.Cores{0.2, 0.2, 0.2, 0.2}, 4, Tick, false},
		{"paying off an overrun of the least quota", 0.01, []model.Cores{0.04, 0, 0, 0}, 4, time.Hour, false},
	} {
		c := Container{Current: model.Limits{CPU: model.LimitOf(test.quota)}}
		c.last.Time = time.Unix(1e9, 0)
		c.changes = map[model.Knob]change{model.KnobCPU: {at: c.last.Time.Add(-test.raisedAgo)}}
		for i, use := range test.use {
			tick := cpuTick{use: use}
			if i >= len(test.use)-test.throttled {
				tick.throttled = 1
			}
			c.cpu.push(tick, 0)
		}
		if got := c.Undercut(); got != test.want {
			t.Errorf("%s: Undercut() = %v", test.name, got)
		}
	}
}
