package replicas

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// forSeeds runs a scenario on several loads, and shows the history of any that fails.
func forSeeds(t *testing.T, declared int, scenario func(s *sim) (ok bool)) {
	t.Helper()
	for seed := range uint64(4) {
		if s := newSim(seed, declared, 20); !scenario(s) {
			t.Fatalf("seed %d: the counts were %v, with %d s over the SLO; the obstacle is %q\n%s", seed, s.path(0), s.secondsMissed(0), s.last.Obstacle, s.notes)
		}
	}
}

func (s *sim) went(counts ...int) bool { return slices.Equal(s.path(0), counts) }

func (s *sim) said(words string) bool { return strings.Contains(strings.Join(s.notes, ""), words) }

// withWorkers makes a replica serve 50 requests a second because it has one worker, and not for lack of CPU.
func (s *sim) withWorkers() { s.cpu, s.wait = 500*time.Microsecond, 19*time.Millisecond }

func TestAStepInLoadGetsTheCountThatItNeedsAtOnce(t *testing.T) {
	for name, prepare := range map[string]func(*sim){
		"short of CPU":     func(*sim) {},
		"short of workers": (*sim).withWorkers,
		"with no SLO":      func(s *sim) { s.Labels.SLO = model.Optional[model.SLO]{} },
	} {
		for _, calm := range []int{0, 60} { // a new service has no calm time to learn from
			t.Run(name, func(t *testing.T) {
				forSeeds(t, 2, func(s *sim) bool {
					prepare(s)
					s.run(calm, 60)
					s.run(30, 180)
					soon := s.Count
					s.run(120, 180)
					return soon >= 4 && s.Count <= 7 && len(s.path(0)) <= 3 && s.secondsMissed(calm+90) == 0 && s.record.Step.Outcome == Helped
				})
			})
		}
	}
}

func TestClientsThatWaitForAnswersAreSizedByLatency(t *testing.T) {
	forSeeds(t, 1, func(s *sim) bool {
		s.withWorkers()
		s.run(30, 10)
		s.clients = 50
		s.run(30, 0)
		soon := s.Count
		return soon >= 4 && soon <= 8
	})
}

func TestASlowRiseIsMetBeforeTheSLOIsMissed(t *testing.T) {
	forSeeds(t, 2, func(s *sim) bool {
		for second := range 1800 {
			s.second(wave(second, 1200, 50, 250))
		}
		return s.secondsMissed(10) <= 10 && slices.Max(s.counts) <= 9 && slices.Min(s.counts[900:1500]) <= 3
	})
}

func TestReplicasGoOneAtATimeOnceTheLoadHasStayedLow(t *testing.T) {
	for name, prepare := range map[string]func(*sim){"CPU": func(*sim) {}, "workers": (*sim).withWorkers} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, 1, func(s *sim) bool {
				prepare(s)
				s.run(120, 150)
				high := s.Count
				s.run(170, 40)
				waited := s.Count == high
				s.run(300, 40)
				down := s.path(120)
				return waited && s.Count == 2 && len(down) == high-1 && s.secondsMissed(120) == 0
			})
		})
	}
}

func TestASteadyOrNoisyLoadDoesNotFlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(rapid.Uint64().Draw(t, "seed"), 1, 20)
		rate, noise := rapid.Float64Range(10, 120).Draw(t, "rate"), rapid.Float64Range(0, 0.3).Draw(t, "noise")
		if rapid.Bool().Draw(t, "workers") {
			s.withWorkers()
		}
		for range 130 {
			s.run(5, rate*(1+noise*(2*s.random.Float64()-1)))
		}
		// The first step may overshoot, so the count may rise, fall back, and rise once more.
		path, turns := s.path(0), 0
		for i := 2; i < len(path); i++ {
			if (path[i] > path[i-1]) != (path[i-1] > path[i-2]) {
				turns++
			}
		}
		if turns > 2 {
			t.Fatalf("the counts were %v\n%s", path, s.notes)
		}
	})
}

