package advice

import (
	"strings"
	"testing"

	"trimtab/model"
)

func TestAFreezeNamesWhatItMayKill(t *testing.T) {
	pause, restore := Freeze{}, Freeze{Restore: true}
	pin := func(mib model.Bytes) Freeze { return Freeze{At: model.Some(mib * model.MiB)} }
	for name, test := range map[string]struct {
		Freeze
		// In MiB. A limit of zero is none.
		held, peak, limit, declared model.Bytes
		killed, unmanaged           bool
		want                        string
	}{
		"room to spare":              {Freeze: pause, held: 30, peak: 40, limit: 100, declared: 100},
		"near":                       {Freeze: pause, held: 70, limit: 100, declared: 100, want: "at 70 MiB of 100 MiB"},
		"near, but not managed":      {Freeze: pause, held: 95, limit: 100, declared: 100, unmanaged: true},
		"no limit":                   {Freeze: pause, held: 900, peak: 900, killed: true},
		"near before":                {Freeze: pause, held: 10, peak: 90, limit: 100, declared: 100, want: "lately held 90 MiB"},
		"killed":                     {Freeze: pause, held: 10, limit: 100, declared: 100, killed: true, want: "lately OOM-killed"},
		"grown, with room now":       {Freeze: pause, held: 10, peak: 120, limit: 300, declared: 100, want: "declared 100 MiB of memory if it is replaced"},
		"raised by a label":          {Freeze: pause, held: 10, peak: 20, limit: 300, declared: 100},
		"restored to near":           {Freeze: restore, held: 70, limit: 300, declared: 100, want: "against a declared limit of 100 MiB"},
		"restored to below its peak": {Freeze: restore, held: 10, peak: 120, limit: 300, declared: 100, want: "limit of 100 MiB, and its service lately held 120 MiB"},
		"restored with room":         {Freeze: restore, held: 10, peak: 20, limit: 300, declared: 100},
		"pinned near":                {Freeze: pin(100), held: 70, limit: 300, declared: 300, want: "at 70 MiB of 100 MiB"},
		"pinned well above a kill":   {Freeze: pin(400), held: 90, peak: 100, limit: 100, declared: 100, killed: true},
	} {
		limit := func(mib model.Bytes) (l model.Limit[model.Bytes]) {
			if mib > 0 {
				l = model.LimitOf(mib * model.MiB)
			}
			return l
		}
		c := model.ContainerReport{
			Name: "web", Managed: !test.unmanaged, Limits: model.Limits{Memory: limit(test.limit)}, Declared: model.Declared{Memory: limit(test.declared)},
			Usage: model.Some(model.Usage{Unreclaimable: test.held * model.MiB}),
		}
		if test.killed {
			c.Problems = []model.Problem{{Code: model.ProblemOOMKill}}
		}
		if got := test.Risk(&c, test.peak*model.MiB); (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
