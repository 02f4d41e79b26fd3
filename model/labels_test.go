package model

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestLabelsAsPeopleTypeThem(t *testing.T) {
	slo := func(q float64, d time.Duration) Optional[SLO] { return Some(SLO{q, d}) }
	for _, tc := range []struct {
		label     string
		spellings []string
		want      Labels
	}{
		{"enable", []string{"true", "True", " yes ", "1", `"true"`}, Labels{Enable: true}},
		{"enable", []string{"false", "OFF", "0"}, Labels{}},
		{"class", []string{"gold", "GOLD", "'Gold'"}, Labels{Class: Gold}},
		{"slo", []string{"200ms", "200 MS", "0.2s", "p99=200ms", "P99 = 200ms"}, Labels{SLO: slo(0.99, 200*time.Millisecond)}},
		{"slo", []string{"p95=80ms"}, Labels{SLO: slo(0.95, 80*time.Millisecond)}},
		{"slo.ports", []string{"8080,8443", "8443, 8080,", "8080 8443", "8080/tcp;8443/TCP", `["8080", ":8443"]`, "8080,8443,8080"}, Labels{SLOPorts: []uint16{8080, 8443}}},
		{"slo.ports", []string{"65533-65535", "65533-65535/tcp"}, Labels{SLOPorts: []uint16{65533, 65534, 65535}}},
		{"slo.exclude", []string{"/Poll,/healthz", "/healthz /Poll", " /healthz; /Poll*, ", "healthz,Poll", `["/healthz", "/Poll"]`, "/healthz,/Poll,/Poll**"},
			Labels{SLOExclude: []string{"/Poll", "/healthz"}}},
		{"slo.exclude", []string{"/static/*,/favicon.ico", "static/ favicon.ico"}, Labels{SLOExclude: []string{"/favicon.ico", "/static/"}}},
		{"cpu.min", []string{"0.5", ".5", "0.50"}, Labels{CPUMin: Some[Cores](0.5)}},
		{"memory.max", []string{"1g", "1G", "1gb", "1GiB", "1024m", "1 GB", "1073741824"}, Labels{MemoryMax: Some(GiB)}},
		{"memory.min", []string{"1.5g"}, Labels{MemoryMin: Some(1536 * MiB)}},
		{"cpuset", []string{"0-2,5", "5,0,1,2", "0-1, 1-2, 5"}, Labels{CPUSet: "0-2,5"}},
		{"cpuset", []string{"auto", "Auto"}, Labels{AutoCPUSet: true}},
		{"net.egress", []string{"20mbit", "20Mbit", "20 mbit", "20000kbit", "2.5mbps", "20000000"}, Labels{Egress: LimitOf[Bitrate](20e6)}},
		{"net.ingress", []string{"1mibit"}, Labels{Ingress: LimitOf[Bitrate](1 << 20)}},
		{"trace-name", []string{"Nginx-Web"}, Labels{TraceName: "Nginx-Web"}},
		{"placement", []string{"AUTO"}, Labels{AutoPlacement: true}},
		{"replicas.min", []string{"2", " 2", `"2"`, "02"}, Labels{ReplicasMin: Some(2)}},
		{"replicas.max", []string{"8"}, Labels{ReplicasMax: Some(8)}},
		{"http.port", []string{"8080"}, Labels{HTTPPort: Some(8080)}},
		{"http.host", []string{"Shop.Example"}, Labels{HTTPHost: "shop.example"}},
	} {
		if tc.want.Class == "" {
			tc.want.Class = Silver
		}
		for _, value := range tc.spellings {
			for _, key := range []string{"trimtab." + tc.label, strings.ToUpper("trimtab." + tc.label)} {
				got, errs := ParseLabels(OwnLabels(map[string]string{key: value, "other.label": "x"}), Declared{})
				if !reflect.DeepEqual(got, tc.want) || errs != nil {
					t.Errorf("%s=%s: got %+v, %v", key, value, got, errs)
				}
			}
		}
	}
}

