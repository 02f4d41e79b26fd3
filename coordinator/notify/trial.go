package notify

import (
	"context"
	"slices"
	"sync"

	"trimtab/model/notice"
)

// TestReport is the result of `trimtab notify`.
type TestReport struct {
	OK        bool         `json:"ok"`
	Receivers []TestResult `json:"receivers"`
}

// TestResult is how one receiver took the test message.
type TestResult struct {
	Position int    `json:"receiver"`
	Scheme   string `json:"scheme"`
	// Error is empty if the message was delivered.
	Error string `json:"error,omitempty"`
}

// Test sends a test message to all receivers at once, and tries each only once.
func Test(ctx context.Context, config Config) TestReport {
	results := make([]TestResult, len(config.Receivers))
	var sending sync.WaitGroup
	for i, r := range config.Receivers {
		results[i] = TestResult{Position: r.Position, Scheme: r.Scheme}
		sending.Go(func() {
			if err := r.send(ctx, notice.Test(config.Host), func() {}); err != nil {
				results[i].Error = err.Error()
			}
		})
	}
	sending.Wait()
	return TestReport{OK: !slices.ContainsFunc(results, func(r TestResult) bool { return r.Error != "" }), Receivers: results}
}
