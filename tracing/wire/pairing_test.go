package wire

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

// player plays simulated connections to the real filter, on a clock of its own.
type player struct {
	clock
	*script
}

func newPlayer(t testing.TB) player {
	c := newClock(t)
	return player{c, newScript(t, c.recorder)}
}

// play interleaves the events from a start time. It returns the timings by the server's port, and leaves the tables empty.
// They have every request that was unanswered at any reading, and there is a reading before each event that follows a stall.
func (p player) play(start time.Duration, events []event) map[uint16]*model.Timings {
	seen := map[uint16]*model.Timings{port: {}, port + 1: {}}
	add := func(port uint16, t model.Timings) {
		all := seen[port]
		all.Succeeded, all.Failed, all.Unanswered = append(all.Succeeded, t.Succeeded...), append(all.Failed, t.Failed...), append(all.Unanswered, t.Unanswered...)
		all.Unpaired, all.Refused = append(all.Unpaired, t.Unpaired...), all.Refused+t.Refused
	}
	read := func(at time.Duration) {
		packets := must(p.readAt(monotonic(start + at)))[p.tap]
		for _, on := range packets.Ports {
			add(cmp.Or(on.Port, port), on.Timings)
		}
		for _, call := range packets.Calls {
			add(call.Peer.Port(), call.Timings)
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	last := map[ends]time.Duration{}
	for _, e := range events {
		if e.at-last[e.ends] >= stall {
			read(e.at)
		}
		last[e.ends] = e.at
		p.set(start + e.at)
		p.send(e.segment)
	}
	end := events[len(events)-1].at
	read(end + stall)
	read(end + 2*forgetOpenAfter)
	return seen
}

// binsOf returns the bin of each duration, from the longest.
func binsOf(durations []time.Duration) (all []int) {
	for _, d := range durations {
		all = append(all, binOf(uint32(d.Microseconds())))
	}
	slices.SortFunc(all, func(a, b int) int { return b - a })
	return all
}

func durationsOf(h model.Histogram) (all []time.Duration) {
	for _, bin := range h {
		all = append(all, slices.Repeat([]time.Duration{bin.Duration}, bin.Count)...)
	}
	return all
}

// judge compares what the filter reported with the truth. On a sound network they are the same. On a damaged one
// requests may be missing, but none may be slower, failed or unanswered that was not.
func (n *network) judge(got *model.Timings) error {
	truth, refused := n.truth(), 0
	if n.died > 0 && n.dialogue.protocol == "HTTP2" { // It may have been a stream, so it has no latency.
		truth[fails], refused = truth[fails][:len(truth[fails])-1], 1
	}
	agrees := func(got model.Histogram, want []time.Duration) bool {
		have, truly := binsOf(durationsOf(got)), binsOf(want)
		if !n.damaged {
			return slices.Equal(have, truly)
		}
		for i, bin := range have {
			if i >= len(truly) || bin > truly[i] {
				return false
			}
		}
		return true
	}
	if agrees(got.Succeeded, truth[succeeds]) && agrees(got.Failed, truth[fails]) && len(got.Unanswered) == 0 &&
		(got.Refused == refused || n.damaged && got.Refused == 0) {
		return nil
	}
	var trace strings.Builder
	for _, e := range n.events {
		fmt.Fprintf(&trace, "\n%10v server=%-5v flags=%05b seq=%d ack=%d bytes=%d-%d %.48q", e.at, e.byServer, e.flags,
			int32(e.seq-n.halves[e.byServer].seq(0)), int32(e.ack-n.halves[!e.byServer].seq(0)), len(e.text), e.truncated, e.text)
	}
	return fmt.Errorf("%s, damaged: %v, calling: %v: got %+v, want the successes %v and failures %v from%s",
		n.dialogue.protocol, n.damaged, n.calling, *got, truth[succeeds], truth[fails], &trace)
}

// pair plays a connection of one protocol beside a sound one of any, which must be timed exactly whatever befalls the first.
func (p player) pair(c choose, damaged bool) error {
	n := newNetwork(newDialogue(c), port, damaged)
	neighbour := newNetwork(newDialogue(c), port+1, false)
	// The filter's clock wraps after 2³² µs.
	start := oneOf(c, time.Minute, 1<<32*time.Microsecond-time.Duration(c(256))*100*tick)
	seen := p.play(start, slices.Concat(n.events, neighbour.events))
	return cmp.Or(n.judge(seen[port]), neighbour.judge(seen[port+1]))
}

// checkPairing tries the first seeds. FuzzPairing goes on from there.
func checkPairing(t *testing.T, damaged bool) {
	t.Parallel()
	p := newPlayer(t)
	for seed := range uint64(150) {
		if err := p.pair(rand.New(rand.NewPCG(seed, 0)).IntN, damaged); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestSegmentBoundariesChangeNoRequest(t *testing.T) { checkPairing(t, false) }

func TestDamageInventsNothingAndSparesOtherConnections(t *testing.T) { checkPairing(t, true) }

// FuzzPairing takes each byte for a choice. Those after the last byte follow from the seed.
func FuzzPairing(f *testing.F) {
	p := newPlayer(f)
	f.Fuzz(func(t *testing.T, seed uint64, choices []byte) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := choose(func(n int) int {
			if len(choices) == 0 {
				return random.IntN(n)
			}
			choice := int(choices[0]) % n
			choices = choices[1:]
			return choice
		})
		if err := p.pair(c, !c.sometimes(4)); err != nil {
			t.Fatal(err)
		}
	})
}
