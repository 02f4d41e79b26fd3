package coordinator

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

func (f fixture) watch(r model.Report, d time.Duration) {
	const step = 5 * time.Second
	for range d/step + 1 {
		time.Sleep(step)
		f.exchange(r)
	}
}

func (f fixture) advice(service string) advice.Service {
	f.t.Helper()
	answer, err := f.views.Recommend(service)
	must(f.t, err)
	return answer.Services[0]
}

func (f fixture) storeUse(service string, value []byte) {
	f.t.Helper()
	f.store.SaveEntries(store.Usage, map[store.Key][]byte{sha256.Sum256([]byte(service)): value})
}

// storedUses saves the services' records of use, and counts them in the file.
func (f fixture) storedUses() int {
	f.t.Helper()
	f.usage.Save(time.Now())
	f.store.Flush()
	return len(contentsOf(f.t, readStore(f.t, f.dir)).entries[store.Usage])
}

// crash reopens the store with no last save.
func (f fixture) crash() fixture {
	f.t.Helper()
	must(f.t, f.store.Close())
	return open(f.t, f.dir)
}

func TestAnAgentsOwnContainerIsAdvisedOnlyByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := open(t, t.TempDir()), limitedShop()
		own := &r.Containers[1]
		own.Agent = true
		f.watch(r, time.Minute)
		all, err := f.views.Recommend("")
		must(t, err)
		if len(all.Services) != 1 || all.Services[0].Service == own.Service {
			t.Errorf("the advice for all is %+v", all.Services)
		}
		if named := f.advice(own.Service); named.Service != own.Service {
			t.Errorf("the advice for %s is %+v", own.Service, named)
		}
	})
}

func TestAdviceCoversEveryServiceAndSurvives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := open(t, t.TempDir()), limitedShop()
		r.Containers[1].Declared.CPU = model.LimitOf[model.Cores](3)
		r.Containers = append(r.Containers, r.Containers[1])
		f.watch(r, 7*time.Minute)
		answer, err := f.views.Recommend("")
		must(t, err)
		if db := answer.Services[0]; len(answer.Services) != 2 || db.Replicas != 2 || db.WatchedSeconds != 420 || db.CPU.Limit.String() != "1.05" || answer.Saved.CPU.String() != "3.90" {
			t.Errorf("the advice is %+v", answer)
		}

		f = f.crash()
		f.exchange(r)
		if got := f.advice("db").WatchedSeconds; got < 295 || got >= 420 {
			t.Errorf("after a crash %d s were watched, want the first five minutes", got)
		}
		f.watch(r, time.Minute)
		want := f.advice("db").WatchedSeconds
		f = f.restart()
		f.exchange(r)
		if got := f.advice("db").WatchedSeconds; got != want {
			t.Errorf("after a restart %d s were watched, want %d", got, want)
		}

		f.storeUse("shop_db", []byte("{"))
		f = f.crash()
		f.exchange(r)
		f.shows(api.PathStatus, "starts afresh")
		if db, web := f.advice("db"), f.advice("web"); db.Confidence != advice.None || web.WatchedSeconds != want {
			t.Errorf("with one record damaged, the advice is %+v and %+v", db, web)
		}
	})
}

func TestUseOfFormat1Opens(t *testing.T) {
	value, err := os.ReadFile("testdata/use-v1.json")
	must(t, err)
	f := open(t, t.TempDir())
	f.storeUse("shop_web", value)
	f = f.crash()
	f.exchange(limitedShop())
	if a := f.advice("web"); a.WatchedSeconds != 90000 || a.CPU.Limit.String() != "1.04" || a.Memory.Limit.String() != "180 MiB" || a.CPU.Reservation.Or(0) != 0.4 {
		t.Errorf("the advice is %+v", a)
	}
}

func TestShortLivedContainersPushOutOnlyEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := tryOpen(t, t.TempDir(), 4)
		must(t, err)
		f.watch(shop(), 2*time.Minute)
		for i := range 100 {
			f.watch(model.Report{Node: "one", Containers: []model.ContainerReport{container("job", fmt.Sprint(i))}}, 10*time.Second)
		}
		if got := f.advice("job_99").WatchedSeconds; got == 0 || f.storedUses() > 4 {
			t.Errorf("the last job was watched for %d s, among %d services", got, f.storedUses())
		}
		f.exchange(shop())
		if got := f.advice("web").WatchedSeconds; got != 120 {
			t.Errorf("on its return web has been watched for %d s", got)
		}
	})
}

func TestAnIncidentDoesNotRaiseTheSuggestedSLO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		serve := func(seconds int, took time.Duration, cpuWait float64) {
			for range seconds {
				time.Sleep(time.Second)
				web := container("shop", "web")
				web.Labels, web.Usage = model.Labels{}, model.Some(model.Usage{CPU: 0.25, CPUPressure: model.Some(cpuWait)})
				f.exchange(model.Report{Node: "one", Time: time.Now(), Containers: []model.ContainerReport{web}, Spans: served("web", 20, took)})
				must(t, f.incidents.Step(t.Context()))
			}
		}
		serve(45, 40*time.Millisecond, 0)
		serve(180, 900*time.Millisecond, 0.6)
		if got := f.advice("web").SLO; got.Label.Or("") != "100ms" {
			t.Errorf("the advice is %+v", got)
		}
	})
}
