package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/internal/plot"
	"trimtab/model"
	"trimtab/test/testbed"
)

// The service needs about a third of each core, and equal weights would give it a fifth.
const (
	crowdedWork        = 2 * time.Millisecond
	crowdedRatePerCore = 150
	crowdedSLO         = 100 * time.Millisecond
	crowdedHogs        = 4
	// crowdedLeadIn is how many seconds of load a new Trimtab sees before it is measured.
	crowdedLeadIn = 3
)

// crowdedArm is one way to share the host.
type crowdedArm string

const (
	armAlone      crowdedArm = "Alone"
	armNoLimits   crowdedArm = "No limits"
	armIdle       crowdedArm = "cpu.idle set by hand"
	armBatch      crowdedArm = "Trimtab, batch hogs"
	armUnlabelled crowdedArm = "Trimtab, unlabelled hogs"
)

var crowdedArms = []crowdedArm{armAlone, armNoLimits, armIdle, armBatch, armUnlabelled}

// crowded puts a service with an SLO beside containers that each want a whole core.
type crowded struct {
	seconds int
	cores   []string
	pinned  bool
}

// crowdedHost is every run on one number of cores.
type crowdedHost struct {
	Cores   int                         `json:"cores"`
	Seconds int                         `json:"seconds"`
	Pinned  bool                        `json:"pinned,omitzero"`
	Runs    map[crowdedArm][]crowdedRun `json:"runs"`
}

type crowdedRun struct {
	Seed uint64      `json:"seed"`
	Load load.Result `json:"load"`
	// Mean use, until the last answer.
	Service   model.Cores `json:"service"`
	Hogs      model.Cores `json:"hogs"`
	Generator model.Cores `json:"generator"`
}

func (*crowded) name() string { return "crowded" }

func (b *crowded) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "crowded-seconds", 6, "length of each run")
	flags.StringSliceVar(&b.cores, "crowded-cores", []string{"1", "2"}, "sizes of host to run")
	flags.BoolVar(&b.pinned, "crowded-pinned", false, "run the service as one replica for each core, pinned to it, so that the kernel cannot place its threads")
}

func (b *crowded) run(ctx context.Context, s settings) (report, error) {
	sizes, err := pick("number of cores", []int{1, 2}, b.cores, strconv.Itoa)
	if err != nil {
		return report{}, err
	}
	var hosts []crowdedHost
	for _, cores := range sizes {
		host := crowdedHost{Cores: cores, Seconds: b.seconds, Pinned: b.pinned, Runs: map[crowdedArm][]crowdedRun{}}
		if err := withWeightedRig(ctx, s, func(r *rig) error { return host.measure(ctx, s, r) }); err != nil {
			return report{}, err
		}
		hosts = append(hosts, host)
	}
	return crowdedReport(hosts), nil
}

func (h *crowdedHost) measure(ctx context.Context, s settings, r *rig) error {
	c, err := startCrowd(ctx, r, h.Cores, h.Pinned)
	if err != nil {
		return err
	}
	for n := range s.repetitions {
		// The order rotates, so that a drift in the machine favours no arm.
		for i := range crowdedArms {
			arm := crowdedArms[(n+i)%len(crowdedArms)]
			run, err := c.runArm(ctx, arm, s.seed+uint64(n), h.Seconds)
			if err != nil {
				return fmt.Errorf("%s: %w", arm, err)
			}
			s.log.Info("crowded", "cores", h.Cores, "arm", arm, "p99", run.Load.P99, "hogs", run.Hogs)
			h.Runs[arm] = append(h.Runs[arm], run)
		}
	}
	return nil
}

// crowdedRig has two sets of hogs, which spin only in their own arms.
type crowdedRig struct {
	*generator
	cores                       int
	replicas, batch, unlabelled []*testbed.Container
}

