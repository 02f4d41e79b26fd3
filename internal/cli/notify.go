package cli

import (
	"trimtab/coordinator/notify"
	"trimtab/internal/term"
)

// NotifyTest writes how each receiver took the test message.
func NotifyTest(p *term.Page, report notify.TestReport) {
	for _, r := range report.Receivers {
		if r.Error == "" {
			p.Line("Receiver %d (%s) took the message.", r.Position, r.Scheme)
		} else {
			p.Line("Receiver %d (%s) failed: %s.", r.Position, r.Scheme, r.Error)
		}
	}
}
