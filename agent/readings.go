package agent

import (
	"fmt"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// maxReadingAge is how far behind the newest a reading may be and still wait for the coordinator.
	maxReadingAge = 30 * time.Second
	// maxWaitingBins bounds the waiting readings at some 8 MiB, which is 12 MiB of JSON and far less once gossip
	// has compressed it. A reading, a port and a peer each count as entryBins.
	maxWaitingBins, entryBins = 500_000, 10
)

// addReadings takes readings that are newer than all that wait.
func (o *outbox) addReadings(readings []model.PacketReading) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepReadings(append(o.readings, readings...))
}

// keepReadings keeps the newest that fit the bounds.
func (o *outbox) keepReadings(readings []model.PacketReading) {
	first, bins := len(readings), 0
	for ; first > 0; first-- {
		r := &readings[first-1]
		if bins += binsOf(r); bins > maxWaitingBins || readings[len(readings)-1].Time.Sub(r.Time) > maxReadingAge {
			o.droppedReadings.Add(int64(first))
			o.lastReadingLoss = time.Now()
			break
		}
	}
	o.readings = slices.Delete(readings, 0, first)
}

func binsOf(r *model.PacketReading) int {
	bins := entryBins
	add := func(t *model.Timings) { bins += entryBins + len(t.Succeeded) + len(t.Failed) + len(t.Unanswered) }
	for i := range r.Ports {
		add(&r.Ports[i].Timings)
	}
	for i := range r.Calls {
		add(&r.Calls[i].Timings)
	}
	return bins
}

// readingLoss tells of readings that were lately dropped, if any were.
func (o *outbox) readingLoss() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.lastReadingLoss) >= lossShownFor {
		return nil
	}
	return fmt.Errorf("%d readings of packets, each a second of one container's requests, were dropped while they waited for the coordinator", o.droppedReadings.Load())
}
