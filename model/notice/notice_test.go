package notice

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/incident"
)

var night = time.Date(2026, 3, 4, 3, 0, 0, 0, time.UTC)

func began(id uint64, service string) incident.Incident {
	return incident.Incident{ID: id, Service: service, Kind: incident.SLOMiss, Began: night, Summary: service + ": p99 840 ms against 200 ms."}
}

func ended(in incident.Incident, told incident.Stage) incident.Incident {
	in.Ended, in.Announced = model.Some(night.Add(time.Minute)), told
	return in
}

func causedBy(in incident.Incident, cause uint64) incident.Incident {
	in.CausedBy = cause
	return in
}

func list(incidents ...incident.Incident) []incident.Incident { return incidents }

func storm(n int) (queue []incident.Incident) {
	for i := range uint64(n) {
		queue = append(queue, began(i+1, fmt.Sprint("s", i+1)))
	}
	return queue
}

func TestCompose(t *testing.T) {
	const slow = ": p99 840 ms against 200 ms."
	api, web, edge := began(1, "shop_api"), causedBy(began(2, "shop_web"), 1), causedBy(began(3, "edge"), 2)
	node := incident.Incident{ID: 9, Node: "w2", Kind: incident.NodeGone, Began: night, Summary: "w2: gone."}
	for name, c := range map[string]struct {
		queue       []incident.Incident
		after       time.Duration
		title, body string
	}{
		"a beginning":       {list(api), 0, "shop_api slo-miss", "shop_api" + slow},
		"an end":            {list(ended(api, incident.BeginningAnnounced)), 0, "shop_api slo-miss ended", "Ended: shop_api" + slow},
		"both at once":      {list(ended(api, incident.Unannounced)), 0, "shop_api slo-miss ended", "Began and ended: shop_api" + slow},
		"a late beginning":  {list(api), time.Hour, "shop_api slo-miss", "Began Mar 4 03:00 UTC: shop_api" + slow},
		"a late end":        {list(ended(api, incident.BeginningAnnounced)), time.Hour, "shop_api slo-miss ended", "Ended Mar 4 03:01 UTC: shop_api" + slow},
		"a chain of calls":  {list(edge, web, api), 0, "shop_api slo-miss", "shop_api" + slow + " Callers affected: edge, shop_web."},
		"a caller alone":    {list(web), 0, "shop_web slo-miss", "shop_web" + slow},
		"a circle of blame": {list(causedBy(api, 2), web), 0, "2 incidents", "shop_api" + slow + "\nshop_web" + slow},
		"a caller that outlasts its callee": {
			list(ended(api, incident.BeginningAnnounced), web), 0, "2 incidents, of which 1 ended", "shop_web" + slow + "\nEnded: shop_api" + slow,
		},
		"a storm with a lost node": {
			append(storm(7), node), 0, "8 incidents",
			"w2: gone.\ns1" + slow + "\ns2" + slow + "\ns3" + slow + "\ns4" + slow + "\nAnd 3 more: s5, s6, s7. See trimtab incidents.",
		},
	} {
		if got, want := Compose(night.Add(c.after), "m1", c.queue), (Message{"Trimtab on m1: " + c.title, c.body}); got != want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
	}
}