func TestBadLabelsNameTheirCause(t *testing.T) {
	for labels, want := range map[string]string{
		"enable=ture":                       "true or false",
		"enabled=true":                      "did you mean trimtab.enable?",
		"cpus=2":                            "did you mean trimtab.cpu.max?",
		"mem_limit=1g":                      "did you mean trimtab.memory.max?",
		"cpu_max=2":                         "did you mean trimtab.cpu.max?",
		"replicas.max=0":                    "from 1 to 1000",
		"replicas.max=2.5":                  "whole number",
		"replicas.min=3 replicas.max=2":     "above trimtab.replicas.max",
		"colour=red":                        "no such label",
		"class=platinum":                    "gold, silver, bronze or batch",
		"class=":                            "empty",
		"slo=200":                           "with its unit",
		"slo=-1s":                           "with its unit",
		"slo=p100=1s":                       "percentile",
		"slo==1s":                           "percentile",
		"slo=0.99=1s":                       "percentile",
		"cpu.max=0,5":                       "comma",
		"cpu.max=500m":                      "number of cores",
		"cpu.max=NaN":                       "number of cores",
		"cpu.max=0":                         "from 0.01",
		"memory.max=512":                    "with its unit",
		"memory.max=1e30g":                  "with its unit",
		"cpuset=3-1":                        "range such as 0-3",
		"cpuset=0-99999999999":              "range such as 0-3",
		"net.egress=20m":                    "such as 20mbit",
		"net.egress=20":                     "from 8kbit",
		"http.port=70000":                   "65535",
		"placement=manual":                  "want auto",
		"cpu.min=2 cpu.max=1":               "above trimtab.cpu.max",
		"memory.min=2g memory.max=1g":       "above trimtab.memory.max",
		"memory.max=64m":                    "below the declared limit of 128 MiB",
		"class=gold CLASS=bronze":           "another value",
		"class=" + strings.Repeat("x", 1e5): "gold",
	} {
		raw := RawLabels{}
		for label := range strings.FieldsSeq(labels) {
			key, value, _ := strings.Cut(label, "=")
			raw["trimtab."+key] = value
		}
		_, errs := ParseLabels(raw, Declared{Memory: LimitOf(128 * MiB)})
		if len(errs) != 1 || !strings.Contains(errs[0].Error(), want) || len(errs[0].Error()) > 300 {
			t.Errorf("%.40s: got %.400v, want one short error with %q", labels, errs, want)
			continue
		}
		if _, typed := raw[errs[0].Label]; !typed {
			t.Errorf("%.40s: blames %q, which was not given", labels, errs[0].Label)
		}
	}
}

func TestBadListsNameTheirCause(t *testing.T) {
	for _, tc := range []struct{ label, value, want string }{
		{"slo.port", "80", "did you mean trimtab.slo.ports?"},
		{"slo.ports", "0", "1 to 65535"},
		{"slo.ports", "80,http", `"http"`},
		{"slo.ports", "90-80", "1 to 65535"},
		{"slo.ports", ",", "1 to 65535"},
		{"slo.ports", "53/udp", "only TCP"},
		{"slo.ports", "8080:80", "inside the container"},
		{"slo.ports", "1-65535", "at most 64"},
		{"slo.exclude", ";", "such as /healthz"},
		{"slo.exclude", "/", "every request"},
		{"slo.exclude", "/healthz,*", "every request"},
		{"slo.exclude", "/api/*/poll", "not a pattern"},
		{"slo.exclude", "^/healthz$", "not a pattern"},
		{"slo.exclude", "/health.*", "not a pattern"},
		{"slo.exclude", "/users/{id}", "not a pattern"},
		{"slo.exclude", "GET /healthz", "no method"},
		{"slo.exclude", "http://shop/healthz", "start with a slash"},
		{"slo.exclude", "shop.example/healthz", "start with a slash"},
		{"slo.exclude", "/poll?wait=1", "no query"},
		{"slo.exclude", "/café", "/caf%C3%A9"},
		{"slo.exclude", "/" + strings.Repeat("x", MaxPathPrefix), "120 bytes"},
		{"slo.exclude", "a b c d e f g h i j k l m n o p q", "at most 16"},
	} {
		got, errs := ParseLabels(RawLabels{"trimtab." + tc.label: tc.value}, Declared{})
		if len(errs) != 1 || !strings.Contains(errs[0].Reason, tc.want) || got.SLOPorts != nil || got.SLOExclude != nil {
			t.Errorf("%s=%s: got %v, %v and %v, want only an error with %q", tc.label, tc.value, got.SLOPorts, got.SLOExclude, errs, tc.want)
		}
	}
}

