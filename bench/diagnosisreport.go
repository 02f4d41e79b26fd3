package main

import (
	"encoding"
	"fmt"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/scaler"
)

const diagnosisTarget, leastFaults = 0.95, 100

type diagnosisResults struct {
	Chains  int              `json:"chains"`
	Seconds int              `json:"seconds"`
	Trials  []diagnosisTrial `json:"trials"`
}

type diagnosisTrial struct {
	scenario
	Chain int `json:"chain"`
	// Second is when the arms were asked, counted from their start.
	Second float64 `json:"second"`
	// ClientMS is the client's latency at the SLO's quantile, over the judgedSpan before that.
	ClientMS float64 `json:"client_ms"`
	// Answers holds every cause that an arm named, on any service of the chain.
	Answers map[scaler.Policy][]claim `json:"answers"`
	// Trusted says whether the Trimtab arm had a model in use, and Evidence is what it showed of each service.
	Trusted  bool     `json:"trusted"`
	Evidence []string `json:"evidence"`
}

// claim is one cause that `trimtab explain` named. As text it reads like "front downstream back".
type claim struct {
	service string
	cause   model.Cause
	// other is the culprit or the callee, if one was named.
	other string
}

var (
	_ encoding.TextMarshaler   = claim{}
	_ encoding.TextUnmarshaler = (*claim)(nil)
)

func (c claim) MarshalText() ([]byte, error) {
	return []byte(strings.TrimSpace(fmt.Sprint(c.service, " ", c.cause, " ", c.other))), nil
}

func (c *claim) UnmarshalText(text []byte) error {
	service, rest, _ := strings.Cut(string(text), " ")
	cause, other, _ := strings.Cut(rest, " ")
	*c = claim{service, model.Cause(cause), other}
	return nil
}

// healthy goes by the client's timing alone.
func (t diagnosisTrial) healthy() bool { return t.ClientMS <= milliseconds(chainTarget) }

// claims returns what has to be said for a user who starts at the entry to find a fault.
func (f fault) claims() (all []claim) {
	if f.Victim != entryRole {
		all = append(all, claim{entryRole, model.CauseDownstream, f.Victim})
	}
	if f.Kind != slowCallee {
		all = append(all, claim{f.Victim, faultTraits[f.Kind].cause, f.Culprit})
	}
	return all
}

// truthful reports whether every cause that an arm named was injected, and none was named on a healthy chain.
func (t diagnosisTrial) truthful(arm scaler.Policy) bool {
	return !slices.ContainsFunc(t.Answers[arm], func(c claim) bool {
		return t.healthy() || !slices.ContainsFunc(t.Faults, func(f fault) bool {
			waitsOnVictim := c.cause == model.CauseDownstream && c.other == f.Victim
			return waitsOnVictim || slices.Contains(f.claims(), c)
		})
	})
}

// found counts the faults that an arm named in full.
func (t diagnosisTrial) found(arm scaler.Policy) (n int) {
	for _, f := range t.Faults {
		if !slices.ContainsFunc(f.claims(), func(c claim) bool { return !slices.Contains(t.Answers[arm], c) }) {
			n++
		}
	}
	return n
}

// right asks for nothing false, and for one of the faults if the SLO was missed.
func (t diagnosisTrial) right(arm scaler.Policy) bool {
	return t.truthful(arm) && (t.healthy() || t.found(arm) >= min(len(t.Faults), 1))
}

// strictlyRight asks for both faults of a pair.
func (t diagnosisTrial) strictlyRight(arm scaler.Policy) bool {
	return t.truthful(arm) && (t.healthy() || t.found(arm) == len(t.Faults))
}

type trialSet []diagnosisTrial

func (all trialSet) where(match func(diagnosisTrial) bool) trialSet {
	return slices.DeleteFunc(slices.Clone(all), func(t diagnosisTrial) bool { return !match(t) })
}

func (all trialSet) scored(score func(diagnosisTrial, scaler.Policy) bool, arm scaler.Policy) int {
	return len(all.where(func(t diagnosisTrial) bool { return score(t, arm) }))
}

