package incident

import (
	"fmt"
	"reflect"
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
	if shared := l.Shared(noon.Add(-31*24*time.Hour), nil); len(shared) != 1+mostSharedEnded {
		t.Errorf("shared %d in a storm", len(shared))
	}
	if news := l.Unannounced(noon); len(news) != 1 {
		t.Errorf("%d are news, though only one is not a month old", len(news))
	}
}

func TestAFailoverAnnouncesNothingAgainHoweverManyAreOpen(t *testing.T) {
	for _, count := range []int{1, mostSharedEnded + 1, 3 * mostSharedEnded} {
		s := newSim(t)
		for i := range count {
			s.crash(s.add(fmt.Sprint("api", i)))
		}
		s.run(2 * opensAfter)
		told := s.announce()
		s.failOver()
		s.run(2 * opensAfter)
		if again := s.announce(); len(told) != count || len(again) > 0 || len(s.all()) != count {
			t.Errorf("of %d, %d were announced and then %d again, and %d are recorded", count, len(told), len(again), len(s.all()))
		}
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
	l := newLog([]Incident{{ID: 1, Service: "db", Kind: Down, Relapses: 1, Announced: BeginningAnnounced}})
	if l.Announce(map[uint64]Stage{1: EndAnnounced, 2: EndAnnounced}); len(l.Unannounced(noon)) != 1 {
		t.Errorf("got %+v", l.find(1))
	}
}

func TestAnEndIsToldHoweverLateItShows(t *testing.T) {
	s := newSim(t)
	api := s.add("api")
	s.crash(api)
	s.run(minute)
	s.announce()
	s.now, api.state = s.now.Add(2*NewsFor), model.StateRunning
	s.restart()
	s.run(2 * minute)
	if news := s.announce(); len(news) != 1 || news[0].Open() {
		t.Errorf("announced %+v of %+v", news, s.all())
	}
}

func TestARestartKeepsTheLaterOfWhatWasStoredAndShared(t *testing.T) {
	open := func(id uint64, seen time.Time, told Stage) Incident {
		return Incident{ID: id, Service: "api", Kind: Down, Began: noon, Seen: seen, Announced: told}
	}
	later := noon.Add(minute)
	l := newLog([]Incident{open(1, later, Unannounced), open(2, noon, Unannounced), open(3, noon, Unannounced), open(4, noon, Unannounced)})
	l.Recall([]Incident{open(1, noon, BeginningAnnounced), open(2, later, Unannounced), endedAt(3, noon), open(5, noon, Unannounced)})
	for at, want := range []Incident{
		open(1, later, BeginningAnnounced), open(2, later, Unannounced), endedAt(3, noon), open(4, noon, Unannounced), open(5, noon, Unannounced),
	} {
		if want.Summary = want.summarize(); !reflect.DeepEqual(*l.records[at], want) {
			t.Errorf("got  %+v\nwant %+v", *l.records[at], want)
		}
	}
}