func startCrowd(ctx context.Context, r *rig, cores int, pinned bool) (_ *crowdedRig, err error) {
	on, generatorOn := "--cpuset-cpus="+servicesCPU, "--cpuset-cpus="+generatorCPU
	if cores == 2 {
		on = "--cpuset-cpus=" + servicesCPU + "," + generatorCPU
		generatorOn = on
	}
	c := &crowdedRig{cores: cores, batch: make([]*testbed.Container, crowdedHogs), unlabelled: make([]*testbed.Container, crowdedHogs)}
	if c.generator, err = r.startGenerator(ctx, generatorOn); err != nil {
		return nil, err
	}
	cpusets := []string{on}
	if pinned {
		cpusets = []string{"--cpuset-cpus=" + servicesCPU, "--cpuset-cpus=" + generatorCPU}[:cores]
	}
	for i, cpuset := range cpusets {
		replica, err := r.serve(ctx, "service-"+strconv.Itoa(i), []string{cpuset, enable, "--label=trimtab.slo=" + crowdedSLO.String()}, "--work="+crowdedWork.String())
		if err != nil {
			return nil, err
		}
		c.replicas = append(c.replicas, replica)
	}
	return c, inParallel(0, crowdedHogs, func(i int) error {
		var errBatch, errPlain error
		c.batch[i], errBatch = r.serve(ctx, "batch-"+strconv.Itoa(i), []string{on, enable, "--label=trimtab.class=batch"})
		c.unlabelled[i], errPlain = r.serve(ctx, "hog-"+strconv.Itoa(i), []string{on})
		return errors.Join(errBatch, errPlain)
	})
}

func (c *crowdedRig) runArm(ctx context.Context, arm crowdedArm, seed uint64, seconds int) (run crowdedRun, err error) {
	hogs := map[crowdedArm][]*testbed.Container{armNoLimits: c.unlabelled, armIdle: c.unlabelled, armBatch: c.batch, armUnlabelled: c.unlabelled}[arm]
	beside := func(ctx context.Context, leadIn int) error {
		err := c.spin(ctx, hogs, 1)
		if err == nil && leadIn > 0 {
			_, err = c.offer(ctx, hogs, tuningSeed, leadIn)
		}
		if err == nil {
			run, err = c.offer(ctx, hogs, seed, seconds)
		}
		return errors.Join(err, c.spin(ctx, hogs, 0))
	}
	switch arm {
	case armAlone:
		err = beside(ctx, 1)
	case armNoLimits:
		err = beside(ctx, 0)
	case armIdle:
		if err = setIdle(hogs, "1"); err == nil {
			err = errors.Join(beside(ctx, 0), setIdle(hogs, "0"))
		}
	default:
		err = c.rig.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
			if err := d.awaitManaged(ctx, namesOf(slices.Concat(c.batch, c.replicas))...); err != nil {
				return err
			}
			return beside(ctx, crowdedLeadIn)
		})
	}
	return run, err
}

func (c *crowdedRig) spin(ctx context.Context, hogs []*testbed.Container, threads int) error {
	return inParallel(0, len(hogs), func(i int) error { return c.rig.get(ctx, hogs[i], "/spin?threads="+strconv.Itoa(threads)) })
}

func (c *crowdedRig) offer(ctx context.Context, hogs []*testbed.Container, seed uint64, seconds int) (crowdedRun, error) {
	groups := [][]*testbed.Container{c.replicas, hogs, {c.container}}
	var service endpoint
	for _, replica := range c.replicas {
		service.URLs = append(service.URLs, rootOf(replica).URLs...)
	}
	began := time.Now()
	before, errBefore := cpuTimes(groups...)
	results, err := c.send(ctx, []stream{{service, slices.Repeat(load.Curve{float64(crowdedRatePerCore * c.cores)}, seconds), seed}})
	after, errAfter := cpuTimes(groups...)
	if err := errors.Join(errBefore, err, errAfter); err != nil {
		return crowdedRun{}, err
	}
	took := time.Since(began)
	used := func(i int) model.Cores { return model.Cores((after[i] - before[i]).Seconds() / took.Seconds()) }
	return crowdedRun{Seed: seed, Load: results[0], Service: used(0), Hogs: used(1), Generator: used(2)}, nil
}

