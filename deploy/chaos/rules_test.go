package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestEachTraceOfAMoveIsALeftover(t *testing.T) {
	for text, want := range map[string]string{
		`{"UpdateConfig":{"Parallelism":3}}`: "",
		`{"UpdateConfig":{"Parallelism":3},"TaskTemplate":{"Placement":{"Constraints":["node.id!=x"]}}}`: "node.id!=x",
		`{"UpdateConfig":{"Parallelism":3},"Labels":{"trimtab-move":"{}"}}`:                              "the label",
		`{"UpdateConfig":{"Parallelism":1,"Delay":1000}}`:                                                "the update policy",
	} {
		var s spec
		if err := json.Unmarshal([]byte(text), &s); err != nil {
			t.Fatal(err)
		}
		if got := s.leftovers(); !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestCrashesAndRacesAreFoundInALog(t *testing.T) {
	for log, want := range map[string]bool{
		"msg=started\npanic: boom\n":                             true,
		"==================\nWARNING: DATA RACE\nRead at 0x00c0": true,
		"level=INFO msg=WARNING: DATA RACE\n":                    true,
		`level=WARN msg="http: panic serving 10.0.0.1:4: boom"`:  true,
		"level=INFO msg=started\n":                               false,
	} {
		if crash.MatchString(log) != want {
			t.Errorf("%q: want %v", log, want)
		}
	}
}
