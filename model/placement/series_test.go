package placement

import (
	"encoding/json"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// bursty uses 0.4 cores in 4 seconds of 12, and 0.1 in the others.
func bursty(second int) model.Cores {
	if second%12 < 4 {
		return 0.4
	}
	return 0.1
}

// peakOf returns the peak of the first demand, in the window of all.
func peakOf(now time.Time, all ...*Demand) model.Cores {
	window := NewWindow(now, all)
	load := all[0].Load(&window, 1).Or(Load{})
	return load.maxima().peak()
}

func near(got, want model.Cores) bool { return got > 0.98*want && got < 1.02*want }

func TestTheWindowGrowsToADay(t *testing.T) {
	for observedFor, want := range map[time.Duration]time.Duration{
		time.Minute: 0, 5 * time.Minute: 5 * time.Minute, 50 * time.Minute: 510 * time.Second, time.Hour: time.Hour, 25 * time.Hour: 24 * time.Hour,
	} {
		d, now := observed(int(observedFor.Seconds()), 1, bursty), midnight.Add(observedFor)
		if span := NewWindow(now, []*Demand{d}).Span; (span-want).Abs() > want/50 || want > 0 && !near(peakOf(now, d), 0.4) {
			t.Errorf("after %v it spans %v, with a peak of %v", observedFor, span, peakOf(now, d))
		}
	}
}

func TestADayIsObservedOnlyOnceItsBurstsAreSampled(t *testing.T) {
	const day = 24 * time.Hour
	for _, test := range []struct{ span, watched, want time.Duration }{
		{0, 9 * day, 0}, {2 * time.Hour, 9 * day, 2 * time.Hour}, {2 * time.Hour, 5 * time.Hour, 5 * time.Hour}, {day, 9 * day, 9 * day},
	} {
		if got := (&Window{Span: test.span}).Observed(test.watched); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestWaitingForCPUIsDemand(t *testing.T) {
	for _, test := range []struct {
		name  string
		usage model.Usage
		want  model.Cores
	}{
		{"no wait is known", model.Usage{CPU: 0.2}, 0.2},
		{"on a full host", model.Usage{CPU: 0.2, CPUPressure: model.Some(0.5)}, 0.3},
		{"for its own quota", model.Usage{CPU: 0.2, CPUPressure: model.Some(0.5), Throttled: 1}, 0.2},
		{"an idle task", model.Usage{CPU: 0.002, CPUPressure: model.Some(1.0)}, 0.004},
	} {
		var d Demand
		now := midnight
		for ; now.Sub(midnight) < 2*time.Minute; now = now.Add(time.Second) {
			d.Observe(now, &model.ContainerReport{Usage: model.Some(test.usage)}, 1)
		}
		if got := peakOf(now, &d); !near(got, test.want) {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}

func TestANewServiceCountsAtItsPeakThroughout(t *testing.T) {
	old, young, now := observed(3600, 1, bursty), new(Demand), midnight.Add(time.Hour)
	for second := 3400; second < 3600; second++ {
		young.Observe(midnight.Add(time.Duration(second)*time.Second), &model.ContainerReport{Usage: model.Some(model.Usage{CPU: bursty(second)})}, 1)
	}
	window := NewWindow(now, []*Demand{old, old, young})
	for part, read := range young.Load(&window, 2).Or(Load{}).Samples {
		for _, sample := range read {
			if !near(sample.cores(), 0.2) {
				t.Fatalf("part %d of each of two replicas is %v", part, read)
			}
		}
	}
}

func TestStoredDemandOpens(t *testing.T) {
	stored, err := json.Marshal(observed(600, 1, bursty))
	if err != nil {
		t.Fatal(err)
	}
	const withoutSeries = `{"hours":[{"mean":0.25,"p50":0.2,"p99":0.5,"memory":1048576}],"open":{"last":"2026-06-01T00:09:59Z","watched":0,"samples":0,"sum":0,"steps":null,"memory":0}}`
	for text, want := range map[string]model.Cores{string(stored): 0.4, withoutSeries: 0.25} {
		var d Demand
		if err := json.Unmarshal([]byte(text), &d); err != nil || !near(peakOf(midnight.Add(600*time.Second), &d), want) {
			t.Errorf("%.60s: got a peak of %v (%v)", text, peakOf(midnight.Add(600*time.Second), &d), err)
		}
	}
}

func TestASeriesKeepsEachSampleInItsSlotWhateverTheClockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r resolution
		want, slot := map[int64]millicores{}, int64(1_000_000)
		for i, jump := range rapid.SliceOf(rapid.SampledFrom([]int64{1, 1, 1, 2, 100, 255, 256, 10_000, 0, -1, -100, -10_000})).Draw(t, "jumps") {
			slot += jump
			for kept := range want {
				if kept > slot || kept <= slot-samples {
					delete(want, kept)
				}
			}
			r.put(slot, millicores(i))
			want[slot] = millicores(i)
		}
		for at := slot - 2*samples; at < slot+samples; at++ {
			if sample, kept := want[at]; len(r.Samples) > samples || kept && r.at(at) != sample || !kept && r.at(at) != missing {
				t.Fatalf("slot %d has %d, of %d samples; want %v", at, r.at(at), len(r.Samples), want)
			}
		}
	})
}
