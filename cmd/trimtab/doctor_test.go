package main

import (
	"testing"

	"trimtab/model"
)

func TestDoctorFollowsSpans(t *testing.T) {
	s := newShell(t)
	s.report(model.Report{Node: "one"})
	s.expect("doctor", 1, "none has arrived")
	s.report(model.Report{Node: "one", Host: model.Host{SpansOff: true}})
	s.expect("doctor", 1, "no span port is open on one", "--spans")
	s.report(shop())
	s.expect("doctor", 1, "12 accepted", "measures the SLO of shop_cart: ", `no service goes by "\x1b]0;x\a"`, "trimtab.trace-name")
	s.server.Close()
	s.expect("doctor", 1, "no daemon answers")
}
