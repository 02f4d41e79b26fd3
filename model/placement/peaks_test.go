package placement

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// inTurn is a load that bursts to cpu in one sample of three, and uses a quarter of that in the others.
func inTurn(turn int, cpu model.Cores) model.Optional[Load] {
	load := Flat(Resources{CPU: cpu / 2})
	load.Samples.Fill(func(n int) model.Cores {
		if n%3 == turn {
			return cpu
		}
		return cpu / 4
	})
	return model.Some(load)
}

// taking returns a node for each word, with a service for each letter. Services with the same letter burst together.
func taking(turns string, cpu model.Cores) Cluster {
	words := strings.Fields(turns)
	c, count := Cluster{Nodes: nodes(len(words))}, map[rune]int{}
	for n, word := range words {
		for _, letter := range word {
			count[letter]++
			s := service(string(letter)+strconv.Itoa(count[letter]), 0, c.Nodes[n].ID)
			s.Load = inTurn(int(letter-'x'), cpu)
			c.Services = append(c.Services, s)
		}
	}
	return c
}

// carryOut moves the only tasks of services.
func carryOut(c Cluster, moves []Move) {
	for _, m := range moves {
		c.Find(m.ServiceID).Tasks[0].Node = m.ToID
	}
}

func busiest(p Plan) (before, after float64) {
	for _, n := range p.Nodes {
		before, after = max(before, n.Before.CPU), max(after, n.After.CPU)
	}
	return before, after
}

func TestServicesThatPeakTogetherAreSeparated(t *testing.T) {
	for _, test := range []struct {
		name, turns string
		cpu         model.Cores
		moves       int
		peak        float64
	}{
		{"they are apart already", "xy xy", 0.4, 0, 0.5},
		{"nothing would be gained", "xx xx", 0.4, 0, 0.8},
		{"by one move", "xx y", 0.4, 1, 0.5},
		{"by a swap", "xx yy", 0.4, 2, 0.5},
		{"not by a swap on quiet nodes", "xxy xyy", 0.12, 0, 0.27},
		{"though the first swap leaves one node as busy", "xxy yyz zzx", 0.4, 4, 0.6},
	} {
		c := taking(test.turns, test.cpu)
		p := Make(c, 10)
		if _, after := busiest(p); len(p.Moves) != test.moves || math.Abs(after-test.peak) > 0.01 {
			t.Errorf("%s: %q leaves a peak of %.2f", test.name, brief(p.Moves), after)
		}
		if carryOut(c, p.Moves); len(Make(c, 10).Moves) > 0 {
			t.Errorf("%s: more is due after %q", test.name, brief(p.Moves))
		}
	}
}

func TestASwapIsExplainedAndNeverHalved(t *testing.T) {
	c := taking("xx yy", 0.4)
	const want = "y1 and y2 peak together on b; once y1 and x1 have swapped nodes, peak CPU goes from 80% to 50% on b, and from 80% to 50% on a"
	if p := Make(c, 2); len(p.Moves) != 2 || p.Moves[0].Reason != want || p.Moves[1].Cause != CausePeaks || p.Moves[0].To != p.Moves[1].From {
		t.Errorf("got %+v", p.Moves)
	}
	if p := Make(c, 1); len(p.Moves) != 0 || !p.More {
		t.Errorf("with room for one move, got %+v", p)
	}
	c.Services[0].Storage, c.Services[1].Labels = LocalVolume, nil
	if p := Make(c, 10); len(p.Moves) != 0 {
		t.Errorf("with nothing to send back, got %q", brief(p.Moves))
	}
}

func TestAutomaticMovesForCPU(t *testing.T) {
	now := midnight.Add(100 * time.Hour)
	left := func(service string) Record {
		return Record{Move: Move{ServiceID: service, FromID: "a", Cause: CausePeaks}, Outcome: Moved, Fingerprint: "v1", Ended: midnight}
	}
	for _, test := range []struct {
		name        string
		u           Unattended
		limit, want int
	}{
		{"one swap at a time", Unattended{Sampled: 12 * time.Hour}, 10, 2},
		{"not past the hour's limit", Unattended{Sampled: 12 * time.Hour}, 1, 0},
		{"not on the samples of two hours", Unattended{Sampled: 2 * time.Hour}, 10, 0},
		{"unless services settle as fast", Unattended{Sampled: 2 * time.Hour, Settle: time.Hour}, 10, 2},
		{"never back", Unattended{Sampled: 12 * time.Hour, Log: Log{Done: []Record{left("y1"), left("y2")}}}, 10, 0},
		{"unless a swap was left half done", Unattended{Sampled: 12 * time.Hour, Log: Log{Done: []Record{left("y1"), left("y2"), {Outcome: Undone}}}}, 10, 2},
	} {
		c := taking("xx yy", 0.4)
		for i := range c.Services {
			c.Services[i].Labels["trimtab.placement"] = "auto"
		}
		if test.u.Now = now; len(test.u.Next(c, test.limit)) != test.want {
			t.Errorf("%s: got %q", test.name, brief(test.u.Next(c, test.limit)))
		}
	}
}

func TestOnlyAnOperatorApprovesASwapThatOverloadsMidway(t *testing.T) {
	c := taking("xx yy", 0.3)
	for i := range c.Services {
		load, _ := c.Services[i].Load.Get()
		steady := Flat(Resources{CPU: 0.14})
		load.Add(&steady, 1)
		c.Services[i].Load, c.Services[i].Labels["trimtab.placement"] = model.Some(load), "auto"
	}
	u := Unattended{Now: midnight.Add(100 * time.Hour), Sampled: 12 * time.Hour}
	if approved, automatic := Make(c, 10).Moves, u.Next(c, 10); len(approved) != 2 || len(automatic) != 0 {
		t.Errorf("planned %q, and made %q unasked", brief(approved), brief(automatic))
	}
}

