package fair

import "trimtab/model"

// established is the weight from which a newcomer may claim its sender's share of a
// table from a busier entry. Paths that are asked for once or twice never do.
const established = 3

// Entry is an entry of a bounded table, or a newcomer to one.
type Entry struct {
	Sender model.Sender
	// Size is how much of the table the entry takes, and Weight how often it was seen.
	Size   int
	Weight float64
	// Arrival breaks ties, so that the order of the entries does not matter: the lowest gives way.
	Arrival int64
}

func (e Entry) before(other Entry) bool {
	return e.Weight < other.Weight || e.Weight == other.Weight && e.Arrival < other.Arrival
}

// clearlyBusier has a margin, without which equally busy entries would keep replacing
// each other. Seen twice beats once, 4 times beats twice, and 126 times beats 100.
func (e Entry) clearlyBusier(other Entry) bool { return e.Weight > 1.25*other.Weight+0.5 }

// Victim returns the index of the entry that gives way to a newcomer in a full table.
//
// The least busy entry gives way if the newcomer is clearly busier. Entries of a sender that
// holds less than the newcomer's are spared, since a flood can make its names as busy
// as it likes. For the same reason, a sender that holds under half of what the
// heaviest does may take from that one without being busier.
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
