package failure

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func second(n float64) time.Time { return noon.Add(time.Duration(n * float64(time.Second))) }

func container(id string) model.Container {
	return model.Container{ID: id, Name: id, Service: "web", Started: noon, Declared: model.Declared{Memory: model.LimitOf(32 * model.MiB)}}
}

// killsAt returns a host that was read once a second for 20 s, and whose kernel counted a kill at each of the times.
func killsAt(times ...time.Time) *HostKills {
	host, count := &HostKills{}, 0
	for n := range 20 {
		now := second(float64(n))
		for count < len(times) && times[count].Before(now) {
			count++
		}
		host.Observe(now, int64(count))
	}
	return host
}

// TestEachKillIsCountedOnce plays runs of a container whose kills reach the tracker by any
// mix of sources, through an agent that may be replaced at any time.
func TestEachKillIsCountedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tracker, h := &KillTracker{}, &History{Container: container("a")}
		now, kills := noon, int64(0)
		var reading model.Optional[Reading]
		var previous time.Time
		host := &HostKills{}
		host.Observe(now, 0)
		add := func(found []Kill) {
			for _, k := range found {
				tracker.Add(k, true)
			}
		}
		kill := func() {
			kills++
			host.Observe(now, kills)
		}
		step := func(d time.Duration) {
			now = now.Add(d)
			host.Observe(now, kills)
			add(tracker.FromHistory(now, h, reading, host))
		}
		read := func(run time.Time, counter int64) {
			now = now.Add(10 * time.Millisecond)
			reading = model.Some(Reading{run, now, counter})
			add(tracker.FromCounter(h.Container, Reading{run, now, counter}, previous, h.OOMs, host))
			previous = now
		}

		for range rapid.IntRange(1, 6).Draw(t, "runs") {
			run, counter, watched := now, int64(0), rapid.Bool().Draw(t, "watched")
			h.Phase, previous = Running, time.Time{}
			h.Start(run.Add(time.Millisecond))
			if step(100 * time.Millisecond); watched {
				read(run, 0)
			}
			for range rapid.IntRange(0, 3).Draw(t, "events") {
				step(3 * time.Second)
				// An event may also be about a neighbour under the same parent cgroup, which only a reading shows.
				if !watched || rapid.Bool().Draw(t, "a child is killed") {
					counter++
					kill()
				}
				if watched && rapid.Bool().Draw(t, "the reading comes first") {
					read(run, counter)
				}
				step(10 * time.Millisecond)
				h.OOM(now)
				if step(time.Millisecond); watched {
					read(run, counter)
				}
				step(time.Millisecond)
			}

			step(10 * time.Second)
			status := 0
			if rapid.Bool().Draw(t, "the main process is killed") {
				// Cgroup v1 sends its notice before the kernel picks a process and counts the kill.
				early := watched && rapid.Bool().Draw(t, "the event and a reading come before the kill")
				if early {
					h.OOM(now)
					read(run, counter)
					step(time.Millisecond)
				}
				status = statusKilled
				kill()
				if watched && rapid.Bool().Draw(t, "read before its cgroup goes") {
					read(run, counter+1)
				}
				if !early && rapid.Bool().Draw(t, "the event comes") {
					step(rapid.SampledFrom([]time.Duration{0, 20 * time.Second}).Draw(t, "the event's delay"))
					h.OOM(now.Add(time.Millisecond))
				}
			}
			h.Exit(now.Add(5*time.Millisecond), status)
			h.Phase, reading = Restarting, model.Optional[Reading]{}
			step(rapid.SampledFrom([]time.Duration{100 * time.Millisecond, 3 * time.Second}).Draw(t, "backoff"))
			if step(0); rapid.Bool().Draw(t, "a new agent") {
				stored, err := json.Marshal(tracker)
				if tracker = new(KillTracker); err != nil || json.Unmarshal(stored, tracker) != nil {
					t.Fatalf("store the tracker: %v", err)
				}
			}
		}
		if step(3 * time.Second); tracker.Of("a") != kills {
			t.Fatalf("counted %d kills of %d", tracker.Of("a"), kills)
		}
	})
}