func TestTheSecondMoveOfASwapWaitsForTheFirst(t *testing.T) {
	c := taking("xx yy", 0.4)
	log := Log{}.Enqueue(midnight, Make(c, 2).Moves, true).Start(midnight, c)
	first := *log.Migration
	first.Phase, first.Outcome, first.Ended = PhaseDone, Moved, midnight.Add(4*time.Minute)
	log = log.With(first)
	if next := log.Start(first.Ended.Add(time.Second), c); next.Migration == nil {
		t.Errorf("it was skipped: %+v", next.Done)
	}
	if next := log.Start(first.Ended.Add(time.Hour), c); next.Migration != nil {
		t.Error("it began after an outage")
	}
}

func TestConsolidationPacksOnlyPeaksThatAlternate(t *testing.T) {
	for _, test := range []struct {
		turns          string
		tolerate, want int
	}{{"x y z", 0, 2}, {"x x x", 0, 0}, {"x x y", 0, 1}, {"x y z", 1, 1}, {"x x y", 1, 0}} {
		// By their means, all three would fit on one node.
		if plan := Consolidate(taking(test.turns, 0.52), test.tolerate); len(plan.Drain) != test.want {
			t.Errorf("%+v: it drains %v", test, plan.Drain)
		}
	}
}

// watch has a coordinator observe a cluster's services for a while. Each node reports at its own moment in the second.
func watch(c Cluster, length time.Duration, cpu func(service, second int) model.Cores) {
	var all []*Demand
	for i := range c.Services {
		d, phase := new(Demand), time.Duration(c.Services[i].Tasks[0].Node[0])*370*time.Millisecond%time.Second
		for second := range int(length.Seconds()) {
			report := model.ContainerReport{Usage: model.Some(model.Usage{CPU: cpu(i, second)})}
			d.Observe(midnight.Add(time.Duration(second)*time.Second+phase+time.Second/2), &report, 1)
		}
		all = append(all, d)
	}
	window := NewWindow(midnight.Add(length), all)
	for i, d := range all {
		c.Services[i].Load = d.Load(&window, 1)
	}
}

func TestWhichBurstsCount(t *testing.T) {
	const minute, hour = 60, 3600
	for _, test := range []struct {
		name     string
		length   time.Duration
		bursting func(second int) bool
		moves    bool
	}{
		{"seconds, after two minutes", 2 * time.Minute, func(s int) bool { return s%12 < 4 }, true},
		{"not after half a minute", 40 * time.Second, func(s int) bool { return s%12 < 4 }, false},
		{"not one long burst", 8 * time.Minute, func(s int) bool { return s > 3*minute && s < 6*minute }, false},
		{"a cron job, after two hours", 2 * time.Hour, func(s int) bool { return s%(5*minute) < minute }, true},
		{"seconds in the day, at night", 27 * time.Hour, func(s int) bool { return s/hour >= 8 && s/hour < 20 && s%12 < 4 }, true},
	} {
		// The services of a burst together, and those of b are steady at the same mean.
		c, mean := taking("xx yy", 0), model.Cores(0)
		watch(c, test.length, func(service, second int) model.Cores {
			cpu := model.Cores(0.05)
			if test.bursting(second) {
				cpu = 0.4
			}
			if service >= 2 {
				return mean
			}
			mean += cpu / model.Cores(2*test.length.Seconds())
			return cpu
		})
		p := Make(c, 10)
		if separated := len(p.Moves) > 0 && strings.Contains(p.Moves[0].Reason, "x1 and x2 peak together on a"); separated != test.moves {
			t.Errorf("%s: got %q", test.name, brief(p.Moves))
		}
	}
}

// byChance returns a cluster of services that are alike, and burst independently. No spread of them is better than another.
func byChance(seed uint64, length time.Duration, burstSeconds int, duty float64) Cluster {
	c, random := taking("xxxx xxxx xxxx xxxx", 0), rand.New(rand.NewPCG(seed, 0))
	var bursting bool
	watch(c, length, func(_, second int) model.Cores {
		if second%burstSeconds == 0 {
			bursting = random.Float64() < duty
		}
		if bursting {
			return model.Cores(0.3 + 0.03*random.NormFloat64())
		}
		return model.Cores(0.05 + 0.005*random.NormFloat64())
	})
	return c
}

func TestChanceMovesNothing(t *testing.T) {
	for seed := range uint64(24) {
		burst, duty := []int{1, 4, 10}[seed%3], []float64{0.05, 0.3}[seed%2]
		if p := Make(byChance(seed, 9*time.Minute, burst, duty), 10); len(p.Moves) > 0 {
			t.Errorf("seed %d: %s", seed, p.Moves[0].Reason)
		}
	}
}

func TestMovesForPeaksNeverRaiseTheHighestAndNeverGoBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.SampledFrom([]rune("xyz")), 1, 4, -1)
		c := taking(strings.Join(rapid.SliceOfN(word, 2, 4).Draw(t, "turns"), " "), 0)
		for i := range c.Services {
			s := &c.Services[i]
			s.Load = inTurn(int(s.Name[0]-'x'), model.Cores(rapid.IntRange(1, 10).Draw(t, "size"))/20)
		}
		for seen := map[string]bool{}; ; {
			p := Make(c, 100)
			if before, after := busiest(p); after > before+slop || seen[brief(p.Moves)] {
				t.Fatalf("%q takes the peak from %v to %v, after %v", brief(p.Moves), before, after, seen)
			}
			if len(p.Moves) == 0 {
				return
			}
			seen[brief(p.Moves)] = true
			carryOut(c, p.Moves)
		}
	})
}
