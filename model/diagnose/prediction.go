package diagnose

import "trimtab/model"

// Predictor is a learned model of which windows miss an SLO.
type Predictor interface {
	PredictsMiss(w *Window) bool
	// Predict explains the prediction, which costs far more. It returns nil if there is no model.
	Predict(w *Window) *Prediction
}

// NoModel is the Predictor that leaves every diagnosis to the kernel's evidence.
type NoModel struct{}

// PredictsMiss is always false.
func (NoModel) PredictsMiss(*Window) bool { return false }

// Predict is always nil.
func (NoModel) Predict(*Window) *Prediction { return nil }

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

// Push returns the sum of the SHAP values of a cause's features. A positive sum pushes towards a miss.
func (p *Prediction) Push(cause model.Cause) (sum float64) {
	for _, c := range p.Contributions {
		if c.Cause == cause {
			sum += c.SHAP
		}
	}
	return sum
}
