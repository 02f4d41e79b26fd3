package fair

import (
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestUsageAgreesWithAPlainCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var u Usage[int]
		held := map[model.Sender]int{}
		for range rapid.IntRange(1, 100).Draw(t, "steps") {
			sender := model.Sender(rapid.IntRange(0, 5).Draw(t, "sender"))
			change := rapid.IntRange(-held[sender], 9).Draw(t, "change")
			u.Add(sender, change)
			held[sender] += change
			total, most := 0, 0
			for _, n := range held {
				total, most = total+n, max(most, n)
			}
			if u.Total() != total || u.Of(sender) != held[sender] || total > 0 && held[u.Heaviest()] != most {
				t.Fatalf("got %+v, want %v", u, held)
			}
		}
	})
}

func TestFloodsLeaveRoomForOthers(t *testing.T) {
	const capacity = 1000
	var u Usage[int]
	for flood := range model.Sender(5) {
		for u.Admits(flood, capacity) {
			u.Add(flood, 1)
		}
	}
	if u.Of(0) != capacity/2 || !u.Admits(9, capacity) {
		t.Errorf("the first holds %d, and all %d", u.Of(0), u.Total())
	}
}

func TestRecentKeepsTheLatest(t *testing.T) {
	r := Recent[int, int]{Size: 10}
	for i := range 95 {
		r.Put(i, i)
	}
	for i := range 95 {
		if value, found := r.Get(i); i >= 85 && value != i || i < 75 && found {
			t.Errorf("%d: got %d, %v", i, value, found)
		}
	}
}

func TestVictim(t *testing.T) {
	const heavy, light, other, nobody = 1, 2, 3, -1
	entries := []Entry{{heavy, 4, 900, 1}, {heavy, 4, 50, 2}, {light, 1, 5, 3}}
	for name, c := range map[string]struct {
		newcomer Entry
		want     int
	}{
		"a flood spares the lighter sender":   {Entry{heavy, 1, 40, 4}, nobody},
		"and replaces its own":                {Entry{heavy, 1, 70, 4}, 1},
		"but not its equals":                  {Entry{heavy, 1, 51, 4}, nobody},
		"the least busy goes first":           {Entry{other, 1, 7, 4}, 2},
		"a light sender claims its share":     {Entry{light, 1, established, 4}, 1},
		"but not for what it has seldom seen": {Entry{light, 1, established - 1, 4}, nobody},
		"nor past its share":                  {Entry{light, 4, established, 4}, nobody},
	} {
		if got, found := Victim(entries, c.newcomer); found != (c.want != nobody) || found && got != c.want {
			t.Errorf("%s: got %d, %v", name, got, found)
		}
	}
}
