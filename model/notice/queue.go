package notice

import (
	"slices"

	"trimtab/model/incident"
)

// MaxQueued bounds the incidents that wait for one receiver.
const MaxQueued = 500

// Merge adds news to a receiver's queue, and changes neither. An end takes the place of a beginning
// that still waits, so the receiver hears of that incident once. Past MaxQueued the oldest are dropped.
func Merge(queue, news []incident.Incident) (merged []incident.Incident, dropped int) {
	merged = slices.Clone(queue)
	for _, in := range news {
		if at := index(merged[:len(queue)], in.ID); at >= 0 {
			in.Announced = merged[at].Announced
			merged[at] = in
		} else {
			merged = append(merged, in)
		}
	}
	dropped = max(0, len(merged)-MaxQueued)
	return merged[dropped:], dropped
}

// Admit picks the news to announce, given the queue of each receiver and whether all of them are failing.
// What is announced lives only in those queues, where a crash would lose it. So while nobody could be
// told, news stays in the durable record, except for an end that replaces a queued beginning.
func Admit(news []incident.Incident, queues [][]incident.Incident, allFailing bool) []incident.Incident {
	if !allFailing {
		return news
	}
	return slices.DeleteFunc(slices.Clone(news), func(in incident.Incident) bool {
		return !slices.ContainsFunc(queues, func(queue []incident.Incident) bool { return index(queue, in.ID) >= 0 })
	})
}

func index(list []incident.Incident, id uint64) int {
	return slices.IndexFunc(list, func(in incident.Incident) bool { return in.ID == id })
}
