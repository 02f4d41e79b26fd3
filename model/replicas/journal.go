package replicas

import (
	"maps"
	"slices"
	"time"
)

// maxNotes bounds the notes in a journal. Coordinators copy them into their histories within a second.
const maxNotes = 32

// Journal is what the cluster state holds of replica scaling. Its methods leave the receiver as it is.
type Journal struct {
	// Records is by service id.
	Records map[string]Record `json:"records,omitempty"`
	// Notes holds the latest, in the order of their times.
	Notes []Note `json:"notes,omitempty"`
}

// Note is a step, or the verdict on one, in words.
type Note struct {
	Time    time.Time `json:"time"`
	Service string    `json:"service"`
	Text    string    `json:"text"`
}

// With returns the journal with a service's record replaced, or removed if it is zero, and with some notes on that service.
func (j Journal) With(now time.Time, id, name string, r Record, notes ...string) Journal {
	records := map[string]Record{}
	maps.Copy(records, j.Records)
	if records[id] = r; r == (Record{}) {
		delete(records, id)
	}
	all := slices.Clip(j.Notes)
	for _, text := range notes {
		// Readers go by the time to tell which notes are new, and an earlier coordinator's clock may have been ahead.
		if n := len(all); n > 0 && !now.After(all[n-1].Time) {
			now = all[n-1].Time.Add(time.Microsecond)
		}
		all = append(all, Note{now, name, text})
	}
	return Journal{records, all[max(len(all)-maxNotes, 0):]}
}
