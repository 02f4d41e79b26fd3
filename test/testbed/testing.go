package testbed

import (
	"testing"

	"trimtab/test/testenv"
)

// New starts an engine that lasts as long as the test, or skips the test on a
// machine that cannot run one.
func New(t testing.TB) *Engine {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "dockerd", "docker", "nsenter", "ip")
	e, err := StartEngine(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Log("running on", e.release)
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

// NewLab is New for a Swarm.
func NewLab(t testing.TB, nodes, managers int) *Lab {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "dockerd", "docker", "nsenter", "ip", "iptables")
	l, err := StartLab(t.Context(), nodes, managers)
	if err != nil {
		t.Fatal(err)
	}
	t.Log("running on", l.Nodes[0].release)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.Logs())
		}
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	return l
}
