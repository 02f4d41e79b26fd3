package scaler

import (
	"encoding/json"
	"math"

	"trimtab/model"
	"trimtab/model/trees"
)

// feature is one input of a model.
type feature struct {
	name string
	// speaksFor is the cause that its SHAP value counts towards.
	speaksFor model.Cause
	trend     trees.Trend
	of        func(*window) model.Optional[float64]
}

// paperFeatures is how many of the features, from the first, are the paper's.
const paperFeatures = 6

// features may only be added to at the end, since stored rows go by position.
// The trends make a higher limit never predict worse, which sizing a step relies on.
var features = [...]feature{
	{"cpu_limit", model.CauseCPU, trees.Decreasing, func(w *window) model.Optional[float64] { return limitIn(w.quota, 1) }},
	{"cpu_used", model.CauseCPU, trees.Increasing, func(w *window) model.Optional[float64] { return model.Some(float64(w.cpu)) }},
	{"cpu_share", model.CauseCPU, trees.Increasing, func(w *window) model.Optional[float64] { return shareOf(w.cpu, w.quota) }},
	{"memory_limit_mib", model.CauseMemory, trees.Decreasing, func(w *window) model.Optional[float64] { return limitIn(w.memoryLimit, model.MiB) }},
	{"memory_used_mib", model.CauseMemory, trees.Increasing, func(w *window) model.Optional[float64] { return inMiB(model.Some(float64(w.memory))) }},
	{"memory_share", model.CauseMemory, trees.Increasing, func(w *window) model.Optional[float64] { return shareOf(w.memory, w.memoryLimit) }},

	{"throttled", model.CauseCPU, trees.Increasing, func(w *window) model.Optional[float64] { return model.Some(w.throttled) }},
	{"cpu_pressure", model.CauseCPU, trees.Increasing, func(w *window) model.Optional[float64] { return w.cpuPressure }},
	{"memory_pressure", model.CauseMemory, trees.Increasing, func(w *window) model.Optional[float64] { return w.memoryPressure }},
	{"refault_mib", model.CauseMemory, trees.Increasing, func(w *window) model.Optional[float64] { return inMiB(w.refaults) }},
	{"bandwidth_share", model.CauseNetwork, trees.Increasing, func(w *window) model.Optional[float64] { return w.bandwidth }},
	{"callee_wait", model.CauseDownstream, trees.Increasing, (*window).calleeWait},
	{"request_rate", model.CauseNone, trees.Free, func(w *window) model.Optional[float64] { return w.requests }},
	{"slo_ms", model.CauseNone, trees.Decreasing, (*window).sloMilliseconds},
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

func shareOf[T model.Quantity](used T, l model.Limit[T]) model.Optional[float64] {
	if limit := l.Or(0); limit > 0 {
		return model.Some(float64(used) / float64(limit))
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

// calleeWait is in multiples of the objective, so that services can be compared.
func (w *window) calleeWait() model.Optional[float64] {
	l, measured := w.latency().Get()
	if waited, calls := w.onCalls().Get(); measured && calls {
		return model.Some(float64(waited) / float64(l.SLO.Target))
	}
	return model.Optional[float64]{}
}

// sloMilliseconds lets one model serve services that can bear throttling and those that cannot.
func (w *window) sloMilliseconds() model.Optional[float64] {
	if objective, set := w.objective.Get(); set {
		return model.Some(1000 * objective.SLO.Target.Seconds())
	}
	return model.Optional[float64]{}
}

// Row holds a window's features. A missing one is NaN, which is null in JSON.
type Row [len(features)]float32

func (w *window) row() (r Row) {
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

// Prediction is a model's view of one window.
type Prediction struct {
	// Probability is that of a miss. Margin is the same in log-odds: Base plus every contribution.
	Probability   float64        `json:"probability"`
	Margin        float64        `json:"margin"`
	Base          float64        `json:"base"`
	Contributions []Contribution `json:"contributions"`
}

// Contribution is what one feature added to a margin. A positive one pushes towards a miss.
type Contribution struct {
	Feature string                  `json:"feature"`
	Cause   model.Cause             `json:"cause"`
	Value   model.Optional[float32] `json:"value"`
	SHAP    float64                 `json:"shap"`
}

// predict works for the paper's model too, whose features are the first of ours.
func predict(m *trees.Model, row Row) *Prediction {
	e := m.Explain(row[:])
	p := &Prediction{Probability: trees.Probability(e.Margin), Margin: e.Margin, Base: e.Base}
	for i, shap := range e.Contributions {
		p.Contributions = append(p.Contributions, Contribution{features[i].name, features[i].speaksFor, row.At(i), shap})
	}
	return p
}

func predictsMiss(m *trees.Model, row Row) bool { return m.Margin(row[:]) > 0 }

// push is how hard a cause's features, taken together, push towards a miss.
func (p *Prediction) push(cause model.Cause) (sum float64) {
	for _, c := range p.Contributions {
		if c.Cause == cause {
			sum += c.SHAP
		}
	}
	return sum
}
