package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"trimtab/internal/term"
	"trimtab/model/diagnose"
	"trimtab/model/scaler"
)

const (
	barWidth = 20
	// leastShown is the smallest SHAP value that gets a bar.
	leastShown = 0.005
)

// scalerRows returns the scaler's advice, baselines and model, as rows to follow an explanation's reason.
func scalerRows(s scaler.Status) (rows [][]string) {
	if d := s.Diagnosis; d != nil && d.Advice != "" {
		rows = append(rows, []string{"Advice", d.Advice})
	}
	if cpu, set := s.Baseline.CPU.Get(); set {
		text := "cpu " + cpu.String()
		if floor, held := s.Baseline.Scaling.CPU.Get(); held && s.FastLoop {
			text += ", with the quota held at " + floor.String() + " or more"
		} else if !held {
			text += ": " + s.Baseline.Scaling.CPUReason
		}
		rows = append(rows, []string{"Baseline", text})
	}
	if memory, set := s.Baseline.Scaling.Memory.Get(); set {
		rows = append(rows, []string{"Baseline", "memory " + memory.String()})
	}
	if !s.FastLoop {
		rows = append(rows, []string{"Policy", string(s.Policy) + ", with the fast loop off"})
	}
	rows = append(rows, []string{"Model", s.Model.Summary})
	if s.Forecast.Summary != "" {
		rows = append(rows, []string{"Forecast", s.Forecast.Summary})
	}
	return rows
}

// writeScaling shows the latest step, and the evidence of the latest window.
func writeScaling(p *term.Page, s scaler.Status) {
	if s.Step != nil {
		writeStep(p, s.Step)
	}
	d := s.Diagnosis
	if d == nil {
		return
	}
	p.Gap()
	p.Line("Evidence from the window that ended at %s", term.Clock(d.Time))
	var rows [][]string
	for _, f := range d.Evidence {
		verdict := "no"
		if f.Short {
			verdict = "YES"
		}
		rows = append(rows, []string{string(f.Cause), verdict, f.Text})
	}
	p.Table("  ", rows)
	if d.Prediction != nil {
		writeBars(p, d.Prediction)
	}
}

func writeStep(p *term.Page, step *scaler.Step) {
	expected := "not predicted, since no model sized this step"
	if after, sized := step.Predicted.Get(); sized {
		expected = fmt.Sprintf("the chance of a miss falls from %.0f%% to %.0f%%", 100*step.Diagnosis.Prediction.Probability, 100*after)
	}
	outcome := string(step.Outcome)
	if step.Result != "" {
		outcome += ": " + step.Result
	}
	p.Gap()
	p.Line("Latest step, at %s: %v", term.Clock(step.Time), step)
	p.Table("  ", [][]string{{"Because", step.Diagnosis.Reason}, {"Effect", expected}, {"Outcome", outcome}})
	if step.Predicted.Known() {
		writeBars(p, step.Diagnosis.Prediction)
	}
}

// writeBars draws the SHAP values on either side of an axis, the largest first.
func writeBars(p *term.Page, prediction *diagnose.Prediction) {
	shown := slices.DeleteFunc(slices.Clone(prediction.Contributions), func(c diagnose.Contribution) bool { return math.Abs(c.SHAP) < leastShown })
	slices.SortStableFunc(shown, func(a, b diagnose.Contribution) int { return cmp.Compare(math.Abs(b.SHAP), math.Abs(a.SHAP)) })
	length := func(shap float64) int { return int(math.Ceil(max(shap, 0) / math.Abs(shown[0].SHAP) * barWidth)) }
	left := 0
	for _, c := range shown {
		left = max(left, length(-c.SHAP))
	}
	rows := [][]string{{"FEATURE", "VALUE", "SHAP"}}
	for _, c := range shown {
		value := unknown
		if v, known := c.Value.Get(); known {
			value = strconv.FormatFloat(float64(v), 'f', 2, 32)
		}
		bar := fmt.Sprintf("%*s│%s", left, strings.Repeat("█", length(-c.SHAP)), strings.Repeat("█", length(c.SHAP)))
		rows = append(rows, []string{c.Feature, value, fmt.Sprintf("%+.2f", c.SHAP), bar})
	}
	p.Gap()
	p.Line("The model gave a miss a chance of %.0f%%. Bars to the right push towards one.", 100*prediction.Probability)
	p.Table("  ", rows)
}
