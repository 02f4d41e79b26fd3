//go:build vm

package vm

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"trimtab/internal/testenv"
)

// debian is a guest with a disk of its own, which outlasts a boot.
type debian struct{ files, disk string }

func newDebian(t *testing.T) debian {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "qemu-system-x86_64", "mmdebstrap", "mke2fs")
	d := debian{cached(t, "debian", "guest.sh"), filepath.Join(t.TempDir(), "disk")}
	run(t, ".", "cp", "--sparse=always", filepath.Join(d.files, "disk"), d.disk)
	return d
}

// boot runs a command as root, once Docker is up. The command starts in a read-only copy of the
// directory payload. When it ends, the power is cut.
func (d debian) boot(t *testing.T, payload, kernelArgs, command string) string {
	t.Helper()
	script := "cd /mnt\n" + command + "\necho \"guest exit status $?\"\nstty sane </dev/ttyS1\necho b >/proc/sysrq-trigger\n"
	check(t, os.WriteFile(filepath.Join(payload, "run"), []byte(script), 0o644))
	disk := filepath.Join(t.TempDir(), "payload")
	run(t, ".", "mke2fs", "-q", "-t", "ext4", "-d", payload, disk, "256M")
	return boot(t, 30*time.Minute, "root=/dev/vda rw "+kernelArgs, "-m", "2048",
		"-kernel", filepath.Join(d.files, "vmlinuz"), "-initrd", filepath.Join(d.files, "initrd"),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+d.disk,
		"-drive", "if=virtio,format=raw,file="+disk)
}

func TestCgroupctlUnderSystemd(t *testing.T) {
	payload := t.TempDir()
	buildCgroupctlTests(t, payload)
	for _, layout := range []struct{ name, kernelArgs, tests string }{
		{"v2", "", "^TestSystemd"},
		{"hybrid", "systemd.unified_cgroup_hierarchy=0", "^TestSystemdKeepsGrownMemory"},
	} {
		t.Run(layout.name, func(t *testing.T) {
			output := newDebian(t).boot(t, payload, layout.kernelArgs, "CI=1 TRIMTAB_GUEST=1 ./cgroupctl.test -test.v -test.run "+layout.tests)
			wantOutput(t, output, "--- PASS: TestSystemdKeepsGrownMemory", "on cgroups "+layout.name)
		})
	}
}

func TestContainerizedAgent(t *testing.T) {
	payload := t.TempDir()
	run(t, ".", "go", "build", "-ldflags=-s", "-o", payload, "trimtab/cmd/trimtab", "trimtab/deploy/workload")
	run(t, ".", "cp", "agent.sh", "checks.sh", filepath.Join(testenv.Root(t), "docker-compose.yml"), payload)
	newDebian(t).boot(t, payload, "", "sh agent.sh")
}

func TestPackage(t *testing.T) {
	guest, payload := newDebian(t), t.TempDir()
	for _, version := range []string{"1.0.0", "1.0.1"} {
		dist := t.TempDir()
		run(t, testenv.Root(t), "make", "package", "ARCHES=amd64", "VERSION="+version, "DIST="+dist)
		run(t, dist, "cp", "trimtab_"+version+"_amd64.deb", payload)
	}
	run(t, ".", "go", "build", "-ldflags=-s", "-o", payload, "trimtab/deploy/workload")
	run(t, ".", "cp", "package.sh", "checks.sh", payload)
	guest.boot(t, payload, "", "sh package.sh host cluster")
	guest.boot(t, payload, "", "sh package.sh after_power_cut removal")
}
