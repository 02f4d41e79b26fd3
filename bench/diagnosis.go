package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/cgroupctl"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/scaler"
)

const (
	diagnosisTarget, leastDiagnoses = 0.95, 60
	// The ports of the first arm. Each later one has the next, and is passed its spans.
	apiPort, zipkinPort = 7380, 9411
)

var diagnosisArms = []scaler.Policy{scaler.Trimtab, scaler.Evidence, scaler.Paper}

// diagnosis injects faults, and asks three dry runs that watch the same containers what is wrong.
type diagnosis struct{ chains, seconds int }

type diagnosisTrial struct {
	fault
	// Repetition 0 is the one that the models learn from first, and is not counted.
	Repetition int `json:"repetition"`
	// Answers are by arm, and in the order of the chain.
	Answers map[scaler.Policy][]answer `json:"answers"`
}

type answer struct {
	Service string      `json:"service"`
	Cause   model.Cause `json:"cause"`
	Callee  string      `json:"callee"`
	Reason  string      `json:"reason"`
	Trusted bool        `json:"trusted"`
}

func (*diagnosis) name() string { return "diagnosis" }

func (b *diagnosis) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.chains, "diagnosis-chains", 6, "chains of three services that have faults side by side")
	positiveVar(flags, &b.seconds, "diagnosis-seconds", 20, "length of a fault, and of the rest after it")
}

func (b *diagnosis) run(ctx context.Context, s settings) (report, error) {
	host, err := cgroupctl.NewHost()
	if err != nil {
		return report{}, err
	}
	defer host.Close()
	chains, trials := make([]chain, b.chains), make([][]diagnosisTrial, b.chains)
	err = withDisk(ctx, func(r *rig, dir string) error {
		for i := range chains {
			if chains[i], err = startChain(ctx, r, host, dir, i); err != nil {
				return err
			}
		}
		return watchedByAll(ctx, r, dir, 0, func(ctx context.Context) error {
			group, ctx := errgroup.WithContext(ctx)
			for i, c := range chains {
				group.Go(func() (err error) {
					trials[i], err = b.injectFaults(ctx, s, r, c, i)
					return err
				})
			}
			return group.Wait()
		})
	})
	if err != nil {
		return report{}, err
	}
	return b.report(slices.Concat(trials...)), nil
}

// watchedByAll runs use under a dry run of each arm from the given one on.
func watchedByAll(ctx context.Context, r *rig, dir string, arm int, use func(context.Context) error) error {
	if arm == len(diagnosisArms) {
		return use(ctx)
	}
	flags := []string{
		"--dry-run", "--policy", string(diagnosisArms[arm]), fmt.Sprint("--listen=", apiPort+arm), fmt.Sprint("--zipkin-listen=", zipkinPort+arm),
	}
	if arm+1 < len(diagnosisArms) {
		flags = append(flags, fmt.Sprintf("--zipkin-forward=http://127.0.0.1:%d", zipkinPort+arm+1))
	}
	return r.withDaemon(ctx, filepath.Join(dir, string(diagnosisArms[arm])), flags, func(ctx context.Context, _ *daemon) error {
		return watchedByAll(ctx, r, dir, arm+1, use)
	})
}

// injectFaults gives a chain each kind of fault once in each repetition, under constant load.
func (b *diagnosis) injectFaults(ctx context.Context, s settings, r *rig, c chain, number int) (trials []diagnosisTrial, _ error) {
	length := time.Duration(b.seconds) * time.Second
	loading, stop := context.WithCancel(ctx)
	var client errgroup.Group
	defer func() { stop(); _ = client.Wait() }() // it can only say that it was stopped
	client.Go(func() error {
		seconds := min(2*b.seconds*(len(faultKinds)+1)*(s.repetitions+2), load.MaxSeconds)
		plan := load.Plan{Curve: slices.Repeat(load.Curve{chainRate}, seconds), Seed: s.seed + uint64(number), Timeout: 2 * time.Second, MaxInFlight: 100}
		_, err := plan.Run(loading, load.Get(r.client, address(c[0])+"/"))
		return err
	})
	// The chains take turns, so that their faults do not fill the host together.
	rest := length + 2*length*time.Duration(number)/time.Duration(b.chains)
	for repetition := range s.repetitions + 1 {
		random := rand.New(rand.NewPCG(s.seed, uint64(number*1000+repetition)))
		for _, k := range random.Perm(len(faultKinds)) {
			t := diagnosisTrial{fault: c.draw(faultKinds[k], random), Repetition: repetition}
			err := errors.Join(load.Sleep(ctx, rest), r.get(ctx, t.victim, "/tune?"+t.Demand), load.Sleep(ctx, length))
			if err == nil {
				t.Answers, err = askAll(ctx, r, c)
			}
			if err := errors.Join(err, r.get(ctx, t.victim, "/tune?"+chainHealthy)); err != nil {
				return nil, err
			}
			s.log.Info("diagnosis", "repetition", repetition, "fault", t.Kind, "victim", t.Victim, "right", t.right(scaler.Trimtab), "by_evidence", t.right(scaler.Evidence))
			trials, rest = append(trials, t), length
		}
	}
	return trials, nil
}

