package simulate

import "time"

type eventKind uint8

const (
	arrival eventKind = iota
	// due is when a stage is expected to be called.
	due
	// called is a call reaching its stage's machine, and waited is the end of a stage that holds no resource.
	called
	waited
	// progress is the time at which a stage on a machine is due to end. It is void if the machine's version has changed.
	progress
)

type event struct {
	at      time.Duration
	kind    eventKind
	version uint32
	task    *task
	machine *machine
}

// events is a binary heap. container/heap would allocate for each of the millions in a run.
type events []event

func (h *events) push(e event) {
	*h = append(*h, e)
	i := len(*h) - 1
	for ; i > 0 && (*h)[(i-1)/2].at > e.at; i = (i - 1) / 2 {
		(*h)[i] = (*h)[(i-1)/2]
	}
	(*h)[i] = e
}

func (h *events) pop() event {
	first, n := (*h)[0], len(*h)-1
	moved, i := (*h)[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && (*h)[child+1].at < (*h)[child].at {
			child++
		}
		if (*h)[child].at >= moved.at {
			break
		}
		(*h)[i], i = (*h)[child], child
	}
	(*h)[i] = moved
	*h = (*h)[:n]
	return first
}