func TestNoReplicaIsAddedForAnotherCause(t *testing.T) {
	problem := func(code model.ProblemCode) func(*sim) {
		return func(s *sim) { s.alter = func(c *model.ContainerReport) { c.Problems = []model.Problem{{Code: code}} } }
	}
	for obstacle, fault := range map[string]func(*sim){
		"waits on db":     func(s *sim) { s.cpu, s.wait, s.cause = time.Millisecond, 100*time.Millisecond, model.CauseDownstream },
		"short of memory": func(s *sim) { s.cpu, s.wait, s.cause = time.Millisecond, 100*time.Millisecond, model.CauseMemory },
		"leak":            problem(model.ProblemLeak),
		"keep exiting":    problem(model.ProblemRestartLoop),
		"not healthy":     func(s *sim) { s.alter = func(c *model.ContainerReport) { c.Unready = true } },
		"just exited":     func(s *sim) { s.tasks[1] = &task{id: "successor", ready: s.now.Add(startTime)} },
		"only 1 of its 2": func(s *sim) { s.tasks[1].ready = s.now.Add(time.Hour) },
		"only 0 of its 2": func(s *sim) { s.alter = func(c *model.ContainerReport) { c.Usage = model.Optional[model.Usage]{} } },
		"rollout":         func(s *sim) { s.Hold = "it is in a rollout" },
		"no node":         func(s *sim) { s.Room = model.Some(0) },
	} {
		t.Run(obstacle, func(t *testing.T) {
			forSeeds(t, 2, func(s *sim) bool {
				s.run(60, 20)
				fault(s)
				s.run(45, 180)
				return s.went(2) && strings.Contains(s.last.Obstacle, obstacle)
			})
		})
	}
}

func TestResizingInPlaceComesFirst(t *testing.T) {
	forSeeds(t, 2, func(s *sim) bool {
		s.Labels.CPUMax = model.Some[model.Cores](2) // the agent has yet to raise the quota, and the host has room
		s.run(60, 180)
		return s.went(2)
	})
}

func TestAFullHostGetsReplicasElsewhere(t *testing.T) {
	forSeeds(t, 2, func(s *sim) bool {
		s.Labels.CPUMax = model.Some[model.Cores](2)
		s.alter = func(c *model.ContainerReport) { c.Problems = []model.Problem{{Code: model.ProblemHostCPU}} }
		s.run(30, 180)
		soon := s.Count
		s.run(150, 180)
		return soon >= 4 && s.secondsMissed(120) == 0 && s.said("its host has no more CPU")
	})
}

// crowd has neighbours take so much of the host that a replica serves 25 requests a second, or ends that.
func (s *sim) crowd(crowded bool) {
	if s.wait, s.cause = 0, ""; crowded {
		s.wait, s.cause = 20*time.Millisecond, model.CauseCPU
	}
}

func TestReplicasThatPassingContentionBroughtGoAgain(t *testing.T) {
	forSeeds(t, 2, func(s *sim) bool {
		s.run(60, 55)
		s.crowd(true)
		s.run(40, 55)
		raised := s.Count
		s.crowd(false)
		s.run(600, 55)
		return raised > 2 && s.Count == 2
	})
}

func TestARemovalThatMeetsContentionIsTriedOnceMore(t *testing.T) {
	for _, lasting := range []bool{false, true} {
		forSeeds(t, 3, func(s *sim) bool {
			s.Labels.ReplicasMin = model.Some(2)
			for s.Count == 3 {
				s.run(1, 55)
			}
			s.crowd(true)
			s.run(30, 55)
			s.crowd(lasting)
			s.run(4*3600, 55)
			if lasting {
				return strings.Count(strings.Join(s.notes, ""), "undoes") <= 2 && s.secondsMissed(2*3600) < 360
			}
			return s.said("undoes") && s.Count == 2
		})
	}
}

func TestContentionDaysApartSetsNoCapacityForAWeek(t *testing.T) {
	forSeeds(t, 3, func(s *sim) bool {
		s.Labels.ReplicasMin = model.Some(2)
		s.run(1, 55)
		s.record.Capacity = Capacity{Rate: 25, Until: s.now.Add(-48 * time.Hour)}
		for s.Count == 3 {
			s.run(1, 55)
		}
		s.crowd(true)
		s.run(30, 55)
		s.crowd(false)
		s.run(2*3600, 55)
		return s.said("undoes") && s.Count == 2
	})
}

func TestRemovalsThatMissAfterTheirProbationStop(t *testing.T) {
	forSeeds(t, 3, func(s *sim) bool {
		s.Labels.ReplicasMin = model.Some(2)
		low := 0
		for range 6 * 3600 {
			if low++; s.Count > 2 {
				low = 0
			}
			if low > 40 || s.Count > 2 && s.record.Step.Outcome != Pending {
				s.crowd(low > 40)
			}
			s.run(1, 55)
		}
		removals := strings.Count(strings.Join(s.notes, "\n"), "3 → 2: ")
		return removals >= 2 && removals <= 4
	})
}

func TestWithNoLatencyAWaitForCPUCountsOnlyBesideWork(t *testing.T) {
	for rate, rises := range map[float64]bool{0.1: false, 40: true} {
		forSeeds(t, 2, func(s *sim) bool {
			s.Labels.SLO, s.contended = model.Optional[model.SLO]{}, true
			s.run(25, rate)
			starting := s.Count
			s.run(20, rate)
			return starting == 2 && s.Count > 2 == rises
		})
	}
}

