//go:build vm

package vm

import (
	"path/filepath"
	"testing"

	"trimtab/test/testenv"
)

func TestAStoppedDockerStaysStopped(t *testing.T) {
	payload := t.TempDir()
	run(t, ".", "go", "build", "-ldflags=-s", "-o", payload, "trimtab/cmd/trimtab", "trimtab/bench/workload")
	run(t, ".", "cp", "-r", "stopped.sh", filepath.Join(testenv.Root(t), "deploy", "systemd")+"/.", payload)
	onEachSystem(t, func(t *testing.T, guest debian) { guest.boot(t, payload, "", "sh stopped.sh") })
}
