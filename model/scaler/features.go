package scaler

import (
	"encoding/json"
	"math"
	"slices"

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
	of    func(conditions) model.Optional[float64]
}

// conditions are what a model is asked about: a window, and its demand as a share of the limits that it began with.
type conditions struct {
	*diagnose.Window
	cpuDemand, memoryDemand model.Optional[float64]
}

// The paper's model has the first paperFeatures of the features, and the diagnosing model the first diagnosisFeatures.
const paperFeatures, diagnosisFeatures = 6, 14

// features lists the model's inputs. Add new ones only at the end, since stored rows go by position. The trends make sure that a
// higher limit never predicts worse, which sizing a step relies on.
var features = [...]feature{
	{"cpu_limit", model.CauseCPU, trees.Decreasing, func(w conditions) model.Optional[float64] { return limitIn(w.Quota, 1) }},
	{"cpu_used", model.CauseCPU, trees.Increasing, func(w conditions) model.Optional[float64] { return model.Some(float64(w.CPU)) }},
	{"cpu_share", model.CauseCPU, trees.Increasing, func(w conditions) model.Optional[float64] { return w.Quota.Fraction(w.CPU) }},
	{"memory_limit_mib", model.CauseMemory, trees.Decreasing, func(w conditions) model.Optional[float64] { return limitIn(w.MemoryLimit, model.MiB) }},
	{"memory_used_mib", model.CauseMemory, trees.Increasing, func(w conditions) model.Optional[float64] { return inMiB(model.Some(float64(w.Memory))) }},
	{"memory_share", model.CauseMemory, trees.Increasing, func(w conditions) model.Optional[float64] { return w.MemoryLimit.Fraction(w.Memory) }},

	{"throttled", model.CauseCPU, trees.Increasing, func(w conditions) model.Optional[float64] { return model.Some(w.Throttled) }},
	{"cpu_pressure", model.CauseCPU, trees.Increasing, func(w conditions) model.Optional[float64] { return w.CPUPressure }},
	{"memory_pressure", model.CauseMemory, trees.Increasing, func(w conditions) model.Optional[float64] { return w.MemoryPressure }},
	{"refault_mib", model.CauseMemory, trees.Increasing, func(w conditions) model.Optional[float64] { return inMiB(w.Refaults) }},
	{"bandwidth_share", model.CauseNetwork, trees.Increasing, func(w conditions) model.Optional[float64] { return w.Bandwidth }},
	{"callee_wait", model.CauseDownstream, trees.Increasing, conditions.CalleeWait},
	{"request_rate", model.CauseNone, trees.Free, func(w conditions) model.Optional[float64] { return w.Rate }},
	{"slo_ms", model.CauseNone, trees.Decreasing, sloMilliseconds},

	{"cpu_demand", model.CauseCPU, trees.Increasing, func(w conditions) model.Optional[float64] { return w.cpuDemand }},
	{"memory_demand", model.CauseMemory, trees.Increasing, func(w conditions) model.Optional[float64] { return w.memoryDemand }},
}

// columns are the positions in a Row of one model's features.
type columns []int

// forecastColumns leave out every symptom, such as throttling. So the forecasting model can be asked about a load that has yet to
// come, and about limits that have never been set. They leave out the request rate too, which would take the blame for demand.
var forecastColumns = columnsOf("cpu_demand", "memory_demand", "slo_ms")

func columnsOf(names ...string) (c columns) {
	all := Features()
	for _, name := range names {
		c = append(c, slices.Index(all, name))
	}
	return c
}

func (c columns) names() (names []string) {
	for _, i := range c {
		names = append(names, features[i].name)
	}
	return names
}

// of returns the values that the model takes from a row.
func (c columns) of(row Row) []float32 {
	values := make([]float32, len(c))
	for n, i := range c {
		values[n] = row[i]
	}
	return values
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
func sloMilliseconds(w conditions) model.Optional[float64] {
	if objective, set := w.Objective.Get(); set {
		return model.Some(1000 * objective.SLO.Target.Seconds())
	}
	return model.Optional[float64]{}
}

// Row holds a window's features. A missing one is NaN, which is null in JSON.
type Row [len(features)]float32

func rowOf(w conditions) (r Row) {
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

// Predict explains the model's view of a window.
func (m Trees) Predict(w *diagnose.Window) *diagnose.Prediction {
	return m.explain(rowOf(conditions{Window: w}))
}

func (m Trees) explain(row Row) *diagnose.Prediction {
	c := columnsOf(m.Features()...)
	e := m.Explain(c.of(row))
	p := &diagnose.Prediction{Probability: trees.Probability(e.Margin), Margin: e.Margin, Base: e.Base}
	for n, i := range c {
		p.Contributions = append(p.Contributions, diagnose.Contribution{Feature: features[i].name, Cause: features[i].cause, Value: row.At(i), SHAP: e.Contributions[n]})
	}
	return p
}

// PredictsMiss reports whether the model gives a miss a chance of over a half. Its features must be the first of a Row.
func (m Trees) PredictsMiss(w *diagnose.Window) bool {
	return predictsMiss(m.Model, rowOf(conditions{Window: w}))
}

func predictsMiss(m *trees.Model, row Row) bool { return m.Margin(row[:]) > 0 }