func (all trialSet) row(name string, score func(diagnosisTrial, scaler.Policy) bool) []string {
	row := []string{name, fmt.Sprint(len(all)), ""}
	if len(all) > 0 {
		row[2] = seriesOf(all, func(t diagnosisTrial) float64 { return t.ClientMS }).text(0)
	}
	for _, arm := range diagnosisArms {
		row = append(row, fmt.Sprint(all.scored(score, arm)))
	}
	return row
}

func (all trialSet) scores() table {
	rows := table{{"Trials", "Count", "Client's p95, ms", "Trimtab", "The evidence rule alone", "The paper's rule"}}
	for _, kind := range faultKinds {
		rows = append(rows, all.where(func(t diagnosisTrial) bool { return t.Class != paired && t.has(kind) }).row(string(kind), diagnosisTrial.right))
	}
	rows = append(rows, all.where(func(t diagnosisTrial) bool { return len(t.Faults) == 0 }).row("No fault", diagnosisTrial.right))
	for _, class := range []trialClass{plain, mild, paired} {
		rows = append(rows, all.where(func(t diagnosisTrial) bool { return t.Class == class }).row(string(class), diagnosisTrial.right))
	}
	return append(rows,
		all.where(func(t diagnosisTrial) bool { return t.Class == paired }).row("Paired, strictly", diagnosisTrial.strictlyRight),
		all.where(diagnosisTrial.healthy).row("Healthy by the client", diagnosisTrial.right),
		all.row("**All**", diagnosisTrial.right), all.row("All, strictly", diagnosisTrial.strictlyRight))
}

// modelUse compares Trimtab with the evidence rule alone. With no model they follow one rule, so that row shows how much two
// daemons differ by chance.
func (all trialSet) modelUse() table {
	grade := func(t diagnosisTrial, arm scaler.Policy) int {
		one := trialSet{t}
		return one.scored(diagnosisTrial.right, arm) + one.scored(diagnosisTrial.strictlyRight, arm)
	}
	row := func(name string, trusted bool) []string {
		some, first := all.where(func(t diagnosisTrial) bool { return t.Trusted == trusted }), "never"
		if len(some) > 0 {
			first = fmt.Sprintf("%.0f s", some[0].Second)
		}
		better := some.where(func(t diagnosisTrial) bool { return grade(t, scaler.Trimtab) > grade(t, scaler.Evidence) })
		worse := some.where(func(t diagnosisTrial) bool { return grade(t, scaler.Trimtab) < grade(t, scaler.Evidence) })
		return []string{name, fmt.Sprint(len(some)), first, fmt.Sprint(len(better)), fmt.Sprint(len(worse))}
	}
	return table{{"Trimtab", "Trials", "First at", "Better than the evidence rule", "Worse"}, row("With a trusted model", true), row("With none", false)}
}

func diagnosisReport(results diagnosisResults) report {
	all := trialSet(results.Trials)
	faulty, healthy := all.where(func(t diagnosisTrial) bool { return len(t.Faults) > 0 }), all.where(diagnosisTrial.healthy)
	share := float64(all.scored(diagnosisTrial.right, scaler.Trimtab)) / float64(len(all))
	blamed := len(healthy) - healthy.scored(diagnosisTrial.right, scaler.Trimtab)
	return report{
		method: fmt.Sprintf("%d chains of three services, each with %v cores, %v and %v, serve %d requests a second against an SLO of %v, with no spans. "+
			"A fault lasts %d s, and then each arm is asked about all three. The arms are dry runs that watch the same containers. A cell counts right answers.",
			results.Chains, chainCPU, chainMemory, chainEgress, chainRate, chainSLO, results.Seconds),
		tables: []table{all.scores(), all.modelUse()},
		targets: []target{
			{fmt.Sprintf("Right service, cause and culprit in ≥ %.0f%%, with at least %d faults", 100*diagnosisTarget, leastFaults),
				fmt.Sprintf("%.1f%% of %d trials, %d with faults", 100*share, len(all), len(faulty)), share >= diagnosisTarget && len(faulty) >= leastFaults},
			{"No cause named on a healthy service", fmt.Sprintf("in %d of %d trials", blamed, len(healthy)), blamed == 0},
		},
		raw: results,
	}
}
