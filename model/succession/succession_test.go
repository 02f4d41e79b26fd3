package succession

import (
	"testing"
	"time"
)

// firstClaim returns the second at which an heir first claims, or -1.
func firstClaim(h *Heir, from int, s Sight) int {
	for second := range 2000 {
		if h.Claims(time.Unix(int64(from+second), 0), s) {
			return second
		}
	}
	return -1
}

func TestWhoClaims(t *testing.T) {
	for name, test := range map[string]struct {
		sight Sight
		want  int
	}{
		"the leader, at once":          {Sight{Leads: true, Epoch: 5}, 0},
		"the leader, from a stand-in":  {Sight{Leads: true, Epoch: 5, Heard: true}, 0},
		"not the holder":               {Sight{Leads: true, Epoch: 5, Holds: true}, -1},
		"not while the holder answers": {Sight{Epoch: 5, Heard: true}, -1},
		"the first stand-in":           {Sight{Epoch: 5}, 3},
		"the second, a little later":   {Sight{Epoch: 5, Rank: 1}, 4},
	} {
		if got := firstClaim(new(Heir), 1, test.sight); got != test.want {
			t.Errorf("%s: claimed at %d s, want %d", name, got, test.want)
		}
	}
}

func TestOfTwoThatCannotHearEachOtherTheOneWithFewerAgentsBacksOff(t *testing.T) {
	for name, test := range map[string]struct {
		sight Sight
		waits []int
	}{
		"a stand-in with as many": {Sight{}, []int{3, 12, 48, 192, 768, 768}},
		"a leader with as many":   {Sight{Leads: true}, []int{0, 0, 0}},
		"a stand-in with more":    {Sight{MoreAgents: 1}, []int{3, 3, 3}},
		"a leader with fewer":     {Sight{Leads: true, MoreAgents: -1}, []int{0, 12, 48}},
	} {
		var h Heir
		now, s := 1, test.sight
		for _, want := range test.waits {
			s.Epoch += 2
			got := firstClaim(&h, now, s)
			if got != want {
				t.Fatalf("%s: claimed after %d s, want %d", name, got, want)
			}
			h.Claims(time.Unix(int64(now+got+1), 0), Sight{Epoch: s.Epoch + 1, Holds: true})
			now += got + 2
		}
		h.Claims(time.Unix(int64(now), 0), Sight{Epoch: s.Epoch, Heard: true})
		if got := firstClaim(&h, now, s); got != test.waits[0] {
			t.Errorf("%s: after hearing the other again, claimed after %d s", name, got)
		}
	}
}
