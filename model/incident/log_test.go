package incident

import (
	"testing"
	"time"

	"trimtab/model"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func endedAt(id uint64, at time.Time) Incident {
	return Incident{ID: id, Service: "api", Kind: Down, Began: at, Seen: at, Ended: model.Some(at), Ending: Recovered}
}

func TestTheLogIsBoundedAndKeepsWhatIsOpen(t *testing.T) {
	stored := []Incident{{ID: 1, Service: "db", Kind: Down}, endedAt(2, noon.Add(-keptFor-minute))}
	for id := range uint64(maxKept) {
		stored = append(stored, endedAt(id+3, noon.Add(-31*24*time.Hour)))
	}
	l := newLog(stored)
	l.trim(noon)
	if dropped := l.TakeChanges().Records; len(l.records) != maxKept || len(dropped) != 2 || l.find(1) == nil || l.find(2) != nil || l.find(3) != nil {
		t.Errorf("kept %d, and dropped %v", len(l.records), dropped)
	}
	if shared := l.Shared(noon, nil); len(shared) != 1+leastSharedEnded || shared[0].ID != 1 {
		t.Errorf("shared %d, first %+v", len(shared), shared[0])
	}
	if shared := l.Shared(noon.Add(-31*24*time.Hour), nil); len(shared) != maxShared {
		t.Errorf("shared %d in a storm", len(shared))
	}
	if news := l.Unannounced(noon); len(news) != 1 {
		t.Errorf("%d are news, though only one is not a month old", len(news))
	}
}

func TestACoordinatorThatWasAwayAnnouncesNothingThatItMissed(t *testing.T) {
	l := newLog([]Incident{{ID: 1, Service: "db", Kind: Down, Began: noon, Seen: noon, Announced: BeginningAnnounced}})
	later := endedAt(2, noon)
	later.Announced = EndAnnounced
	l.Follow([]Incident{later})
	if old := l.find(1); old.Open() || old.Ending != Unknown || l.find(2).Summary == "" || len(l.Unannounced(noon)) > 0 {
		t.Errorf("got %+v and %+v", old, l.find(2))
	}
}

func TestAnEndThatIsAnnouncedAfterARelapseDoesNotCount(t *testing.T) {
	l := newLog([]Incident{{ID: 1, Service: "db", Kind: Down, Relapses: 1}})
	if l.Announce(map[uint64]Stage{1: EndAnnounced, 2: EndAnnounced}); len(l.Unannounced(noon)) != 1 {
		t.Errorf("got %+v", l.find(1))
	}
}
