package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEngineRunsTheProgramsThatWereAskedFor(t *testing.T) {
	t.Parallel()
	e := New(t)
	version := func(program string) string {
		cmd := exec.Command(program, "--version")
		if system := modernSystem(); system != "" {
			cmd = exec.Command("chroot", system, program, "--version")
		}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", cmd, err)
		}
		return string(out)
	}
	r := e.Release()
	for program, reported := range map[string]string{"dockerd": r.Docker, "containerd": r.Containerd, "runc": r.Runc} {
		if want := version(program); reported == "" || !strings.Contains(want, reported) {
			t.Errorf("the engine runs %s %q, want %s", program, reported, want)
		}
	}
	if modernSystem() == "" {
		return
	}
	if client, err := e.Docker(t.Context(), "version", "--format", "{{.Client.Version}}"); client != r.Docker {
		t.Errorf("the CLI is %q, %v; want %s", client, err, r.Docker)
	}
	if compose, err := e.Docker(t.Context(), "compose", "version", "--short"); err != nil || strings.HasPrefix(compose, "1.") {
		t.Errorf("Compose is %q, %v; want 2 or later", compose, err)
	}
}

func TestAnOldEngineDoesNotPassForModern(t *testing.T) {
	t.Setenv("TRIMTAB_TEST_ENGINE", filepath.Join(os.TempDir(), "modern"))
	for docker, modern := range map[string]bool{"": false, "20.10.24+dfsg1": false, "27.5.1": false, "28.5.2+dfsg4": true, "29.0.0": true} {
		if err := (Release{Docker: docker}).check(); (err == nil) != modern {
			t.Errorf("Docker %q: %v", docker, err)
		}
	}
}
