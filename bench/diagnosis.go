package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/cgroupctl"
	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/scaler"
	"trimtab/test/testbed"
)

const (
	// apiPort is that of the first arm. Each later one has the next.
	apiPort = 7380
	// faultRest is the time between faults, and judgedSpan the end of a fault over which the client judges the SLO.
	faultRest, judgedSpan = 4 * time.Second, 12 * time.Second
	// A mild fault is steered each second towards mildGoal times the SLO's target, by the client's latency over steeredSpan.
	mildGoal, steeredSpan = 1.25, 4 * time.Second
	// The most that one second changes a mild fault's demand by, before the counted rounds and in them.
	coarseStep, fineStep = 0.12, 0.04
)

var diagnosisArms = []scaler.Policy{scaler.Trimtab, scaler.Evidence, scaler.Paper}

// diagnosis injects faults, and asks three dry runs that watch the same containers what is wrong.
type diagnosis struct{ chains, each, seconds int }

func (*diagnosis) name() string { return "diagnosis" }

func (b *diagnosis) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.chains, "diagnosis-chains", 6, "chains of three services that have faults side by side")
	positiveVar(flags, &b.each, "diagnosis-trials", 15, "plain, mild and paired trials in a repetition, this many of each")
	positiveVar(flags, &b.seconds, "diagnosis-seconds", 17, "length of a fault")
}

func (b *diagnosis) run(ctx context.Context, s settings) (report, error) {
	host, err := cgroupctl.NewHost()
	if err != nil {
		return report{}, err
	}
	defer host.Close()
	c := &faultCampaign{settings: s, length: time.Duration(b.seconds) * time.Second, chains: make([]*chain, b.chains), mild: map[faultKind]float64{}}
	for kind, traits := range faultTraits {
		c.mild[kind] = traits.mild
	}
	dir, err := testbed.DiskDir()
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(dir)
	err = withWeightedRig(ctx, s, func(r *rig) error {
		c.rig, c.jobFile = r, filepath.Join(dir, "job")
		err := inParallel(0, b.chains, func(i int) (err error) {
			c.chains[i], err = startChain(ctx, r, host, dir, i)
			return err
		})
		if err := errors.Join(err, testbed.ColdFile(c.jobFile, 256*model.MiB)); err != nil {
			return err
		}
		return watchedByAll(ctx, r, dir, 0, func(ctx context.Context) error { return c.run(ctx, b.each) })
	})
	if err != nil {
		return report{}, err
	}
	return diagnosisReport(diagnosisResults{b.chains, b.seconds, c.trials}), nil
}

// watchedByAll runs use under a dry run of each arm from the given one on.
func watchedByAll(ctx context.Context, r *rig, dir string, arm int, use func(context.Context) error) error {
	if arm == len(diagnosisArms) {
		return use(ctx)
	}
	flags := []string{"--dry-run", "--policy", string(diagnosisArms[arm]), fmt.Sprint("--listen=", apiPort+arm)}
	return r.withDaemon(ctx, filepath.Join(dir, string(diagnosisArms[arm])), flags, func(ctx context.Context, _ *daemon) error {
		return watchedByAll(ctx, r, dir, arm+1, use)
	})
}

// faultCampaign runs rounds of faults. In a round, each chain has a trial of its own at the same time.
type faultCampaign struct {
	settings
	rig     *rig
	chains  []*chain
	jobFile string
	length  time.Duration
	began   time.Time
	// mild is the demand at which each kind of fault was last found to just miss the SLO.
	mild   map[faultKind]float64
	trials []diagnosisTrial
}

// run begins with an uncounted mild fault of each kind, which finds how strong each has to be on this machine.
func (c *faultCampaign) run(ctx context.Context, each int) error {
	random := rand.New(rand.NewPCG(c.seed, 0))
	var first []scenario
	for _, kind := range faultKinds {
		first = append(first, mildScenario(kind, random))
	}
	uncounted := intoRounds(first, len(c.chains))
	rounds := slices.Concat(uncounted, intoRounds(drawScenarios(each*c.repetitions, random), len(c.chains)))

	loading, stop := context.WithCancel(ctx)
	var clients errgroup.Group
	defer func() { stop(); _ = clients.Wait() }() // they can only say that they were stopped
	for i, chain := range c.chains {
		clients.Go(func() error {
			return chain.load(loading, time.Duration(len(rounds))*(c.length+patience), c.seed+uint64(i))
		})
	}
	c.began = time.Now()
	if err := load.Sleep(ctx, 2*faultRest); err != nil {
		return err
	}
	for n, round := range rounds {
		counted, step := n >= len(uncounted), coarseStep
		if counted {
			step = fineStep
		}
		trials, err := c.runRound(ctx, round, step)
		if err != nil {
			return fmt.Errorf("round %d: %w", n+1, err)
		}
		if counted {
			c.trials = append(c.trials, trials...)
		}
		for _, t := range trials {
			c.log.Info("diagnosis", "round", n+1, "of", len(rounds), "class", t.Class, "faults", t.Faults, "ms", t.ClientMS, "right", t.right(scaler.Trimtab))
		}
	}
	return nil
}

