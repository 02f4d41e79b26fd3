package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"trimtab/model/profile"
)

// checkout calls stock and tax together, and then pay.
const checkout = `[
{"traceId":"a","id":"1","name":"/checkout/17","timestamp":1000000,"duration":100000,"localEndpoint":{"serviceName":"web"}},
{"traceId":"a","id":"2","parentId":"1","name":"hold","timestamp":1010000,"duration":30000,"localEndpoint":{"serviceName":"stock"}},
{"traceId":"a","id":"3","parentId":"1","name":"rate","timestamp":1011000,"duration":5000,"localEndpoint":{"serviceName":"tax"}},
{"traceId":"a","id":"4","parentId":"1","name":"charge","timestamp":1050000,"duration":20000,"localEndpoint":{"serviceName":"pay"}},
{"traceId":"a","id":"4","parentId":"1","name":"charge","timestamp":1050000,"duration":20000,"localEndpoint":{"serviceName":"pay"}},
{"traceId":"a"}
]`

func shellWithTraces(t *testing.T) *shell {
	s := newShell(t)
	s.stdin = checkout
	must(t, os.WriteFile(filepath.Join(s.dir, "traces.json"), []byte(checkout), 0o644))
	return s
}

func TestAnalyzeReport(t *testing.T) {
	s := shellWithTraces(t)
	type request struct {
		Name       string
		Count      int
		P50        float64 `json:"p50_ms"`
		P99        float64 `json:"p99_ms"`
		Volatility float64
		Band       string
		Services   []string
		Critical   []int     `json:"critical_path"`
		Budgets    []float64 `json:"budgets_ms"`
	}
	type result struct {
		Traces, Spans, Rejected int
		Requests                []request
	}
	var got result
	must(t, json.Unmarshal([]byte(s.expect("analyze - --format json --slo 200ms", 0, "<stdin>: line 7: the span id is missing")), &got))
	want := result{1, 4, 1, []request{{
		"web /checkout/{id}", 1, 100, 100, 0.11, "low", []string{"pay", "stock", "tax", "web"}, []int{0, 1, 3}, []float64{200, 60, 20, 40},
	}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}

	if text := s.expect("analyze DIR/traces.json", 0, "1 trace, 4 spans; 1 duplicate, 1 rejected", "3 of 4 stages", "3?"); strings.Contains(text, "tax") {
		t.Errorf("tax is not on the critical path:\n%s", text)
	}
	s.expect("analyze - --all-stages --request CHECKOUT", 0, "tax rate\n", "pay charge *")
}

func TestAnalyzeGraphsKeepNamesPlain(t *testing.T) {
	s := shellWithTraces(t)
	s.stdin = strings.Replace(checkout, `"pay"`, `"\"]<b>\\"`, 1)
	s.expect("analyze - --graph mermaid", 0, `r0s3["#34;#93;#60;b#62;∖<br>charge`, `r0s0 -->|"1"| r0s2`, `r0s0 ==>|"2"| r0s3`)
	s.expect("analyze - --graph dot", 0, `r0s3 [label="&#34;&#93;&#60;b&#62;∖\ncharge`, `r0s0 -> r0s3 [label="2" penwidth=3]`)
}

func TestAnalyzeWritesAProfileButNeverOverTraces(t *testing.T) {
	s := shellWithTraces(t)
	s.expect("analyze - --profile DIR/traces.json", 1, "is not a profile")
	s.expect("analyze - --profile DIR/p.json", 0)
	s.expect("analyze DIR/traces.json --profile DIR/p.json", 0)
	data, err := os.ReadFile(filepath.Join(s.dir, "p.json"))
	must(t, err)
	if p, err := profile.Parse(data); err != nil || len(p.Requests[0].Stages) != 4 {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestAnalyzeFailures(t *testing.T) {
	s := shellWithTraces(t)
	s.expect("analyze", 2, "needs a FILE")
	s.expect("analyze - --slo 200", 2, "200ms")
	s.expect("analyze DIR", 1, "is a directory")
	s.expect("analyze localhost:9411/api/v2/traces", 1, "must begin with http://")
	s.expect("analyze - --request login", 1, "no request type")
	s.expect("analyze DIR/missing.json - --profile DIR/p.json", 1, "missing.json", "web /checkout/{id}", "was not written")
	s.expect("analyze - --max-trace-spans 3", 0, "0 traces", "raise --max-trace-spans")
	s.expect("analyze - --max-stages 2", 0, "cut short")
}
