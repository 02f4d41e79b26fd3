package coordinator

import (
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
)

// on returns limitedShop as another node reports it now.
func on(node string) model.Report {
	r := limitedShop()
	r.Node, r.Time = node, time.Now()
	for i := range r.Containers {
		r.Containers[i].ID += "@" + node
	}
	return r
}

// runAgent reports each second as an agent that carries its policy out, until the function that it returns is called.
func (f fixture) runAgent(report model.Report) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for next := report; ; {
			policy := f.exchange(next)
			next.AppliedPauses, next.Containers = policy.Pauses, nil
			for _, c := range report.Containers {
				c.Pin = policy.For(c.Service).Pin
				c.Limits.CPU = model.LimitOf(c.Pin.CPU.Or(0.5))
				next.Containers = append(next.Containers, c)
			}
			select {
			case <-stopping:
				return
			case <-time.After(time.Second):
			}
		}
	}()
	synctest.Wait()
	return func() { close(stopping); <-stopped }
}

func TestAnOrderIsAppliedOnlyOnceAgentsConfirmIt(t *testing.T) {
	orders := [][2]string{
		{api.PathPause, `{}`}, {api.PathResume, `{}`}, {api.PathPause, `{"service": "web", "restore": true}`}, {api.PathResume, `{"service": "web"}`},
		{api.PathPin, `{"service": "web", "cpu": 1}`}, {api.PathUnpin, `{"service": "web"}`},
	}
	for last := range orders {
		for silence, waits := range map[time.Duration]bool{0: true, state.GoneAfter: false} {
			synctest.Test(t, func(t *testing.T) {
				f := open(t, t.TempDir())
				defer f.runAgent(on("one"))()
				stop := f.runAgent(on("two"))
				for _, o := range orders[:last] {
					f.order(o[0]+"?wait=5s", o[1], 200, `"applied":true,"unconfirmed":[]`)
				}
				stop()
				time.Sleep(silence)
				began := time.Now()
				f.order(orders[last][0]+"?wait=1h", orders[last][1], 200, `"applied":false,"unconfirmed":["two"]`)
				if took := time.Since(began); took > api.ConfirmWait || (took == api.ConfirmWait) != waits {
					t.Errorf("%v took %v, with a node that had been silent for %v", orders[last], took, silence)
				}
			})
		}
	}
}

func TestOnlyTheAgentsThatAnOrderConcernsMustConfirmIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.order(api.PathPause+"?wait=5s", `{}`, 200, `"applied":false,"unconfirmed":[]`)
		defer f.runAgent(on("one"))()
		f.exchange(model.Report{Node: "empty"})
		f.order(api.PathPause, `{"service": "web"}`, 200, `"applied":false,"unconfirmed":["one"]`)
		f.order(api.PathPause+"?wait=5s", `{"service": "web"}`, 200, `"applied":true`)
		f.order(api.PathPause+"?wait=5", `{}`, 400, "wait")
	})
}

func TestOrdersThatStopGrowthNameTheContainersAtRisk(t *testing.T) {
	f, r := open(t, t.TempDir()), on("one")
	r.Containers[0].Limits.Memory, r.Containers[0].Usage = model.LimitOf(128*model.MiB), model.Some(model.Usage{Unreclaimable: 100 * model.MiB})
	f.exchange(r)
	const near = "shop_web_1 is near its memory limit, at 100 MiB of "
	f.order(api.PathPause, `{}`, 200, near)
	f.order(api.PathPause, `{"service": "web", "restore": true}`, 200, near)
	f.order(api.PathPause, `{"service": "db"}`, 200, `"warnings":[]`)
	f.order(api.PathPin, `{"service": "web", "memory": 146800640}`, 200, near+"140 MiB")
	f.order(api.PathPin, `{"service": "web", "memory": 268435456}`, 200, `"warnings":[]`)
	f.order(api.PathPin, `{"service": "web", "cpu": 1}`, 200, `"warnings":[]`)
	f.shows(api.PathPauseRisks+"?service=web&node=one", near)
	f.shows(api.PathPauseRisks+"?node=two", `"warnings":[]`)

	r = on("one")
	r.Containers[0].Limits.Memory = model.LimitOf(128 * model.MiB)
	f.exchange(r)
	f.order(api.PathPause, `{}`, 200, "its service lately held 100 MiB")
}
