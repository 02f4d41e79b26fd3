package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestWording(t *testing.T) {
	from := Limits{CPU: LimitOf[Cores](0.25)}
	for want, got := range map[string]fmt.Stringer{
		"0.60":                         Cores(0.6),
		"512 B":                        Bytes(512),
		"96 MiB":                       96 * MiB,
		"1.5 GiB":                      1536 * MiB,
		"20mbit":                       Bitrate(20e6),
		"unlimited":                    Limit[Bytes]{},
		"p99.9 4.2 ms against 1000 ms": Latency{SLO: SLO{0.999, time.Second}, Observed: 4200 * time.Microsecond},
		"cpu 0.25 → unlimited: why":    Decision{Knob: KnobCPU, From: from, Reason: "why"},
		"burst 0.00 → 0.10: why":       Decision{Knob: KnobCPU, From: from, To: Limits{CPU: from.CPU, Burst: 0.1}, Reason: "why"},
	} {
		if got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestZeroIsNotUnlimitedInJSON(t *testing.T) {
	want := Limits{Memory: LimitOf(GiB), Swap: LimitOf[Bytes](0)}
	data, err := json.Marshal(want)
	got := Limits{CPU: LimitOf[Cores](1)}
	if err != nil || json.Unmarshal(data, &got) != nil || got != want {
		t.Errorf("%s reads back as %+v (%v)", data, got, err)
	}
}

func TestEveryFieldBelongsToOneKnob(t *testing.T) {
	full := Limits{
		LimitOf[Cores](1), 1, Weight{1, true}, "0", LimitOf(GiB), LimitOf(GiB), LimitOf[Bitrate](8), LimitOf[Bitrate](8), 1,
		NewDiskLimits(map[Device]IO{"8:0": {Reads: 1}}),
	}
	var built Limits
	for i, k := range Knobs() {
		if got := built.Diff(full); !slices.Equal(got, Knobs()[i:]) {
			t.Errorf("before %s they differ in %v", k, got)
		}
		built = built.With(k, full)
	}
	if built != full {
		t.Errorf("the knobs add up to %+v", built)
	}
}

func TestCPUSetsAreCanonical(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cpus := rapid.SliceOf(rapid.IntRange(0, 20)).Draw(t, "cpus")
		set := NewCPUSet(cpus...)
		parsed, err := ParseCPUSet(string(set))
		if err != nil || parsed != set || !slices.Equal(set.CPUs(), slices.Compact(slices.Sorted(slices.Values(cpus)))) {
			t.Fatalf("%v is %q, which parses as %q (%v)", cpus, set, parsed, err)
		}
	})
}

func TestPauses(t *testing.T) {
	now := time.Now()
	pauses := Pauses{}.
		With(Pause{Service: "web"}).
		With(Pause{Service: "web", Restore: true}).
		With(Pause{Until: Some(now.Add(time.Hour))})
	for _, tc := range []struct {
		name            string
		pauses          Pauses
		at              time.Time
		service         string
		paused, restore bool
	}{
		{"restoring wins", pauses, now, "web", true, true},
		{"everything", pauses, now, "db", true, false},
		{"run out", pauses, now.Add(time.Hour), "db", false, false},
		{"one resumed", pauses.Resume("web"), now, "web", true, false},
		{"all resumed", pauses.Resume(""), now, "web", false, false},
	} {
		if p, paused := tc.pauses.Covering(tc.at, "shop_"+tc.service, tc.service); paused != tc.paused || p.Restore != tc.restore {
			t.Errorf("%s: %+v, %v", tc.name, p, paused)
		}
	}
	if left := pauses.Active(now.Add(time.Hour)); len(pauses) != 2 || len(left) != 1 {
		t.Errorf("%d pauses, and %d an hour later", len(pauses), len(left))
	}
}