func setIdle(containers []*testbed.Container, value string) error {
	for _, c := range containers {
		file, err := c.CgroupFile("cpu.idle")
		if err == nil {
			err = os.WriteFile(file, []byte(value), 0)
		}
		if err != nil {
			return fmt.Errorf("set cpu.idle, which needs Linux 5.15: %w", err)
		}
	}
	return nil
}

func (h crowdedHost) p99(arm crowdedArm) series {
	return seriesOf(h.Runs[arm], func(r crowdedRun) float64 { return p99Of(r.Load) })
}

func (h crowdedHost) hogs(arm crowdedArm) series {
	return seriesOf(h.Runs[arm], func(r crowdedRun) float64 { return float64(r.Hogs) })
}

// spare is the CPU that is idle while the service runs alone. With no limits the hogs get more than that, but only by starving it.
func (h crowdedHost) spare() series {
	return seriesOf(h.Runs[armAlone], func(r crowdedRun) float64 {
		if h.Cores == 1 {
			return float64(1 - r.Service)
		}
		return float64(model.Cores(h.Cores) - r.Service - r.Generator)
	})
}

func crowdedReport(hosts []crowdedHost) report {
	r := report{
		method: fmt.Sprintf("A service (%v of CPU a request, an SLO of %v, no limits) takes %d requests/s for each core for %d s, beside %d containers that each spin a thread. "+
			"On one core the generator has the other; on two it shares both. A new Trimtab sees %d s of load first.",
			crowdedWork, crowdedSLO, crowdedRatePerCore, hosts[0].Seconds, crowdedHogs, crowdedLeadIn),
		plot: &plot.Chart{Title: "p99 beside four CPU hogs, where it is not seconds", Unit: "ms"},
		raw:  hosts,
	}
	t := table{{"Host", "Arm", "p99 ms", "÷ alone", "Hogs' cores", "÷ spare", "÷ no limits", "Failed", "Generator's lag, p99 ms"}}
	for _, h := range hosts {
		name := map[int]string{1: "One core", 2: "Two cores"}[h.Cores]
		r.plot.Labels = append(r.plot.Labels, name)
		for _, arm := range crowdedArms {
			row := []string{
				"", string(arm), h.p99(arm).text(1), h.p99(arm).over(h.p99(armAlone)).text(2), "–", "–", "–",
				seriesOf(h.Runs[arm], func(r crowdedRun) float64 { return float64(r.Load.Misses()) }).text(0),
				seriesOf(h.Runs[arm], func(r crowdedRun) float64 { return milliseconds(r.Load.LagP99) }).text(1),
			}
			if arm == armAlone {
				row[0] = name
			} else {
				row[4], row[5], row[6] = h.hogs(arm).text(2), fmt.Sprintf("%.2f", h.hogs(arm).over(h.spare()).median()), fmt.Sprintf("%.2f", h.hogs(arm).over(h.hogs(armNoLimits)).median())
			}
			if t = append(t, row); arm != armNoLimits {
				r.plot.Add(string(arm), h.p99(arm).median())
			}
		}
		slowdown, kept, p99 := h.p99(armBatch).over(h.p99(armAlone)).median(), h.hogs(armBatch).over(h.spare()).median(), h.p99(armUnlabelled).median()
		r.targets = append(r.targets,
			target{name + ", batch hogs: p99 ≤ 1.25 × alone", fmt.Sprintf("%.2f ×", slowdown), slowdown <= 1.25},
			target{name + ", batch hogs: they get ≥ 90% of the spare CPU", fmt.Sprintf("%.0f%%", 100*kept), kept >= 0.9},
			target{fmt.Sprintf("%s, unlabelled hogs: p99 ≤ %v", name, crowdedSLO), fmt.Sprintf("%.0f ms", p99), p99 <= milliseconds(crowdedSLO)})
	}
	r.tables = []table{t}
	return r
}
