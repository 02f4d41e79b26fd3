package main

import (
	"strings"
	"testing"

	"trimtab/model"
	"trimtab/model/scaler"
)

func TestADiagnosisIsRightOnlyInBothServiceAndCause(t *testing.T) {
	for _, test := range []struct {
		kind           model.Cause
		causes, callee string
		right          bool
	}{
		{"cpu", "downstream cpu none", "mid", true},
		{"cpu", "none cpu none", "", true},
		{"cpu", "downstream cpu none", "back", false},
		{"cpu", "cpu cpu none", "", false},
		{"cpu", "downstream memory none", "mid", false},
		{"cpu", "downstream none none", "mid", false},
		{"downstream", "downstream none none", "mid", true},
		{"downstream", "downstream cpu none", "mid", false},
		{"downstream", "none none none", "", false},
		{"none", "none none none", "", true},
		{"none", "downstream none none", "mid", false},
		{"none", "none none network", "", false},
	} {
		var answers []answer
		for i, cause := range strings.Fields(test.causes) {
			answers = append(answers, answer{Service: []string{"front", "mid", "back"}[i], Cause: model.Cause(cause), Callee: test.callee})
		}
		trial := diagnosisTrial{fault: fault{Kind: test.kind, Victim: "mid"}, Answers: map[scaler.Policy][]answer{scaler.Paper: answers}}
		if trial.right(scaler.Paper) != test.right {
			t.Errorf("%+v is judged the other way", test)
		}
	}
}