func TestAStepThatDoesNotHelpIsUndoneAndNotRepeated(t *testing.T) {
	for result, fault := range map[string]func(*sim){
		"no traffic reaches":      func(s *sim) { s.sticky = true },
		"serves no more requests": func(s *sim) { s.cpu, s.lag = time.Millisecond, 400*time.Millisecond },
	} {
		t.Run(result, func(t *testing.T) {
			forSeeds(t, 1, func(s *sim) bool {
				fault(s)
				s.run(900, 70)
				path := s.path(0)
				return len(path) == 3 && s.Count == 1 && s.said(result) && strings.Contains(s.last.Obstacle, result)
			})
		})
	}
}

func TestTasksThatFindNoNodeAreTakenAwayAgain(t *testing.T) {
	forSeeds(t, 1, func(s *sim) bool {
		for range 600 {
			s.second(100)
			for _, task := range s.tasks[1:] {
				task.ready = s.now.Add(time.Hour)
			}
			s.Unscheduled = s.Count - 1
		}
		return len(s.path(0)) == 3 && s.Count == 1 && s.said("only 1 of its")
	})
}

func TestOneTaskThatNeverRunsCostsNoOther(t *testing.T) {
	for unscheduled := range 2 {
		forSeeds(t, 2, func(s *sim) bool {
			s.run(60, 60)
			s.run(12, 180)
			raised := s.Count
			s.tasks[raised-1].ready, s.Unscheduled = s.now.Add(time.Hour), unscheduled
			s.run(310, 180)
			return raised > 4 && slices.Min(s.counts[72:]) == raised-unscheduled && s.said("are known to be ready")
		})
	}
}

func TestASlowHealthCheckIsWaitedFor(t *testing.T) {
	forSeeds(t, 2, func(s *sim) bool {
		s.run(60, 60)
		s.checkTime = 90 * time.Second
		s.run(200, 180)
		return s.Count > 3 && s.record.Step.Outcome == Helped
	})
}

func TestAReplicaNeedsNoRoomForItsPageCache(t *testing.T) {
	forSeeds(t, 4, func(s *sim) bool {
		s.alter = func(c *model.ContainerReport) {
			c.Usage = model.Some(model.Usage{Memory: 7 * model.GiB, Unreclaimable: 100 * model.MiB})
		}
		s.run(5, 10)
		return s.meter.Measure(s.now).Memory == 100*model.MiB
	})
}

func TestWithNoSLOOneThreadIsFullAtOneCore(t *testing.T) {
	forSeeds(t, 4, func(s *sim) bool {
		s.quota, s.Labels.CPUMax, s.Labels.SLO, s.Labels.ReplicasMin = 1, model.Optional[model.Cores]{}, model.Optional[model.SLO]{}, model.Some(1)
		s.alter = func(c *model.ContainerReport) {
			c.Usage = model.Some(model.Usage{CPU: c.Usage.Or(model.Usage{}).CPU}) // its quota has been raised, so it is not throttled
		}
		s.run(300, 370)
		return slices.Min(s.counts) == 4 && s.Count > 4
	})
}

func TestASilentAgentIsNoReasonToRemove(t *testing.T) {
	forSeeds(t, 5, func(s *sim) bool {
		s.Labels.ReplicasMin = model.Some(1)
		s.run(60, 165)
		s.silent = 4
		s.run(240, 165)
		s.silent = 0
		s.run(60, 165)
		return s.went(5)
	})
}

func TestARemovalThatCausesAMissIsUndoneAndNotRepeated(t *testing.T) {
	forSeeds(t, 3, func(s *sim) bool {
		s.withWorkers()
		s.Labels.ReplicasMin = model.Some(1)
		s.run(1800, 65)
		return s.went(3, 2, 1, 2) && s.said("undoes")
	})
}

func TestTheDailyPeakIsPreparedFor(t *testing.T) {
	forSeeds(t, 1, func(s *sim) bool {
		s.run(60, 20)
		s.Daily = model.Some[model.Cores](1.5)
		s.run(600, 20)
		s.run(60, 150)
		s.Daily = model.Optional[model.Cores]{}
		s.run(300, 150)
		return s.went(1, 5) && s.secondsMissed(10) == 0
	})
}

