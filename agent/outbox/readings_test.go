package outbox

import (
	"errors"
	"slices"
	"testing"
	"time"

	"trimtab/model"
)

func TestReadingsWaitOutALostReportWithinBounds(t *testing.T) {
	for name, tc := range map[string]struct{ seconds, bins, kept int }{
		"a short outage":    {5, 10, 5},
		"a long one":        {100, 10, 31},
		"very many timings": {10, maxWaitingBins / 4, 3},
	} {
		o, began := New(), time.Now()
		o.Post(&model.Report{})
		var made []time.Time
		for i := range tc.seconds {
			made = append(made, began.Add(time.Duration(i)*time.Second))
			port := model.PortTimings{Timings: model.Timings{Succeeded: make(model.Histogram, tc.bins)}}
			o.AddReadings([]model.PacketReading{{Time: made[i], Packets: model.Packets{Ports: []model.PortTimings{port}}}})
			_, _ = o.Exchange(t.Context(), uplinkFunc(func(model.Report) (model.Policy, error) { return model.Policy{}, errors.New("down") }))
		}
		var arrived []time.Time
		for range 2 {
			_, _ = o.Exchange(t.Context(), uplinkFunc(func(r model.Report) (model.Policy, error) {
				for _, reading := range r.Packets {
					arrived = append(arrived, reading.Time)
				}
				return model.Policy{}, nil
			}))
		}
		lost := tc.seconds - tc.kept
		if !slices.Equal(arrived, made[lost:]) || o.DroppedReadings.Load() != int64(lost) || (o.ReadingLoss() != nil) != (lost > 0) {
			t.Errorf("%s: %d arrive and %d are counted as dropped, with the loss %v", name, len(arrived), o.DroppedReadings.Load(), o.ReadingLoss())
		}
	}
}