func TestPlain(t *testing.T) {
	for text, want := range map[string]string{
		"shop_api-2.1: 5% (nginx:1.27) at 03:00; größer": "shop_api-2.1: 5% (nginx:1.27) at 03:00; größer",
		"a <b>x</b> &lt;":             "a ＜b＞x＜/b＞ ＆lt;",
		"a @everyone <!here> #ops":    "a ＠everyone ＜!here＞ ＃ops",
		"a *b* _c_ d__e `f` ~g~ ||h":  "a ＊b＊ ＿c＿ d＿＿e 'f' ～g～ ｜｜h",
		"a [b](https://example.org)":  "a ［b］(https：//example.org)",
		"/poll a\r\nBcc: b\u202e\x1b": "／poll a Bcc: b",
	} {
		if got := plain(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestAnyMessageIsShortPlainAndCountsEveryIncident(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching("[a_<@*`\\n é]{0,300}"), rapid.StringMatching("[a-z ]{200,700}"))
	markup := regexp.MustCompile("[<>&@#*`~|\\[\\]\\\\\r\x00]|://")
	rapid.Check(t, func(t *rapid.T) {
		queue := storm(rapid.IntRange(1, 12).Draw(t, "incidents"))
		for i := range queue {
			queue[i].Service, queue[i].Summary = text.Draw(t, "name"), text.Draw(t, "summary")
			queue[i].CausedBy = rapid.Uint64Range(0, 24).Draw(t, "cause")
			if rapid.Bool().Draw(t, "ended") {
				queue[i] = ended(queue[i], incident.Unannounced)
			}
		}
		m := Compose(night.Add(time.Hour), text.Draw(t, "host"), queue)
		if len(m.Title) > maxTitleBytes || len(m.Body) > maxBodyBytes || strings.Count(m.Body, "\n") > maxSummaries || !strings.HasPrefix(m.Body, "Began") {
			t.Fatalf("%q is out of shape", m)
		}
		if all := m.Title + " " + m.Body; markup.MatchString(all) || !utf8.ValidString(all) || strings.Contains(m.Title, "\n") {
			t.Fatalf("%q is not plain", m)
		}
		grouped := slices.Concat(groupByCause(queue)...)
		if len(grouped) != len(queue) || slices.ContainsFunc(queue, func(in incident.Incident) bool { return index(grouped, in.ID) < 0 }) {
			t.Fatalf("the groups hold %v", grouped)
		}
	})
}

func TestMerge(t *testing.T) {
	api, web := began(1, "api"), began(2, "web")
	queue := list(api, web)
	got, dropped := Merge(queue, list(ended(api, incident.BeginningAnnounced), ended(began(3, "db"), incident.BeginningAnnounced)))
	want := list(ended(api, incident.Unannounced), web, ended(began(3, "db"), incident.BeginningAnnounced))
	if fmt.Sprint(got) != fmt.Sprint(want) || dropped != 0 || queue[0].Ended.Known() {
		t.Errorf("got %v, and dropped %d", got, dropped)
	}
	if got, _ = Merge(list(ended(api, incident.BeginningAnnounced)), list(api)); len(got) != 0 {
		t.Errorf("a relapse left %v", got)
	}
	if got, dropped = Merge(nil, storm(MaxQueued+2)); len(got) != MaxQueued || dropped != 2 || got[0].ID != 3 {
		t.Errorf("a full queue holds %d from id %d, and dropped %d", len(got), got[0].ID, dropped)
	}
}

func TestWhatIsAnnounced(t *testing.T) {
	api, web := began(1, "api"), began(2, "web")
	news, queues := list(ended(api, incident.BeginningAnnounced), web), [][]incident.Incident{{api}}
	for name, c := range map[string]struct{ got, want []incident.Incident }{
		"while a receiver works":   {Admit(night, news, queues, false), news},
		"held for too long":        {Admit(night.Add(incident.NewsFor), news, nil, true), news[:1]},
		"held for a while":         {Admit(night.Add(2*time.Minute), news, nil, true), nil},
		"while all fail":           {Admit(night, news, queues, true), news[:1]},
		"turned on before the end": {Since(night.Add(time.Second), news), news},
		"turned on after that end": {Since(night.Add(time.Hour), list(ended(api, incident.Unannounced), web)), news[1:]},
		"an end that is awaited":   {Since(night.Add(time.Hour), news), news},
	} {
		if fmt.Sprint(c.got) != fmt.Sprint(c.want) {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}

// announcements polls a pacer each second, and returns the seconds at which it announced.
func announcements(seconds int, arrives func(second int) bool) (at []int) {
	var p Pacer
	waiting := 0
	for s := range seconds {
		if arrives(s) {
			waiting++
		}
		if now := night.Add(time.Duration(s) * time.Second); p.Due(now, storm(waiting)) {
			p.Announced(now)
			at, waiting = append(at, s), 0
		}
	}
	return at
}

func TestPacer(t *testing.T) {
	for name, c := range map[string]struct{ news, want []int }{
		"no news":            {},
		"one incident":       {[]int{10}, []int{14}},
		"three in a row":     {[]int{10, 13, 16}, []int{20}},
		"two that are apart": {[]int{10, 20}, []int{14, 24}},
	} {
		if got := announcements(60, func(s int) bool { return slices.Contains(c.news, s) }); !slices.Equal(got, c.want) {
			t.Errorf("%s: announced at %v, want %v", name, got, c.want)
		}
	}
	if got, want := announcements(260, func(int) bool { return true }), []int{15, 31, 47, 63, 79, 95, 135, 195, 255}; !slices.Equal(got, want) {
		t.Errorf("an endless storm: announced at %v, want %v", got, want)
	}
}

func TestNewsWaitsAMinuteAtMostAndMessagesAreFew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const minutes = 10
		news := rapid.SliceOf(rapid.IntRange(0, (minutes-1)*60-1)).Draw(t, "news")
		at := announcements(minutes*60, func(s int) bool { return slices.Contains(news, s) })
		for _, s := range news {
			if next, _ := slices.BinarySearch(at, s); next == len(at) || at[next]-s > 60 {
				t.Fatalf("the news of second %d waited; messages went at %v", s, at)
			}
		}
		if len(at) > burst+minutes {
			t.Fatalf("%d messages", len(at))
		}
	})
}