func TestOperatorsAndRedeploys(t *testing.T) {
	// Each begins at the declared count of 2, which a load has then raised.
	for name, scenario := range map[string]func(s *sim, raised int) bool{
		"a redeploy under load is corrected at once": func(s *sim, raised int) bool {
			s.deploy(2)
			s.run(3, 180)
			return s.Count == raised && s.record.Step.Kind == ForRedeploy
		},
		"also by a coordinator that has just started": func(s *sim, raised int) bool {
			s.meter = Meter{}
			s.deploy(2)
			s.run(3, 180)
			return s.Count == raised
		},
		"a redeploy waits for its rollout": func(s *sim, raised int) bool {
			s.Hold, s.Release = "it is in a rollout", "2"
			s.deploy(2)
			s.run(90, 180)
			during := s.Count
			s.Hold, s.Changed = "", s.now
			s.run(3, 180)
			return during == 2 && s.Count >= raised
		},
		"a redeploy with no load stands": func(s *sim, _ int) bool {
			s.run(90, 20)
			s.deploy(2)
			s.run(120, 20)
			return s.Count == 2 && s.record.Reset == 0
		},
		"another count wins until unpin": func(s *sim, _ int) bool {
			s.update(3)
			s.run(300, 180)
			held := s.Count
			s.record = s.record.Unpin()
			s.run(30, 180)
			return held == 3 && s.Count > 3 && s.record.Declared == 2
		},
		"even one that Trimtab once set": func(s *sim, raised int) bool {
			s.run(60, 20)
			s.update(2)
			s.run(5, 20)
			s.update(raised)
			s.run(5, 20)
			return s.record.Pinned
		},
		"zero wins too": func(s *sim, _ int) bool {
			s.update(0)
			s.run(60, 180)
			return s.Count == 0 && s.record.Pinned
		},
		"a stack file with another count declares it": func(s *sim, _ int) bool {
			s.deploy(3)
			s.run(60, 180)
			return s.Count == 3 && s.record.Pinned && s.record.Declared == 3
		},
		"the declared count returns when the label goes": func(s *sim, _ int) bool {
			s.Labels.ReplicasMax = model.Optional[int]{}
			s.run(5, 180)
			return s.Count == 2 && !s.Mark.Known() && s.record == Record{}
		},
		"and when the cluster state has been lost": func(s *sim, _ int) bool {
			s.record, s.Labels.Enable = Record{}, false
			s.run(5, 180)
			return s.Count == 2 && !s.Mark.Known()
		},
		"but an operator's count stays": func(s *sim, _ int) bool {
			s.update(3)
			s.Labels.ReplicasMax = model.Optional[int]{}
			s.run(5, 180)
			return s.Count == 3 && !s.Mark.Known()
		},
		"a restore brings the declared count back": func(s *sim, _ int) bool {
			s.Restore = true
			s.run(60, 180)
			return s.Count == 2
		},
		"a lower maximum applies at once": func(s *sim, _ int) bool {
			s.Labels.ReplicasMax = model.Some(3)
			s.run(60, 180)
			return s.Count == 3 && s.last.Want > 3 && strings.Contains(s.last.Obstacle, "max is 3")
		},
	} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, 2, func(s *sim) bool {
				s.run(90, 180)
				return s.Count > 3 && scenario(s, s.Count)
			})
		})
	}
}

func TestWhateverHappensTheCountStaysInRangeAndComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		declared, most := rapid.IntRange(1, 3).Draw(t, "declared"), rapid.IntRange(3, 6).Draw(t, "most")
		s := newSim(rapid.Uint64().Draw(t, "seed"), declared, most)
		rate := 50.0
		for _, event := range rapid.SliceOfN(rapid.SampledFrom([]string{"load", "failover", "lost update", "redeploy", "hold", "sticky"}), 1, 12).Draw(t, "events") {
			s.Hold = ""
			switch event {
			case "load":
				rate = rapid.Float64Range(1, 300).Draw(t, "rate")
			case "failover":
				stored, err := json.Marshal(s.record)
				if s.record, s.meter = (Record{}), (Meter{}); err != nil || json.Unmarshal(stored, &s.record) != nil {
					t.Fatalf("cannot store %s: %v", stored, err)
				}
			case "lost update":
				s.record = Decide(s.now, s.Service, s.meter.Measure(s.now), s.record).Record
			case "redeploy":
				s.deploy(declared)
			case "hold":
				s.Hold = "it is paused"
			case "sticky":
				s.sticky = !s.sticky
			}
			before := s.Count
			s.run(rapid.IntRange(1, 40).Draw(t, "seconds"), rate)
			if s.Hold != "" && s.Count != before || s.record.Pinned {
				t.Fatalf("went from %d to %d under %q, as %+v\n%s", before, s.Count, s.Hold, s.record, s.notes)
			}
		}
		s.Hold, s.Labels.ReplicasMax = "", model.Optional[int]{}
		s.run(5, rate)
		if slices.Min(s.counts) < declared || slices.Max(s.counts) > most || s.Count != declared || s.Mark.Known() {
			t.Fatalf("the counts were %v\n%s", s.path(0), s.notes)
		}
	})
}