func (c *faultCampaign) runRound(ctx context.Context, round []scenario, step float64) ([]diagnosisTrial, error) {
	jobs, err := c.startJobs(ctx, round)
	if err != nil {
		return nil, err
	}
	for _, s := range round {
		for i, f := range s.Faults {
			s.Faults[i].Amount = int(math.Round(f.Strength * c.mild[f.Kind]))
		}
	}
	if err := inParallel(0, len(round), func(i int) error { return c.chains[i].inject(ctx, round[i]) }); err != nil {
		return nil, err
	}
	if err := c.steerMildFaults(ctx, round, step); err != nil {
		return nil, err
	}

	trials, asked := make([]diagnosisTrial, len(round)), time.Now()
	for i, s := range round {
		trials[i] = diagnosisTrial{scenario: s, Chain: i, Second: math.Round(10*asked.Sub(c.began).Seconds()) / 10}
		if err := trials[i].ask(ctx, c.chains[i]); err != nil {
			return nil, err
		}
	}
	if len(jobs) > 0 {
		err = c.rig.remove(ctx, jobs...)
	}
	err = errors.Join(err, inParallel(0, len(round), func(i int) error { return c.chains[i].heal(ctx, round[i]) }))
	// After the rest, every request that was due by the time of asking has ended.
	err = errors.Join(err, load.Sleep(ctx, time.Until(asked.Add(faultRest))))
	for i := range trials {
		trials[i].ClientMS = math.Round(10*milliseconds(c.chains[i].latency(asked, min(judgedSpan, c.length)))) / 10
	}
	return trials, err
}

// startJobs starts the neighbours that the round's faults need, and makes them those faults' culprits.
func (c *faultCampaign) startJobs(ctx context.Context, round []scenario) (names []string, _ error) {
	commands := map[faultKind][]string{
		noisyNeighbour: {"spin", "--threads=2"},
		busyDisk:       {"scan", "--threads=4", "--block=2048", fmt.Sprint("--for=", c.length+time.Minute)},
	}
	flags := append([]string{"--network=none", "--volume=" + c.jobFile + ":/data:ro"}, jobPlace...)
	for _, s := range round {
		for i, f := range s.Faults {
			command, needed := commands[f.Kind]
			if !needed {
				continue
			}
			name := command[0]
			if s.Faults[i].Culprit = name; slices.Contains(names, name) {
				continue
			}
			if _, err := c.rig.Run(ctx, name, flags, command...); err != nil {
				return nil, err
			}
			names = append(names, name)
		}
	}
	return names, nil
}

// steerMildFaults returns when the round's faults have lasted their length. Meanwhile it keeps the mild ones just over the SLO, by
// the client's timing alone.
func (c *faultCampaign) steerMildFaults(ctx context.Context, round []scenario, step float64) error {
	began, demands := time.Now(), make([]float64, len(round))
	for at := steeredSpan; at < c.length; at += time.Second {
		if err := load.Sleep(ctx, time.Until(began.Add(at))); err != nil {
			return err
		}
		for i, s := range round {
			if s.Class != mild {
				continue
			}
			f, latency := &s.Faults[0], c.chains[i].latency(time.Now(), steeredSpan)
			short := math.Log2(mildGoal * float64(chainTarget) / float64(cmp.Or(latency, chainTimeout)))
			demands[i] = cmp.Or(demands[i], float64(f.Amount)) * math.Exp(step*min(max(2*short, -1), 1))
			f.Amount = max(int(math.Round(demands[i])), 1)
			// Later faults start from a moving average, which one unlucky burst of requests moves little.
			c.mild[f.Kind] += 2 * step * (demands[i] - c.mild[f.Kind])
			if err := c.chains[i].tune(ctx, s, f.Victim); err != nil {
				return err
			}
		}
	}
	return load.Sleep(ctx, time.Until(began.Add(c.length)))
}

// ask notes what each arm says of each service of the chain.
func (t *diagnosisTrial) ask(ctx context.Context, c *chain) error {
	t.Answers = map[scaler.Policy][]claim{}
	for arm, policy := range diagnosisArms {
		for _, role := range chainRoles {
			e, err := c.rig.explain(ctx, apiPort+arm, c.services[role].Name)
			if err != nil {
				return err
			}
			if e.Cause != model.CauseNone {
				t.Answers[policy] = append(t.Answers[policy], claim{role, e.Cause, c.roleOf(cmp.Or(e.Culprit, e.Callee))})
			}
			for _, f := range e.Also {
				t.Answers[policy] = append(t.Answers[policy], claim{role, f.Cause, c.roleOf(cmp.Or(f.Culprit, f.Callee))})
			}
			if policy == scaler.Trimtab {
				t.Trusted, t.Evidence = e.Scaler.Model.Trusted, append(t.Evidence, evidenceOf(e))
			}
		}
	}
	return nil
}

// evidenceOf returns an explanation's reason and findings as one line.
func evidenceOf(e api.Explanation) string {
	parts := []string{e.Reason}
	if d := e.Scaler.Diagnosis; d != nil {
		for _, f := range d.Evidence {
			parts = append(parts, f.Text)
		}
	}
	return strings.Join(parts, " | ")
}
