package notice

import (
	"slices"
	"time"

	"trimtab/model/incident"
)

// MaxQueued bounds the incidents that wait for one receiver.
const MaxQueued = 500

// Merge adds news to a receiver's queue, and changes neither. An end takes the place of a beginning
// that still waits, so the receiver hears of that incident once. A relapse cancels an end that still waits.
// Past MaxQueued the oldest are dropped.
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
	merged = slices.DeleteFunc(merged, func(in incident.Incident) bool { return in.Announced == in.Stage() })
	dropped = max(0, len(merged)-MaxQueued)
	return merged[dropped:], dropped
}

// Admit picks the news to announce, given the queue of each receiver and whether all of them are failing.
// What is announced lives only in those queues, where a crash would lose it. So while nobody could be
// told, news stays in the durable record, unless it updates what is queued, or the record will soon cease to offer it.
func Admit(now time.Time, news []incident.Incident, queues [][]incident.Incident, allFailing bool) []incident.Incident {
	if !allFailing {
		return news
	}
	return slices.DeleteFunc(slices.Clone(news), func(in incident.Incident) bool {
		queued := slices.ContainsFunc(queues, func(queue []incident.Incident) bool { return index(queue, in.ID) >= 0 })
		return !queued && now.Sub(in.Ended.Or(now)) < incident.NewsFor/2
	})
}

func index(list []incident.Incident, id uint64) int {
	return slices.IndexFunc(list, func(in incident.Incident) bool { return in.ID == id })
}
