package failure

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// happening is something that the kernel, Docker or the agent does at one instant.
type happening struct {
	at time.Time
	do func()
}

// looper is a container in a restart loop, as the kernel and the agent see it.
type looper struct {
	History
	// run is when its present run began, and is zero while its cgroup cannot be read. counter is that cgroup's count.
	run            time.Time
	counter, kills int64
	reading        model.Optional[Reading]
}

// loops is a host whose containers are killed again and again, a second or less apart.
type loops struct {
	containers []*looper
	script     []happening
	// kills is the kernel's count.
	kills   int64
	tracker KillTracker
	host    HostKills
}

func (l *loops) at(at time.Time, do func()) { l.script = append(l.script, happening{at, do}) }

// drawRun scripts one run that ends in a kill, and returns when Docker reports its exit. Under cgroup v1 the
// event comes before the kill. The event may be lost, and the cgroup may go before it is read.
func (l *loops) drawRun(t *rapid.T, c *looper, start time.Time) time.Time {
	after := func(at time.Time, from, to int, what string) time.Time {
		return at.Add(time.Duration(rapid.IntRange(from, to).Draw(t, what)) * time.Millisecond)
	}
	notice := after(start, 80, 250, "ms until it runs out")
	kill := after(notice, 1, 70, "ms until the kill")
	gone := after(kill, 1, 120, "ms until the cgroup goes")
	exit := after(gone, 10, 300, "ms until the exit")

	watched := rapid.Bool().Draw(t, "watched")
	l.at(start, func() {
		if c.Start(start); watched {
			c.run, c.counter, c.reading = start, 0, model.Some(Reading{Run: start})
		}
	})
	if rapid.Bool().Draw(t, "the event comes") {
		l.at(notice, func() { c.OOM(notice) })
	}
	l.at(kill, func() { c.counter, c.kills, l.kills = c.counter+1, c.kills+1, l.kills+1 })
	l.at(gone, func() { c.run = time.Time{} })
	l.at(exit, func() { c.Exit(exit, statusKilled); c.reading = model.Optional[Reading]{} })
	return after(exit, 100, 700, "ms of backoff")
}

// tick does what the agent does every 100 ms.
func (l *loops) tick(now time.Time) {
	add := func(kills []Kill) {
		for _, k := range kills {
			l.tracker.Add(k, true)
		}
	}
	for _, c := range l.containers {
		if !c.run.IsZero() {
			r := Reading{c.run, now, c.counter}
			add(l.tracker.FromCounter(c.Container, r, c.reading.Or(Reading{}).At, c.OOMs, &l.host))
			c.reading = model.Some(r)
		}
		add(l.tracker.FromHistory(now, &c.History, c.reading, &l.host))
	}
}

func TestEveryKillOfQuickRestartLoopsIsCounted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := &loops{}
		if rapid.Bool().Draw(t, "a kill just before the agent starts") {
			c := &looper{History: History{Container: container("earlier")}, kills: 1}
			c.Start(second(-1))
			c.OOM(second(-0.5))
			c.Exit(second(-0.3), statusKilled)
			l.containers, l.kills = append(l.containers, c), 1
		}
		for i := range rapid.IntRange(1, 3).Draw(t, "containers") {
			c := &looper{History: History{Container: container(strconv.Itoa(i))}}
			l.containers = append(l.containers, c)
			start := second(rapid.Float64Range(0.01, 2).Draw(t, "first start"))
			for range rapid.IntRange(1, 5).Draw(t, "runs") {
				start = l.drawRun(t, c, start)
			}
		}

		l.host.Observe(noon, l.kills)
		// A host that is short of memory can hold the agent up.
		stalls := rapid.IntRange(1, 100).Draw(t, "the tick that is late")
		resumes := stalls + rapid.SampledFrom([]int{0, 30, 80}).Draw(t, "ticks lost")
		if resumes == stalls {
			// A SIGKILL from elsewhere ends a bystander before the reading that precedes the first kill.
			c := &looper{History: History{Container: container("bystander")}}
			c.Start(second(-1))
			c.Exit(second(-rapid.Float64Range(0, 0.9).Draw(t, "the bystander's exit")), statusKilled)
			l.containers = slices.Insert(l.containers, 0, c)
		}
		for n := range 250 {
			if now := second(float64(n) / 10); n < stalls || n >= resumes {
				l.at(now, func() { l.tick(now) })
				if n%10 == 0 {
					l.at(now, func() { l.host.Observe(now, l.kills) })
				}
			}
		}
		slices.SortStableFunc(l.script, func(a, b happening) int { return a.at.Compare(b.at) })
		for _, h := range l.script {
			h.do()
		}

		for _, c := range l.containers {
			if got := l.tracker.Of(c.Container.ID); got != c.kills {
				t.Errorf("counted %d of the %d kills of %s", got, c.kills, c.Container.ID)
			}
		}
	})
}
