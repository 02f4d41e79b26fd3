//go:build full

package container

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/test/testbed"
)

// The rights for systemd, AppArmor and SELinux are not tried here, since a testbed's engine has none of those.
func TestFullEachRightIsNeeded(t *testing.T) {
	engine := testbed.New(t)
	host{Engine: engine, t: t}.makeImage()
	file, err := os.ReadFile("compose.yml")
	must(t, err)
	for line, want := range map[string]string{
		"pid: host":                          "bandwidth memory packets quota",
		"- /sys/fs/cgroup:/sys/fs/cgroup:rw": "bandwidth memory quota",
		"- SYS_ADMIN":                        "bandwidth packets",
		"- SYS_PTRACE":                       "bandwidth packets",
		"- NET_RAW":                          "packets",
		"- NET_ADMIN":                        "bandwidth",
		"- DAC_OVERRIDE":                     "bandwidth memory quota",
	} {
		t.Run(line, func(t *testing.T) {
			h := host{engine, t, t.TempDir(), []string{filepath.Join(t.TempDir(), "compose.yml")}}
			must(t, os.WriteFile(h.files[0], []byte(strings.Replace(string(file), line, "", 1)), 0o600))
			lacking := h.startApp().checks(h.up())
			for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(time.Second) {
				maps.DeleteFunc(lacking, func(_ string, check func() error) bool { return check() == nil })
			}
			if got := strings.Join(slices.Sorted(maps.Keys(lacking)), " "); got != want {
				t.Errorf("without it the agent cannot see to %q, want %q", got, want)
			}
			h.compose("down", "--volumes")
			h.run("docker", "rm", "--force", "app")
		})
	}
}
