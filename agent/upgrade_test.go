package agent

import (
	"slices"
	"testing"
	"time"

	"trimtab/agent/journal"
	"trimtab/model"
	"trimtab/test/testenv"
)

// The coordinator's half of this directory is checked in coordinator/upgrade_test.go.
func TestAStateDirectoryOfFormat1OpensWhole(t *testing.T) {
	dir := testenv.StateDir(t, "../testdata/state-v1")
	written := time.Date(2026, 12, 29, 16, 47, 0, 0, time.UTC)
	const db, cache = "06ba90442d3373f35c843ab2c83a1bd6f3fd523105894753052f348603469a60", "26bc46f407fa72fb5dc2cee37c801306c347d8acca330ec8e74b0c232b8f6342"
	memory := model.LimitOf(64 * model.MiB)

	j, err := journal.Open(dir, runDir, nil)
	must(t, err)
	if len(j.IDs()) != 5 || len(j.Problems()) > 0 {
		t.Errorf("the journal has %d entries, and the corrupt ones %v", len(j.IDs()), j.Problems())
	}
	limits := model.Limits{CPU: model.LimitOf[model.Cores](0.3), Weight: model.Weight{Shares: 1024}, CPUSet: "0-1", Memory: memory, Swap: memory}
	running := model.Container{ID: db, PID: 1876, Started: time.Unix(0, 1798562750623355709), Declared: model.Declared{CPU: limits.CPU, Memory: memory, Swap: memory}}
	if r := j.Adopt(v1Host, running); r == nil || r.Name != "db" || r.Original != limits || r.Declared != running.Declared || !r.Shaped || r.Rebuilt != nil {
		t.Errorf("the entry of db is %+v", r)
	}

	l, err := openState(dir, 10, nil)
	must(t, err)
	if len(l.loadProblems) > 0 || len(l.Services) != 5 || l.lastLabels("db")["trimtab.net.egress"] != "20mbit" {
		t.Errorf("the services are %+v, and lost is %v", l.Services, l.loadProblems)
	}
	if peaks := l.peaks(written, "db", memory); peaks.Watched != 57500495619 || len(peaks.Days) != 1 || peaks.Days[0].Unreclaimable != 68751360 {
		t.Errorf("the peaks of db are %+v", peaks)
	}
	if got := l.pins(cache); !slices.Equal(got, []model.Knob{model.KnobCPU}) {
		t.Errorf("docker update has pinned %v of cache", got)
	}
	p := l.Policy
	if p.Epoch != 1798562749 || p.For("web").Baseline.Or(0) != 0.17 || p.For("db").Pin.CPU.Or(0) != 0.5 || len(p.Pauses) != 1 || p.Pauses[0].Service != "starved" {
		t.Errorf("the policy is %+v", p)
	}

	if pauses, err := loadPauses(dir); err != nil || len(pauses) != 1 || pauses[0].Service != "patient" || !pauses[0].Restore {
		t.Errorf("the local pauses are %+v, %v", pauses, err)
	}
}
