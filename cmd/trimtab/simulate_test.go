package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"trimtab/model/simulate"
)

func TestSimulate(t *testing.T) {
	s := newShell(t)
	const small = "simulate --machines 4 --rate 40 --duration 3s "
	var results []simulate.Result
	out := s.expect(small+"--format json --out DIR/out", 0, `"scheduler"`, `"band": "mixed"`, `"band": "high"`, `"pattern"`, `"p50_ms"`, `"p99_ms"`, `"violation_rate"`, `"utilization"`, `"throughput"`)
	if must(t, json.Unmarshal([]byte(out), &results)); len(results) != 60 || out != s.expect(small+"--format json", 0) || out == s.expect(small+"--format json --seed 2", 0) {
		t.Errorf("%d results, which must follow from the seed", len(results))
	}
	plots, _ := filepath.Glob(filepath.Join(s.dir, "out", "*.svg"))
	for _, plot := range plots {
		var svg struct {
			Bars  []struct{} `xml:"rect"`
			Texts []string   `xml:"text"`
		}
		data, err := os.ReadFile(plot)
		must(t, err)
		if must(t, xml.Unmarshal(data, &svg)); len(svg.Bars) < 5 || len(svg.Texts) < 10 || len(plots) != 17 {
			t.Errorf("%s, one of %d: %+v", plot, len(plots), svg)
		}
	}
	if tables, err := os.ReadFile(filepath.Join(s.dir, "out", "tables.txt")); err != nil || string(tables) != s.expect(small+"--wide", 0, "FullProfile", "wrr-slotted") {
		t.Errorf("the saved tables differ from those printed: %v", err)
	}
	s.expect(small+"--ablations --profile ../../model/profile/shipped/socialnetwork.json --load 0", 0, "stage times × 1.", "v-MLP-no-stretch")
	s.expect(small+"--band low --allocating --contention 1 --wide", 0, "4 allocating machines", "contention is 1.", "low volatility")
	s.expect(small+"--band low --profile ../../model/profile/shipped/socialnetwork.json", 1, "no request of low volatility")
	s.expect("simulate --experiment acwrr --format json", 0, "makespan_spread")
	s.expect("simulate --profile simulate.go", 1, "simulate.go: read profile")
	s.expect("simulate --duration 24h", 1, "the limit is")
	s.expect("simulate --load 0,9", 2, "decimal point")
}
