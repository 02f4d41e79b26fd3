package memory

import (
	"testing"
	"time"

	"trimtab/model"
)

func TestWhatCountsAsOutgrown(t *testing.T) {
	now, declared := time.Unix(1e9, 0), model.LimitOf(100*mib)
	known := model.Outgrown{Declared: declared, Held: 200 * mib, At: now.Add(-2 * day)}
	for name, test := range map[string]struct {
		known model.Outgrown
		held  model.Bytes
		want  model.Outgrown
	}{
		"it fits":                 {model.Outgrown{}, 70 * mib, model.Outgrown{}},
		"it nears its limit":      {model.Outgrown{}, 90 * mib, model.Outgrown{Declared: declared, Held: 90 * mib, At: now}},
		"a new peak":              {known, 250 * mib, model.Outgrown{Declared: declared, Held: 250 * mib, At: now}},
		"the old peak again":      {known, 205 * mib, model.Outgrown{Declared: declared, Held: 200 * mib, At: now}},
		"less, so the peak fades": {known, 120 * mib, known},
	} {
		c := model.ContainerReport{Managed: true, Declared: model.Declared{Memory: declared}, Usage: model.Some(model.Usage{Unreclaimable: test.held})}
		if got := NoteOutgrown(now, test.known, &c); got != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if Lapsed(now, known) || !Lapsed(now.Add(6*day), known) {
		t.Error("a peak must last a week")
	}
}

func TestAPeakFromAnotherHostCountsUnderTheSameDeclaredLimit(t *testing.T) {
	for declared, want := range map[model.Bytes]model.Bytes{128 * mib: 300 * mib, 96 * mib: 128 * mib} {
		s := newSim(t, 2)
		g := s.add(0, 128*mib, "memory.max=1g")
		g.Policy.Outgrown = model.Outgrown{Declared: model.LimitOf(declared), Held: 200 * mib}
		s.run(time.Hour)
		between(t, "the limit", g.limit(), want*9/10, want)
	}
}
