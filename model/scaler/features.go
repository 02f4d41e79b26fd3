package scaler

import (
	"encoding/json"
	"math"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/trees"
)

// feature is one input of a model.
type feature struct {
	name string
	// cause is the one that its SHAP value counts towards.
	cause model.Cause
	trend trees.Trend
	of    func(*diagnose.Window) model.Optional[float64]
}

// paperFeatures is how many of the features, from the first, are the paper's.
const paperFeatures = 6

// features lists the model's inputs. Add new ones only at the end, since stored rows go by position. The trends make sure that a
// higher limit never predicts worse, which sizing a step relies on.
var features = [...]feature{
	{"cpu_limit", model.CauseCPU, trees.Decreasing, func(w *diagnose.Window) model.Optional[float64] { return limitIn(w.Quota, 1) }},
	{"cpu_used", model.CauseCPU, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return model.Some(float64(w.CPU)) }},
	{"cpu_share", model.CauseCPU, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return w.Quota.Fraction(w.CPU) }},
	{"memory_limit_mib", model.CauseMemory, trees.Decreasing, func(w *diagnose.Window) model.Optional[float64] { return limitIn(w.MemoryLimit, model.MiB) }},
	{"memory_used_mib", model.CauseMemory, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return inMiB(model.Some(float64(w.Memory))) }},
	{"memory_share", model.CauseMemory, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return w.MemoryLimit.Fraction(w.Memory) }},

	{"throttled", model.CauseCPU, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return model.Some(w.Throttled) }},
	{"cpu_pressure", model.CauseCPU, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return w.CPUPressure }},
	{"memory_pressure", model.CauseMemory, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return w.MemoryPressure }},
	{"refault_mib", model.CauseMemory, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return inMiB(w.Refaults) }},
	{"bandwidth_share", model.CauseNetwork, trees.Increasing, func(w *diagnose.Window) model.Optional[float64] { return w.Bandwidth }},
	{"callee_wait", model.CauseDownstream, trees.Increasing, (*diagnose.Window).CalleeWait},
	{"request_rate", model.CauseNone, trees.Free, func(w *diagnose.Window) model.Optional[float64] { return w.Rate }},
	{"slo_ms", model.CauseNone, trees.Decreasing, sloMilliseconds},
}

// Features names the values of a Row.
func Features() []string {
	names := make([]string, len(features))
	for i, f := range features {
		names[i] = f.name
	}
	return names
}

func limitIn[T model.Quantity](l model.Limit[T], unit T) model.Optional[float64] {
	if limit, limited := l.Get(); limited {
		return model.Some(float64(limit) / float64(unit))
	}
	return model.Optional[float64]{}
}

func inMiB(bytes model.Optional[float64]) model.Optional[float64] {
	return scaled(bytes, 1/float64(model.MiB))
}

func scaled(x model.Optional[float64], factor float64) model.Optional[float64] {
	if v, known := x.Get(); known {
		return model.Some(v * factor)
	}
	return x
}

// sloMilliseconds is the objective's target. It lets one model serve both services that can bear throttling and those that cannot.
func sloMilliseconds(w *diagnose.Window) model.Optional[float64] {
	if objective, set := w.Objective.Get(); set {
		return model.Some(1000 * objective.SLO.Target.Seconds())
	}
	return model.Optional[float64]{}
}

// Row holds a window's features. A missing one is NaN, which is null in JSON.
type Row [len(features)]float32

func rowOf(w *diagnose.Window) (r Row) {
	for i, f := range features {
		r[i] = float32(f.of(w).Or(math.NaN()))
	}
	return r
}

// At returns one value, unless it is missing or of a feature that only a later release knows.
func (r Row) At(feature int) model.Optional[float32] {
	if feature >= len(r) || math.IsNaN(float64(r[feature])) {
		return model.Optional[float32]{}
	}
	return model.Some(r[feature])
}

// MarshalJSON writes a list.
func (r Row) MarshalJSON() ([]byte, error) {
	var values [len(r)]model.Optional[float32]
	for i := range r {
		values[i] = r.At(i)
	}
	return json.Marshal(values)
}

// UnmarshalJSON takes the features that a shorter list lacks as missing.
func (r *Row) UnmarshalJSON(data []byte) error {
	var values [len(r)]model.Optional[float32]
	err := json.Unmarshal(data, &values)
	for i, v := range values {
		r[i] = v.Or(float32(math.NaN()))
	}
	return err
}

// Predict explains the model's view of a window. It serves the paper's model too, whose features are the first six of ours.
func (m Trees) Predict(w *diagnose.Window) *diagnose.Prediction {
	row := rowOf(w)
	e := m.Explain(row[:])
	p := &diagnose.Prediction{Probability: trees.Probability(e.Margin), Margin: e.Margin, Base: e.Base}
	for i, shap := range e.Contributions {
		p.Contributions = append(p.Contributions, diagnose.Contribution{Feature: features[i].name, Cause: features[i].cause, Value: row.At(i), SHAP: shap})
	}
	return p
}

// PredictsMiss reports whether the model gives a miss a chance of over a half.
func (m Trees) PredictsMiss(w *diagnose.Window) bool { return predictsMiss(m.Model, rowOf(w)) }

func predictsMiss(m *trees.Model, row Row) bool { return m.Margin(row[:]) > 0 }
