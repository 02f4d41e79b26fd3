package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/notice"
)

// The messages are the product's own, so that a change of its wording cannot blind the rule.
func TestANotificationMayNotComeTwice(t *testing.T) {
	now := time.Now()
	killed := func(id uint64, name string) incident.Incident {
		return incident.Incident{ID: id, Service: name, Kind: incident.OOMKill, Began: now, Summary: name + ": killed for lack of memory."}
	}
	open := killed(1, "doomed7")
	unheard := open
	unheard.Ended = model.Some(now)
	over := unheard
	over.Announced = incident.BeginningAnnounced
	message := func(queue ...incident.Incident) string { return notice.Compose(now, "n1", queue).Body }
	var storm []incident.Incident
	for i := range uint64(6) {
		storm = append(storm, killed(2+i, fmt.Sprint("hopeless", i)))
	}
	beginning, end, both, listed := message(open), message(over), message(unheard), message(append(storm, open)...)

	for name, test := range map[string]struct {
		messages []string
		twice    bool
	}{
		"a beginning and an end":    {[]string{beginning, end}, false},
		"both at once":              {[]string{both}, false},
		"a name in a list":          {[]string{listed, end}, false},
		"a longer name":             {[]string{beginning, message(killed(9, "doomed77"))}, false},
		"a service that may recur":  {[]string{message(storm...), message(storm...)}, false},
		"two beginnings":            {[]string{beginning, message(storm[0], open)}, true},
		"two ends":                  {[]string{end, end}, true},
		"both, after the beginning": {[]string{beginning, both}, true},
		"a list, and then both":     {[]string{listed, beginning, end}, true},
	} {
		if got := repeated(test.messages); (len(got) > 0) != test.twice {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestNoIncidentMayBeLostOrDoubled(t *testing.T) {
	type list = []incident.Incident
	first := incident.Incident{ID: 1, Service: "web", Kind: incident.SLOMiss, Began: time.Unix(1, 0)}
	second, ended, redated, otherKind := first, first, first, first
	second.ID, ended.Ended, redated.Began = 2, model.Some(time.Unix(2, 0)), time.Unix(2, 0)
	otherKind.ID, otherKind.Kind = 3, incident.Errors
	for _, test := range []struct {
		now  list
		want string
	}{
		{list{first, otherKind}, "<nil>"},
		{list{ended, second}, "<nil>"},
		{nil, "is missing"},
		{list{second}, "is missing"},
		{list{redated}, "is missing"},
		{list{first, second}, "repeats"},
	} {
		if got := fmt.Sprint(lostOrDoubled(list{first}, test.now)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
