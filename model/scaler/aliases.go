package scaler

import "trimtab/model/diagnose"

// Types of package diagnose, under the names that callers still use.
type (
	Diagnosis    = diagnose.Diagnosis
	Finding      = diagnose.Finding
	Prediction   = diagnose.Prediction
	Contribution = diagnose.Contribution
	Cluster      = diagnose.Cluster
)