func askAll(ctx context.Context, r *rig, c chain) (map[scaler.Policy][]answer, error) {
	answers := map[scaler.Policy][]answer{}
	for arm, policy := range diagnosisArms {
		for _, service := range c {
			e, err := r.explain(ctx, apiPort+arm, service.Name)
			if err != nil {
				return nil, err
			}
			answers[policy] = append(answers[policy], answer{service.Name, e.Cause, e.Callee, e.Reason, e.Scaler.Model.Trusted})
		}
	}
	return answers, nil
}

// right asks that the victim alone be blamed, for the right resource, and that an
// entry which points downstream point at it.
func (t diagnosisTrial) right(arm scaler.Policy) bool {
	for _, a := range t.Answers[arm] {
		blamed := a.Cause != model.CauseNone && a.Cause != model.CauseDownstream
		guilty := a.Service == t.Victim && t.Kind != model.CauseNone && t.Kind != model.CauseDownstream
		if blamed != guilty || guilty && a.Cause != t.Kind {
			return false
		}
	}
	if entry := t.Answers[arm][0]; entry.Cause == model.CauseDownstream {
		return t.Kind != model.CauseNone && entry.Callee == t.Victim
	}
	return t.Kind != model.CauseDownstream
}

func (b *diagnosis) report(all []diagnosisTrial) report {
	counted := slices.DeleteFunc(slices.Clone(all), func(t diagnosisTrial) bool { return t.Repetition == 0 })
	count := func(match func(diagnosisTrial) bool) (n int) {
		for _, t := range counted {
			if match(t) {
				n++
			}
		}
		return n
	}
	rows := table{{"Arm", "CPU", "Memory", "Bandwidth", "Slow callee", "None", "All", "With a model in use"}}
	for _, arm := range diagnosisArms {
		row := []string{string(arm)}
		for _, kind := range faultKinds {
			row = append(row, fmt.Sprintf("%d of %d", count(func(t diagnosisTrial) bool { return t.Kind == kind && t.right(arm) }), len(counted)/len(faultKinds)))
		}
		rows = append(rows, append(row, fmt.Sprintf("%d of %d", count(func(t diagnosisTrial) bool { return t.right(arm) }), len(counted)),
			fmt.Sprint(count(func(t diagnosisTrial) bool { return t.Answers[arm][0].Trusted }))))
	}
	share := float64(count(func(t diagnosisTrial) bool { return t.right(scaler.Trimtab) })) / float64(len(counted))
	return report{
		method: fmt.Sprintf("%d chains of three services, each with %v cores, %v and %v, serve %d requests a second against an SLO of %s. "+
			"A fault lasts %d s, and then each arm is asked about all three. The arms are dry runs that see the same samples and spans, and learn from one uncounted repetition first.",
			b.chains, chainCPU, chainMemory, chainEgress, chainRate, chainSLO, b.seconds),
		tables: []table{rows},
		targets: []target{{fmt.Sprintf("right service and cause in %.0f%% of at least %d", 100*diagnosisTarget, leastDiagnoses),
			fmt.Sprintf("%.1f%% of %d", 100*share, len(counted)), share >= diagnosisTarget && len(counted) >= leastDiagnoses}},
		raw: all,
	}
}
