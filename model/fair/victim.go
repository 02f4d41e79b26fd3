package fair

import "trimtab/model"

// established is the weight that a newcomer needs in order to evict a busier entry of a sender that holds far more of
// the table. A path that was asked for only once or twice never does.
const established = 3

// Entry is an entry of a bounded table, or a newcomer to one.
type Entry struct {
	Sender model.Sender
	// Size is how much of the table the entry takes, and Weight how often it was seen.
	Size   int
	Weight float64
	// Arrival breaks ties, so that the order of the entries does not matter: the lowest is evicted.
	Arrival int64
}

func (e Entry) before(other Entry) bool {
	return e.Weight < other.Weight || e.Weight == other.Weight && e.Arrival < other.Arrival
}

// clearlyBusier has a margin, without which equally busy entries would keep replacing
// each other. Seen twice beats once, 4 times beats twice, and 126 times beats 100.
func (e Entry) clearlyBusier(other Entry) bool { return e.Weight > 1.25*other.Weight+0.5 }

// Victim returns the index of the entry to evict from a full table for a newcomer, if there is one.
//
// The least busy entry is evicted if the newcomer is clearly busier. Entries of a sender that holds less than the
// newcomer's sender are spared, since a flood can make its names as busy as it likes. For the same reason, a sender
// that holds under half as much as the heaviest may evict one of that sender's entries without being busier.
func Victim(entries []Entry, newcomer Entry) (index int, found bool) {
	held := map[model.Sender]int{}
	for _, e := range entries {
		held[e.Sender] += e.Size
	}
	own, most := held[newcomer.Sender], 0
	for _, size := range held {
		most = max(most, size)
	}
	leastBusy := func(holding int) int {
		least := -1
		for i, e := range entries {
			if (least < 0 || e.before(entries[least])) && held[e.Sender] >= holding {
				least = i
			}
		}
		return least
	}
	if index = leastBusy(own); index < 0 {
		return 0, false
	}
	if newcomer.clearlyBusier(entries[index]) {
		return index, true
	}
	index = leastBusy(most)
	return index, 2*(own+newcomer.Size) <= most && newcomer.Weight >= min(entries[index].Weight, established)
}
