package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	// A replica is small so that every arm can run at once, on the same load, on two cores.
	replicaCores model.Cores = 0.03
	replicaWork              = 2 * time.Millisecond
	replicaSLO               = time.Second
	// baseRate fills about one replica.
	baseRate                    = 10
	leastReplicas, mostReplicas = 2, 12
)

// scaling compares Trimtab's counts of replicas with those of a rebuilt HPA.
type scaling struct{ seconds int }

// scalingArm is one way to run the service.
type scalingArm struct {
	name, flags string
	// threshold is the HPA's target, as a share of a replica's CPU, or zero for no HPA.
	threshold float64
}

const replicasOnly = "Trimtab, replicas only"

func scalingArms() []scalingArm {
	limited := fmt.Sprintf("--limit-cpu=%v", replicaCores)
	managed := fmt.Sprintf("%s -l trimtab.enable=true -l trimtab.slo=%v -l trimtab.replicas.max=%d", limited, replicaSLO, mostReplicas)
	return []scalingArm{
		{name: "No limits"}, {"HPA at 35%", limited, 0.35}, {"HPA at 50%", limited, 0.5}, {"HPA at 70%", limited, 0.7},
		{name: replicasOnly, flags: fmt.Sprintf("%s -l trimtab.cpu.max=%v", managed, replicaCores)}, {name: "Trimtab", flags: managed},
	}
}

// The loads.
const stepLoad, waveLoad, noisyLoad = "3 × step", "Slow wave", "Noisy"

func scalingCurve(name string, seconds int, seed uint64) load.Curve {
	curve, random, noise := make(load.Curve, seconds), rand.New(rand.NewPCG(seed, 0)), 0.0
	// The step comes at a random point between two of the HPA's syncs.
	stepAt := 30 + random.IntN(int(hpaSync.Seconds()))
	for s := range curve {
		switch {
		case name == waveLoad:
			curve[s] = baseRate * (2 - math.Cos(2*math.Pi*float64(s)/float64(seconds)))
		case name == noisyLoad:
			if s%5 == 0 {
				noise = 0.6*random.Float64() - 0.3
			}
			curve[s] = 2 * baseRate * (1 + noise)
		case s >= stepAt && s < stepAt+80:
			curve[s] = 3 * baseRate
		default:
			curve[s] = baseRate
		}
	}
	return curve
}

// scalingTrial is one arm under one load.
type scalingTrial struct {
	Load, Arm string
	Result    load.Result
	// Counts has the count of replicas in each second.
	Counts []int
	// History is what Trimtab noted of its steps.
	History []string `json:",omitempty"`

	service string
	hpa     *hpa
}

func (*scaling) name() string { return "replicas" }

func (b *scaling) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "replicas-seconds", 360, "length of each load of replicas")
}

func (b *scaling) run(ctx context.Context, s settings) (report, error) {
	runs := make([][]scalingTrial, s.repetitions)
	for i := range runs {
		err := withLab(ctx, 1, func(lab *testbed.Lab) (err error) {
			// Starting tasks can fill both cores, so at equal weights one arm's new replicas would stall the requests of every arm.
			for _, n := range lab.Nodes {
				if err := n.PutContainersFirst(); err != nil {
					return err
				}
			}
			runs[i], err = b.onLab(ctx, lab.Nodes[0], s.seed+uint64(i))
			return err
		})
		if err != nil {
			return report{}, err
		}
		for _, t := range runs[i] {
			s.log.Info("replicas", "load", t.Load, "arm", t.Arm, "over", t.Result.SecondsOver, "replica_seconds", t.replicaSeconds(), "counts", slices.Compact(slices.Clone(t.Counts)))
		}
	}
	return scalingReport(runs), nil
}

