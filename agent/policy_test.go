package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/agent/journal"
	"trimtab/agent/outbox"
	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// scripted is a coordinator whose policy the test sets. Until then it is down.
type scripted struct {
	mu     sync.Mutex
	policy *model.Policy
	last   model.Report
}

func (s *scripted) Exchange(_ context.Context, r model.Report) (model.Policy, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last = r; s.policy == nil {
		return model.Policy{}, errors.New("down")
	}
	return *s.policy, nil
}

func (s *scripted) order(epoch uint64, labels model.RawLabels) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy = &model.Policy{Version: model.ExchangeVersion, Epoch: epoch, Services: map[string]model.ServicePolicy{"web": {Labels: labels}}}
}

// awaitProblem waits for a report in which the host or a container has one with this text.
func (s *scripted) awaitProblem(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "a report says "+text, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		problems := slices.Clone(s.last.Problems)
		for _, c := range s.last.Containers {
			problems = append(problems, c.Problems...)
		}
		if !slices.ContainsFunc(problems, func(p model.Problem) bool { return strings.Contains(p.Message, text) }) {
			return fmt.Errorf("it says %v", problems)
		}
		return nil
	})
}

// start runs an agent until the returned function is called with a cause.
func start(t *testing.T, stateDir string, uplink outbox.Uplink) func(error) {
	t.Helper()
	ctx, cancel := context.WithCancelCause(context.Background())
	a, err := New(ctx, Config{
		Node: "test", StateDir: stateDir,
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Metrics: prometheus.NewPedanticRegistry(),
	})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := a.Run(ctx, uplink); err != nil {
			t.Error(err)
		}
	})
	stop := func(cause error) { cancel(cause); running.Wait() }
	t.Cleanup(func() { stop(nil) })
	return stop
}

func TestTheAgentFollowsItsPolicy(t *testing.T) {
	engine := testbed.New(t)
	t.Setenv("DOCKER_HOST", engine.Host())
	c, err := engine.Run(t.Context(), "web", []string{"--cpus=0.5"}, "idle")
	must(t, err)
	original, err := c.Kernel()
	must(t, err)
	gold := original.Limits.Weight.Shares * 2
	awaitLimits := func(what string, ok func(model.Limits) bool) {
		t.Helper()
		testenv.Eventually(t, what, func() error {
			k, err := c.Kernel()
			if err != nil || !ok(k.Limits) {
				return errors.Join(err, fmt.Errorf("limits %+v", k.Limits))
			}
			return nil
		})
	}
	isGold := func(l model.Limits) bool { return l.Weight.Shares == gold }
	stateDir, coordinator := t.TempDir(), &scripted{}
	stop := start(t, stateDir, coordinator)

	coordinator.order(5, model.RawLabels{"trimtab.enable": "true", "trimtab.class": "gold", "trimtab.net.egress": "8mbit"})
	awaitLimits("the service's labels apply", isGold)

	coordinator.order(4, nil)
	coordinator.awaitProblem(t, "refused a policy of epoch 4")
	awaitLimits("a deposed coordinator changes nothing", isGold)

	coordinator.order(6, model.RawLabels{"trimtab.enable": "true", "trimtab.class": "platinum"})
	coordinator.awaitProblem(t, "last valid labels stay in force")
	awaitLimits("a bad label changes nothing", isGold)

	// With the limits put back and no coordinator, only the disk can say gold.
	stop(nil)
	awaitLimits("stopping restores", func(l model.Limits) bool { return l == original.Limits })
	coordinator = &scripted{}
	start(t, stateDir, coordinator)
	coordinator.awaitProblem(t, "keeping its last policy")
	awaitLimits("the stored policy applies", isGold)
	coordinator.order(5, nil)
	coordinator.awaitProblem(t, "epoch 6 has been seen")

	coordinator.order(7, nil)
	awaitLimits("removing the label restores", func(l model.Limits) bool { return l == original.Limits })
	testenv.Eventually(t, "the journal is empty", func() error {
		j, err := journal.Open(stateDir, runDir, nil)
		if err == nil && len(j.IDs()) > 0 {
			err = fmt.Errorf("it holds %v", j.IDs())
		}
		return err
	})
}

func TestPinsAndFloorsHoldWithNoCoordinator(t *testing.T) {
	engine := testbed.New(t)
	t.Setenv("DOCKER_HOST", engine.Host())
	c, err := engine.Run(t.Context(), "web", []string{"--cpus=0.5", "--memory=64m", "--env=GOMEMLIMIT=32MiB", "--label=trimtab.enable=true"}, "idle")
	must(t, err)
	held := func() error {
		k, err := c.Kernel()
		if err != nil || k.Limits.CPU.Or(0) != 0.3 || k.Limits.Memory.Or(0) != 96*model.MiB {
			return errors.Join(err, fmt.Errorf("limits %+v", k.Limits))
		}
		return nil
	}
	stateDir, coordinator := t.TempDir(), &scripted{policy: &model.Policy{Services: map[string]model.ServicePolicy{"web": {
		Pin: model.Pin{CPU: model.Some[model.Cores](0.3)}, Scaling: model.Scaling{Memory: model.Some(96 * model.MiB), MemoryReason: "a step"},
	}}}}
	stop := start(t, stateDir, coordinator)
	testenv.Eventually(t, "the policy applies", held)
	stop(nil)
	if held() == nil {
		t.Fatal("stopping restored nothing")
	}

	restarted := time.Now()
	_, err = engine.Docker(t.Context(), "restart", "-t=0", "web")
	must(t, err)
	c, err = engine.Container(t.Context(), "web")
	must(t, err)
	coordinator = &scripted{}
	stop = start(t, stateDir, coordinator)
	testenv.Eventually(t, "the stored policy applies", held)
	coordinator.awaitProblem(t, "keeping its last policy")
	stop(nil)
	r := coordinator.last
	if web := r.Containers[0]; web.Heap != 32*model.MiB || !web.Starting && r.Time.Sub(restarted) < 30*time.Second {
		t.Errorf("the report has %+v", web)
	}
}
