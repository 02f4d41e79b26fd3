package agent

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

func TestAQuotaCutUnderLoadIsRepairedAheadOfTheUsualCheck(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, engine := t.Context(), testbed.New(t)
	t.Setenv("DOCKER_HOST", engine.Host())
	// At the top of its range, so that no raise overwrites the cut.
	web, err := engine.Run(ctx, "web", []string{
		"--cpus=0.1", "--label=trimtab.enable=true", "--label=trimtab.cpu.min=0.5", "--label=trimtab.cpu.max=0.5",
	}, "spin")
	must(err)
	a, err := New(ctx, Config{
		StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
	})
	must(err)
	defer a.Close()
	defer os.Remove(a.locks[len(a.locks)-1].Name()) // the engine's, which is outside the state directory
	running, err := a.engine.Containers(ctx)
	must(err)
	a.reconcile(ctx, time.Now(), docker.Snapshot{Containers: running})

	tickUntilRaised := func(what string) {
		t.Helper()
		testenv.Eventually(t, what, func() error {
			if c := a.running[0]; len(c.drifted) == 0 {
				c.verifyAt = time.Now().Add(time.Hour)
			}
			time.Sleep(50 * time.Millisecond) // with Eventually's own pause, a tick
			a.tick(ctx, time.Now())
			k, err := web.Kernel()
			if err == nil && k.Limits.CPU.Or(0) != 0.5 {
				err = fmt.Errorf("its quota is %v", k.Limits.CPU)
			}
			return err
		})
	}
	tickUntilRaised("it follows its labels")
	must(a.running[0].group.Write(model.KnobCPU, model.Limits{CPU: model.LimitOf[model.Cores](0.1)}))
	tickUntilRaised("the cut is undone")
	coordinator := &scripted{}
	a.outbox.Post(&model.Report{})
	_, _ = a.outbox.Exchange(ctx, coordinator) // it has no policy to give, but keeps the report
	if !slices.ContainsFunc(coordinator.last.Actions, func(done model.Action) bool { return done.Rule == model.RuleRepair }) {
		t.Errorf("no repair among %v", coordinator.last.Actions)
	}
}