func (b *scaling) onLab(ctx context.Context, manager *testbed.Node, seed uint64) (trials []scalingTrial, err error) {
	docker := func(format string, args ...any) (out string) {
		if err == nil {
			out, err = manager.Docker(ctx, strings.Fields(fmt.Sprintf(format, args...))...)
		}
		return out
	}
	docker("network create --driver overlay --attachable --subnet 10.9.0.0/16 shop")
	for _, name := range []string{stepLoad, waveLoad, noisyLoad} {
		for _, arm := range scalingArms() {
			if name == noisyLoad && arm.name != replicasOnly {
				continue
			}
			t := scalingTrial{Load: name, Arm: arm.name, service: placedName(len(trials))}
			if arm.threshold > 0 {
				t.hpa = &hpa{target: replicaCores * model.Cores(arm.threshold), least: leastReplicas, most: mostReplicas}
			}
			docker("service create --detach --no-resolve-image --endpoint-mode dnsrr --network shop --replicas %d --name %s %s %s serve --work %v",
				leastReplicas, t.service, arm.flags, testbed.Image, replicaWork)
			trials = append(trials, t)
		}
	}
	for _, t := range trials {
		curve, file := scalingCurve(t.Load, b.seconds, seed), filepath.Join(manager.StateDir(), t.service+".curve")
		err = errors.Join(err, os.WriteFile(file, []byte(strings.ReplaceAll(strings.Trim(fmt.Sprint(curve), "[]"), " ", "\n")), 0o644))
		docker("create --name load-%s --network shop --cpu-shares 4096 --volume %s:/curve:ro %s load --url http://%[1]s:8080/ --balance --curve /curve "+
			"--peak %[4]v --seconds %d --seed %d --timeout %v --slo %v", t.service, file, testbed.Image, slices.Max(curve), b.seconds, seed, streamTimeout, replicaSLO)
	}
	if err != nil {
		return nil, err
	}
	if err := await(ctx, "every task runs", func() error {
		status, err := testbed.Ask[api.Status](ctx, manager, "status")
		if err == nil && len(status.Containers) < leastReplicas*len(trials) {
			err = fmt.Errorf("%d do", len(status.Containers))
		}
		return err
	}); err != nil {
		return nil, err
	}
	for _, t := range trials {
		docker("start load-%s", t.service)
	}
	if err == nil {
		err = b.watch(ctx, manager, trials)
	}
	for i := range trials {
		t := &trials[i]
		docker("wait load-%s", t.service)
		if out := docker("logs load-%s", t.service); err == nil {
			err = errors.Join(json.Unmarshal([]byte(out), &t.Result), t.readHistory(ctx, manager))
		}
	}
	return trials, err
}

func (t *scalingTrial) readHistory(ctx context.Context, manager *testbed.Node) error {
	history, err := testbed.Ask[api.History](ctx, manager, "history", t.service, "--limit=1000")
	for _, a := range history.Actions {
		if a.Rule == model.RuleReplicas {
			t.History = append(t.History, a.Time.Format(time.TimeOnly)+" "+a.Reason)
		}
	}
	return err
}

// watch notes every count each second, and runs the HPAs, for as long as the load lasts.
func (b *scaling) watch(ctx context.Context, manager *testbed.Node, trials []scalingTrial) error {
	began, used, counts, client := time.Now(), map[string]model.Cores{}, map[string]int{}, manager.HTTP()
	defer client.CloseIdleConnections()
	for second := range b.seconds {
		if err := load.Sleep(ctx, time.Until(began.Add(time.Duration(second)*time.Second))); err != nil {
			return err
		}
		// The status stands in for the metrics server. It measures unmanaged containers too.
		// The command line would take CPU that the arms need.
		status, err := getJSON[api.Status](ctx, client, "http://"+api.DefaultAddr+api.PathStatus)
		if err != nil {
			return err
		}
		for _, r := range status.Replicas {
			counts[r.Service] = r.Count
		}
		for i := range trials {
			t := &trials[i]
			counts[t.service] = cmp.Or(counts[t.service], leastReplicas)
			t.Counts = append(t.Counts, counts[t.service])
		}
		for _, c := range status.Containers {
			used[c.Service] += c.CPU.Used.Or(0) / model.Cores(hpaSync.Seconds())
		}
		if (second+1)%int(hpaSync.Seconds()) != 0 {
			continue
		}
		for _, t := range trials {
			if t.hpa == nil {
				continue
			}
			if next := t.hpa.sync(counts[t.service], used[t.service]); next != counts[t.service] {
				counts[t.service] = next
				if _, err := manager.Docker(ctx, "service", "update", "--detach", "--no-resolve-image", "--replicas", strconv.Itoa(next), t.service); err != nil {
					return err
				}
			}
		}
		clear(used)
	}
	return nil
}