func TestAOneOffLosesTheLabelsOfRequests(t *testing.T) {
	got := RawLabels{"trimtab.enable": "true", "trimtab.slo": "1s", "trimtab.slo.ports": "80", "Trimtab.SLO.Exclude": "/poll"}.ForOneOff()
	if !reflect.DeepEqual(got, RawLabels{"trimtab.enable": "true"}) {
		t.Errorf("it keeps %v", got)
	}
}

func TestRanges(t *testing.T) {
	declared := Declared{CPU: LimitOf[Cores](0.5), Memory: LimitOf(100 * MiB)}
	for _, tc := range []struct {
		name     string
		labels   Labels
		declared Declared
		cpu      Range[Cores]
		memory   Range[Bytes]
	}{
		{"defaults", Labels{}, declared, Range[Cores]{0.5, 0.5, 2}, Range[Bytes]{100 * MiB, 100 * MiB, 200 * MiB}},
		{"max alone starts there", Labels{CPUMax: Some[Cores](3), MemoryMax: Some(GiB)}, Declared{},
			Range[Cores]{3, 3, 3}, Range[Bytes]{GiB, GiB, GiB}},
		{"min above the default max", Labels{CPUMin: Some[Cores](3), MemoryMin: Some(GiB)}, declared,
			Range[Cores]{3, 3, 3}, Range[Bytes]{GiB, GiB, GiB}},
	} {
		cpu, _ := tc.labels.CPURange(tc.declared)
		memory, _ := tc.labels.MemoryRange(tc.declared)
		if cpu != tc.cpu || memory != tc.memory {
			t.Errorf("%s: %v and %v", tc.name, cpu, memory)
		}
	}
	minOnly := Labels{CPUMin: Some[Cores](1), MemoryMin: Some(GiB)}
	_, cpu := minOnly.CPURange(Declared{})
	if _, memory := minOnly.MemoryRange(Declared{}); cpu || memory {
		t.Error("a container with no limit and no max label would get a limit")
	}
}

func TestServiceLabelsWinInAnyLetterCase(t *testing.T) {
	got, errs := ParseLabels(RawLabels{"Trimtab.Class": "gold", "trimtab.enable": "true"}.Overlay(RawLabels{"trimtab.class": "batch"}), Declared{})
	if got.Class != Batch || !got.Enable || errs != nil {
		t.Errorf("got %+v, %v", got, errs)
	}
}

func TestAnyAcceptedLabelsGiveOrderedRanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SampledFrom([]string{
			"trimtab.cpu.min", "trimtab.cpu.max", "trimtab.memory.min", "trimtab.memory.max", "trimtab.slo", "trimtab.cpuset", "trimtab.net.egress",
		})
		values := rapid.OneOf(rapid.StringMatching(`[0-9]{1,3}(\.[0-9])?[mg]?`), rapid.String())
		declared := Declared{CPU: LimitOf[Cores](0.5), Memory: LimitOf(100 * MiB)}
		labels, errs := ParseLabels(rapid.MapOf(keys, values).Draw(t, "labels"), declared)
		cpu, _ := labels.CPURange(declared)
		memory, _ := labels.MemoryRange(declared)
		ordered := 0 < cpu.Min && cpu.Min <= cpu.Start && cpu.Start <= cpu.Max && 0 < memory.Min && memory.Min <= memory.Start && memory.Start <= memory.Max
		if errs == nil && !ordered {
			t.Fatalf("%v and %v", cpu, memory)
		}
	})
}
