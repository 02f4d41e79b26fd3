package gossip

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOverloadedQueueWorksOnlyOnReportsThatAreStillAwaited(t *testing.T) {
	const cost = 300 * time.Millisecond
	for rounds, wantShed := range map[int]bool{1: false, 13: false, 40: true} {
		synctest.Test(t, func(t *testing.T) {
			var a admission
			a.open()
			var reports sync.WaitGroup
			var done atomic.Int64
			began := time.Now()
			for range rounds * cap(a.slots) {
				reports.Go(func() { a.do(longestWait, func() { time.Sleep(cost); done.Add(1) }) })
			}
			reports.Wait()
			want := min(rounds, 1+int(longestWait/cost)) * cap(a.slots)
			if took := time.Since(began); int(done.Load()) != want || took > longestWait+cost || a.shedding() != wantShed {
				t.Errorf("in %d rounds, %d of %d were done within %v; shedding: %v", rounds, done.Load(), want, took, a.shedding())
			}
			if time.Sleep(time.Minute); a.shedding() {
				t.Error("it still sheds a minute later")
			}
		})
	}
}
