package election

import (
	"testing"
	"time"
)

// firstClaim returns the second at which a candidate first claims, or -1.
func firstClaim(c *Candidate, from int, s Observation) int {
	for second := range 2000 {
		if c.ShouldClaim(time.Unix(int64(from+second), 0), s) {
			return second
		}
	}
	return -1
}

func TestWhoClaims(t *testing.T) {
	for name, test := range map[string]struct {
		seen Observation
		want int
	}{
		"the leader, at once":          {Observation{Leads: true, Epoch: 5}, 0},
		"the leader, from a standby":   {Observation{Leads: true, Epoch: 5, Heard: true}, 0},
		"not the holder":               {Observation{Leads: true, Epoch: 5, Holds: true}, -1},
		"not while the holder answers": {Observation{Epoch: 5, Heard: true}, -1},
		"the first standby":            {Observation{Epoch: 5}, 3},
		"the second, a little later":   {Observation{Epoch: 5, Rank: 1}, 4},
	} {
		if got := firstClaim(new(Candidate), 1, test.seen); got != test.want {
			t.Errorf("%s: claimed at %d s, want %d", name, got, test.want)
		}
	}
}

func TestOfTwoThatCannotHearEachOtherTheOneWithFewerAgentsBacksOff(t *testing.T) {
	for name, test := range map[string]struct {
		seen  Observation
		waits []int
	}{
		"a standby with as many": {Observation{}, []int{3, 12, 48, 192, 768, 768}},
		"a leader with as many":  {Observation{Leads: true}, []int{0, 0, 0}},
		"a standby with more":    {Observation{MoreAgents: 1}, []int{3, 3, 3}},
		"a leader with fewer":    {Observation{Leads: true, MoreAgents: -1}, []int{0, 12, 48}},
	} {
		var c Candidate
		now, s := 1, test.seen
		for _, want := range test.waits {
			s.Epoch += 2
			got := firstClaim(&c, now, s)
			if got != want {
				t.Fatalf("%s: claimed after %d s, want %d", name, got, want)
			}
			c.ShouldClaim(time.Unix(int64(now+got+1), 0), Observation{Epoch: s.Epoch + 1, Holds: true})
			now += got + 2
		}
		c.ShouldClaim(time.Unix(int64(now), 0), Observation{Epoch: s.Epoch, Heard: true})
		if got := firstClaim(&c, now, s); got != test.waits[0] {
			t.Errorf("%s: after hearing the other again, claimed after %d s", name, got)
		}
	}
}
