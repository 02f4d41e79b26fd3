package compose

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"trimtab/internal/config"
	"trimtab/model"
)

func environment(name string) (string, bool) { return "batch", name == "CLASS" }

func piped(text string) Input {
	return Input{Files: []string{"-"}, Stdin: strings.NewReader(text), Lookup: environment, Limit: config.MaxBytes}
}

func check(t testing.TB, text string) Result {
	t.Helper()
	result, err := Check(piped(text))
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func sample(t testing.TB) string {
	data, err := os.ReadFile("testdata/shop.yml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSoundFile(t *testing.T) {
	declared := func(cpu model.Cores, memory model.Bytes) model.Declared {
		return model.Declared{CPU: model.LimitOf(cpu), Memory: model.LimitOf(memory)}
	}
	want := Result{File: "<stdin>", Files: []string{"<stdin>"}, Valid: true, Findings: []Finding{}, Services: []Service{
		{"web", true, model.Labels{Enable: true, Class: model.Gold, CPUMax: model.Some[model.Cores](1.5),
			SLO: model.Some(model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond})}, declared(0.5, 128*model.MiB)},
		{"cart", true, model.Labels{Enable: true, Class: model.Silver, MemoryMax: model.Some(model.GiB),
			SLO: model.Some(model.SLO{Quantile: 0.95, Target: 80 * time.Millisecond})}, declared(2, 256*model.MiB)},
		{Name: "db", Labels: model.Labels{Class: model.Silver}},
	}}
	for _, text := range []string{sample(t), "\uFEFF" + strings.ReplaceAll(sample(t), "\n", "\r\n")} {
		if got := check(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestFindings(t *testing.T) {
	const enabled = "cpus: 1\nlabels:\n  trimtab.enable: true\n" // lines 3 to 5
	for _, test := range []struct {
		web  string
		want []string
	}{
		{enabled + "  trimtab.slo: 200", []string{`6 error trimtab.slo "200": want a time with its unit`}},
		{enabled + "  trimtab.clas: gold", []string{`6 error trimtab.clas "gold": no such label; did you mean trimtab.class?`}},
		{enabled + "  trimtab.class:", []string{`6 error trimtab.class "": the value is empty`}},
		{enabled + "  trimtab.cpu: {max: 2}", []string{"6 error trimtab.cpu want a single value"}},
		{enabled + "  trimtab.memory.max: 64m\nmem_limit: 1g", []string{`6 error trimtab.memory.max "64m": below the declared limit of 1 GiB`}},
		{enabled + "  trimtab.class: ${CLASS}", nil},
		{enabled + "  trimtab.class: ${UNSET:-${CLASS}}", nil},
		{enabled + "  trimtab.class: $CLASS-x", []string{`6 error trimtab.class "batch-x"`}},
		{enabled + "  trimtab.class: ${UNSET}", []string{"6 warning trimtab.class not checked, since ${UNSET} is not set"}},
		{enabled + "  trimtab.class: ${UNSET:?needed}", []string{"6 warning trimtab.class not checked"}},
		{enabled + "  trimtab.class: ${CLASS", []string{"6 error trimtab.class a variable is malformed"}},
		{enabled + "  trimtab_class: gold", []string{"6 warning trimtab_class is ignored"}},
		{enabled + "  trimtab.net.egress: 1mbit\nnetwork_mode: host", []string{"6 warning trimtab.net.egress has no effect"}},
		{enabled + "  trimtab.net.ingress: 1mbit\n", nil},
		{enabled + "  trimtab.class: wrong\ndeploy:\n  labels: [Trimtab.Class=gold]", []string{"8 warning  deploy.labels go on the Swarm service"}},
		{enabled + "deploy:\n  labels:\n    - trimtab.enable=perhaps", []string{`8 error trimtab.enable "perhaps"`, "8 warning  deploy.labels"}},
		{"labels:\n  - trimtab.enable: true", []string{`4 error  in a list of labels, write "- key=value"`}},
		{"labels:\n  - trimtab.class=gold", []string{"4 warning  it has trimtab labels but no trimtab.enable=true"}},
		{"labels: [trimtab.class=gold, trimtab.enable=false]", nil},
		{"labels: [trimtab.enable=true]", []string{"3 warning trimtab.enable there is no limit to size"}},
		{"labels: [trimtab.enable=true]\ncpu_quota: 50000", nil},
		{"labels: [trimtab.enable=true, trimtab.cpu.max=1]\nmem_limit: -1", nil},
		{"labels: [trimtab.enable=true]\ncpus: ${UNSET}", []string{"4 warning  cpus: not checked"}},
		{"labels: [trimtab.enable=true]\nextends: {file: $UNSET, service: a}", []string{"4 warning  extends: not checked, since $UNSET"}},
		{"labels: [trimtab.enable=true]\nextends: {file: missing.yml, service: a}", []string{"4 error  extends: stat missing.yml"}},
		{"labels: [trimtab.enable=true]\nlabel_file: missing", []string{"4 error  label_file: open missing"}},
		{"cpus: 0,5\nmem_limit: lots", []string{`3 error  cpus: "0,5"`, `4 error  mem_limit: "lots"`}},
	} {
		result := check(t, "services:\n  web:\n    "+strings.ReplaceAll(test.web, "\n", "\n    "))
		ok := len(result.Findings) == len(test.want) && result.Valid != strings.Contains(fmt.Sprint(test.want), " error ")
		for i, f := range result.Findings {
			ok = ok && f.Service == "web" && strings.HasPrefix(fmt.Sprintf("%d %s %s %s", f.Line, f.Level, f.Label, f.Message), test.want[i])
		}
		if !ok {
			t.Errorf("%s\ngives %+v\nwant  %q", test.web, result.Findings, test.want)
		}
	}
}

func TestJoinedNetworkIsShared(t *testing.T) {
	result := check(t, "services:\n  vpn: {cpus: 1, labels: [trimtab.enable=true, trimtab.net.egress=1mbit]}\n  app: {network_mode: 'service:vpn'}")
	if len(result.Findings) != 1 || result.Findings[0].Service != "vpn" {
		t.Errorf("findings are %+v", result.Findings)
	}
}

func TestUnreadableFiles(t *testing.T) {
	bomb := "x0: &x0 {a: 1}\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("x%d: &x%[1]d {<<: [*x%d, *x%[2]d, *x%[2]d]}\n", i, i-1)
	}
	wide := "x: &x {labels: [" + strings.Repeat("trimtab.a=1,", 500) + "]}\nservices:\n"
	for i := range 500 {
		wide += fmt.Sprintf("  s%d: *x\n", i)
	}
	var chain, resets strings.Builder
	for i := range 12_000 {
		fmt.Fprintf(&chain, "  s%d: {extends: s%d}\n", i+1, i)
		fmt.Fprintf(&resets, "  s%d: !reset null\n", i)
	}
	for text, want := range map[string]string{
		"services:\n" + chain.String():                  "expands past the limit of 100000",
		"services:\n" + resets.String():                 "expands past the limit of 100000",
		strings.Repeat("services: {web: }\n---\n", 900): "expands past the limit of 100000",
		"":                                  `0: it has no "services"`,
		"version: '3'\nservice:\n  web: {}": `0: it has no "services"`,
		"services: {web: {extends: base}}":  `0: cannot extend service "web" in <stdin>: service "base" not found`,
		"\ninclude: [missing.yml]":          "2: include: stat missing.yml",
		strings.Repeat("name: a\n---\n", maxDocuments+1): "the limit is 1000 files",
		wide:                                  "expands past the limit of 100000",
		"services: [web]":                     `1: "services": want lines`,
		"services:\n  web:\n    labels: a=b":  `3: "labels": want lines`,
		"services:\n  web: {}\n  web: {}":     `3: "web" is already given on line 2`,
		"services:\n  web:\n\timage: x":       "3: not valid YAML",
		"services:\n  web: *nowhere":          "2: not valid YAML",
		"services:\n  web: &w\n    <<: *w":    "merges nest past the limit of 100",
		bomb + "services:\n  web: {<<: *x29}": "aliases expand past the limit",
	} {
		result := check(t, text)
		if f := result.Findings; result.Valid || len(f) != 1 || !strings.Contains(fmt.Sprintf("%d: %s", f[0].Line, f[0].Message), want) {
			t.Errorf("%.50q gives %+v, want %s", text, f, want)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(sample(f))
	f.Add("services: &s\n  web: {<<: [*s], labels: *s, deploy: *s}")
	f.Add("services: {a: {extends: b, labels: !override [trimtab.slo=1]}, b: {deploy: !reset null}}\n---\nservices: {b: {labels: {trimtab.slo: 1}}}")
	f.Fuzz(func(t *testing.T, text string) {
		if result := check(t, text); !result.Valid && len(result.Findings) == 0 {
			t.Error("invalid, and no finding says why")
		}
	})
}