func TestAKillIsCountedOnceThoughTheNextRunIsKilledAtOnce(t *testing.T) {
	// The host's third kill is left over, for an exit that is wrongly found unexplained.
	tracker, h, host := &KillTracker{}, &History{Container: container("a")}, killsAt(second(0.1), second(0.3), second(0.8))
	var kills []Kill
	var reading Reading
	for n, run := range []time.Time{noon, noon.Add(600 * time.Millisecond)} {
		at := func(ms time.Duration) time.Time { return run.Add(ms * time.Millisecond) }
		h.Start(run)
		h.OOM(at(200))
		// In the first run, a reading falls between the event and the kill.
		for i, readAt := range []time.Time{at(210), at(310)} {
			reading = Reading{run, readAt, int64(max(n, i))}
			kills = append(kills, tracker.FromCounter(h.Container, reading, at(110), h.OOMs, host)...)
			kills = append(kills, tracker.FromHistory(readAt, h, model.Some(reading), host)...)
		}
		h.Exit(at(400), statusKilled)
	}
	kills = append(kills, tracker.FromHistory(noon.Add(5*time.Second), h, model.Optional[Reading]{}, host)...)
	if len(kills) != 2 {
		t.Errorf("counted %d kills of 2", len(kills))
	}
}

func TestASIGKILLIsAnOOMKillOnlyIfTheKernelCountedOne(t *testing.T) {
	for name, tc := range map[string]struct {
		host *HostKills
		// neighbours has the times of other containers' kills.
		neighbours []time.Time
		requested  bool
		kills      int
	}{
		"the kernel did":                                 {killsAt(second(9.8)), nil, false, 1},
		"it did seconds later":                           {killsAt(second(11.5)), nil, false, 0},
		"its count cannot be read":                       {&HostKills{}, nil, false, 0},
		"it did long before":                             {killsAt(second(1)), nil, false, 0},
		"it was docker kill":                             {killsAt(second(9.8)), nil, true, 0},
		"it never killed any":                            {killsAt(), nil, false, 0},
		"it killed a neighbour":                          {killsAt(second(9.8)), []time.Time{second(10.2)}, false, 0},
		"it killed both":                                 {killsAt(second(9.7), second(9.8)), []time.Time{second(10.2)}, false, 1},
		"it killed a neighbour a little later":           {killsAt(second(9.8), second(11.1)), []time.Time{second(11.2)}, false, 1},
		"it killed a neighbour before the first reading": {killsAt(second(9.8)), []time.Time{second(-0.5)}, false, 1},
		"a neighbour is killed again and again": {
			killsAt(second(9), second(10), second(11), second(12)), []time.Time{second(8.5), second(9.5), second(10.5), second(11.5)}, false, 0,
		},
	} {
		for _, at := range tc.neighbours {
			tc.host.claim(Kill{At: at, Count: 1})
		}
		h := &History{Container: container("a")}
		if h.Start(noon); tc.requested {
			h.AskStop(second(9.9))
		}
		h.Exit(second(10), statusKilled)
		if got := new(KillTracker).FromHistory(second(13), h, model.Optional[Reading]{}, tc.host); len(got) != tc.kills {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAFailedStartIsNoKill(t *testing.T) {
	never := &History{Container: model.Container{ID: "a"}}
	never.Exit(second(10), statusKilled)
	if got := new(KillTracker).FromHistory(second(13), never, model.Optional[Reading]{}, killsAt(second(9.8))); len(got) > 0 {
		t.Errorf("one that never ran has %v", got)
	}
	for name, tc := range map[string]struct {
		reading Reading
		kills   int
	}{
		"the same run is read later": {Reading{noon, second(10.2), 0}, 0},
		"it was last read before":    {Reading{noon, second(9.9), 0}, 1},
		"the next run is read":       {Reading{second(11), second(12), 0}, 1},
	} {
		h := &History{Container: container("a")}
		h.Start(noon)
		h.Exit(second(10), statusKilled)
		if got := new(KillTracker).FromHistory(second(13), h, model.Some(tc.reading), killsAt(second(9.8))); len(got) != tc.kills {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOldKillsOfARunningContainerAreNoNews(t *testing.T) {
	kills := new(KillTracker).FromCounter(container("a"), Reading{noon, noon.Add(48 * time.Hour), 3}, time.Time{}, nil, killsAt())
	if len(kills) != 1 || kills[0].Count != 3 || !kills[0].At.Equal(noon) {
		t.Errorf("got %+v", kills)
	}
}

func TestAKillIsBlamedOnTheLimitOfItsTime(t *testing.T) {
	for changed, want := range map[float64]model.Bytes{5: 64, 9.9: 32, 11: 32} {
		l, h := new(KillTracker), &History{Container: container("a")}
		l.NoteLimit(noon, "a", model.LimitOf[model.Bytes](32))
		l.NoteLimit(second(changed), "a", model.LimitOf[model.Bytes](64))
		h.OOM(second(10))
		if got := l.FromHistory(second(12), h, model.Optional[Reading]{}, killsAt()); got[0].Limit.Or(0) != want {
			t.Errorf("raised at %v s and killed at 10 s: got %v", changed, got[0].Limit)
		}
	}
}

func TestAMissedExitIsRecoveredOnce(t *testing.T) {
	exit := Exit{Started: noon, At: second(10), Status: statusKilled}
	for name, events := range map[string]func(*History){
		"no events":  func(*History) {},
		"only oom":   func(h *History) { h.OOM(second(9.99)) },
		"all events": func(h *History) { h.OOM(second(9.99)); h.Exit(second(10.1), statusKilled) },
	} {
		h := new(History)
		events(h)
		if h.Recover(second(60), exit, true); len(h.Exits) != 1 || !h.Exits[0].Failed() || len(h.OOMs) != 1 {
			t.Errorf("%s: got %+v", name, h)
		}
	}
}

func TestWhoHasARow(t *testing.T) {
	ended := func(phase Phase, status int, edits ...func(*History)) History {
		h := History{Container: container("a"), Phase: phase}
		for _, edit := range edits {
			edit(&h)
		}
		h.Exit(second(10), status)
		return h
	}
	stop := func(h *History) { h.AskStop(second(9)) }
	crashes := func(h *History) { h.Exit(second(8), 1); h.Exit(second(9), 1) }
	sibling := container("b")
	unhealthy := func(edit func(*model.Container)) []model.Container {
		c := container("b")
		c.Unhealthy = true
		edit(&c)
		return []model.Container{c}
	}
	stoppedLater := ended(Exited, 1, crashes)
	stoppedLater.Stop()
	for name, tc := range map[string]struct {
		history History
		running []model.Container
		at      float64
		want    string
	}{
		"failed":                   {ended(Exited, 1), nil, 20, "down: down"},
		"failed an hour ago":       {ended(Exited, 1), nil, 3700, ""},
		"finished":                 {ended(Exited, 0), nil, 20, ""},
		"stopped":                  {ended(Exited, 143, stop), nil, 20, ""},
		"failed, and removed":      {ended(Removed, 1), nil, 20, ""},
		"failed under --rm":        {ended(Removed, 1, func(h *History) { h.Container.AutoRemove = true }), nil, 20, "down: down"},
		"a failed command":         {ended(Exited, 1, func(h *History) { h.Container.OneOff = true }), nil, 20, ""},
		"one replica failed":       {ended(Exited, 1), []model.Container{sibling}, 20, "down: down running:"},
		"replaced":                 {ended(Exited, 1, func(h *History) { h.ServiceStarted = second(15) }), nil, 20, ""},
		"stopped between restarts": {stoppedLater, nil, 20, ""},
		"beside a restart loop":    {ended(Restarting, 1, crashes), []model.Container{sibling}, 20, "restarting: restart-loop running:"},
		"restarting":               {ended(Restarting, 0), nil, 20, "restarting: restart-loop"},
		"up again after one":       {ended(Running, 1), []model.Container{container("a")}, 20, "running:"},
		"up again after three":     {ended(Running, 1, crashes), []model.Container{container("a")}, 20, "running: restart-loop"},
		"up for minutes since":     {ended(Running, 1, crashes), []model.Container{container("a")}, 200, "running:"},
		"unhealthy":                {History{}, unhealthy(func(*model.Container) {}), 20, "running: down"},
		"unhealthy as it stops":    {History{}, unhealthy(func(c *model.Container) { c.Stopping = true }), 20, "running:"},
		"an unhealthy command":     {History{}, unhealthy(func(c *model.Container) { c.OneOff = true }), 20, "running:"},
		"an unhealthy task":        {ended(Exited, 0, func(h *History) { h.Container.SwarmTask, h.Container.Unready = true, true }, stop), nil, 20, "down: down"},
	} {
		review := NewReview(second(tc.at), tc.running, []History{tc.history}, new(KillTracker))
		rows := review.Stopped
		for _, c := range tc.running {
			rows = append(rows, Stopped{Container: c, State: model.StateRunning})
		}
		var got []string
		for _, row := range rows {
			got = append(got, string(row.State)+":")
			for _, p := range review.Problems(row, nil) {
				got = append(got, string(p.Code))
			}
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAKillOutlivesItsContainer(t *testing.T) {
	l := new(KillTracker)
	l.Add(Kill{container("a"), noon, 2, model.LimitOf(32 * model.MiB)}, true)
	l.Forget(second(60), func(string) bool { return false }, 10)
	review := NewReview(second(60), nil, nil, l)
	const want = "[{oom-kill a process was killed for lack of memory 1m0s ago (2 kills in all), at a limit of 32 MiB; declare at least 48 MiB}]"
	if got := fmt.Sprint(review.Problems(review.Stopped[0], func(b model.Bytes) model.Bytes { return b * 3 / 2 })); got != want {
		t.Errorf("got %s", got)
	}
	if later := NewReview(second(3700), nil, nil, l); len(later.Stopped) > 0 || len(l.Report()) != 1 {
		t.Errorf("after an hour there are the rows %v and the counts %v", later.Stopped, l.Report())
	}
	if l.Forget(noon.Add(keptFor+time.Hour), func(string) bool { return false }, 10); len(l.Services)+len(l.Containers) > 0 {
		t.Errorf("still knows %+v", l)
	}
}

func TestTheHighestLimitThatKilledCountsForAWeek(t *testing.T) {
	l, c, redeployed := new(KillTracker), container("a"), container("b")
	redeployed.Declared.Memory = model.LimitOf(model.GiB)
	l.Add(Kill{c, noon, 1, model.LimitOf(64 * model.MiB)}, true)
	l.Add(Kill{c, second(1), 1, model.LimitOf(32 * model.MiB)}, true)
	l.Add(Kill{c, second(2), 1, model.LimitOf(128 * model.MiB)}, false)
	got := [...]model.Bytes{l.Highest(second(3), c), l.Highest(noon.Add(sizedFor), c), l.Highest(second(3), redeployed)}
	if got != [...]model.Bytes{64 * model.MiB, 0, 0} {
		t.Errorf("now, after a week and under a new declared limit: %v", got)
	}
}

func TestOneKillExplainsOneExit(t *testing.T) {
	for exit := 9.9; exit < 14; exit += 0.25 {
		tracker, host := &KillTracker{}, killsAt(second(9.8))
		var kills []Kill
		for _, id := range []string{"a", "b"} {
			h := &History{Container: container(id)}
			h.Start(noon)
			h.Exit(second(exit), statusKilled)
			kills = append(kills, tracker.FromHistory(second(19), h, model.Optional[Reading]{}, host)...)
		}
		if len(kills) != 1 {
			t.Errorf("two exits at %v s, after one kill at 9.8 s, gave %v", exit, kills)
		}
	}
}
