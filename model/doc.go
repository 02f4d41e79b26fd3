// Package model is Trimtab's vocabulary: what is measured, what is decided, and the two values that an agent and a
// coordinator exchange, Report and Policy. Nothing here or in a sub-package does I/O, reads a clock or starts a
// goroutine, so every decision can be replayed from its inputs.
//
// The trimtab.* labels are defined in labels.go, which says how to add one.
//
// Each sub-package holds the decisions on one subject. An agent uses cpu (weights, quotas and cpusets), memory,
// bandwidth, disk and failure. A coordinator uses slo (latency), calls (who waits on whom), diagnose (why a service
// is slow), scaler (baselines), profile, placement and advice.
package model
