//go:build vm

package vm

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"trimtab/test/testenv"
)

// system is a release of Debian, by the name that guest.sh has for it.
type system string

const (
	// stable is this machine's release.
	stable system = "stable"
	// modern is sid, with Docker 28 or later and Compose v2.
	modern system = "modern"
)

// debian is a guest with a disk of its own, which outlasts a boot.
type debian struct {
	system      system
	files, disk string
}

func onEachSystem(t *testing.T, test func(*testing.T, debian)) {
	for _, s := range []system{stable, modern} {
		t.Run(string(s), func(t *testing.T) { test(t, newDebian(t, s)) })
	}
}

func newDebian(t *testing.T, s system) debian {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "qemu-system-x86_64", "mmdebstrap", "mke2fs")
	d := debian{s, cached(t, "guest-"+string(s), "guest.sh", string(s)), filepath.Join(t.TempDir(), "disk")}
	run(t, ".", "cp", "--sparse=always", filepath.Join(d.files, "disk"), d.disk)
	return d
}

// boot runs a command as root, once Docker is up. The command starts in a read-only copy of the
// directory payload. When it ends, the power is cut.
func (d debian) boot(t *testing.T, payload, kernelArgs, command string) string {
	t.Helper()
	run(t, ".", "cp", "system.sh", "checks.sh", payload)
	script := "cd /mnt\nsh system.sh " + string(d.system) + " && " + command + "\necho \"guest exit status $?\"\nstty sane </dev/ttyS1\necho b >/proc/sysrq-trigger\n"
	check(t, os.WriteFile(filepath.Join(payload, "run"), []byte(script), 0o644))
	disk := filepath.Join(t.TempDir(), "payload")
	run(t, ".", "mke2fs", "-q", "-t", "ext4", "-d", payload, disk, "256M")
	// On a busy machine, an emulated service can take longer to start than systemd's usual 90 s.
	return boot(t, 30*time.Minute, "root=/dev/vda rw systemd.default_timeout_start_sec=900 "+kernelArgs, "-m", "2048",
		"-kernel", filepath.Join(d.files, "vmlinuz"), "-initrd", filepath.Join(d.files, "initrd"),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+d.disk,
		"-drive", "if=virtio,format=raw,file="+disk)
}

func TestCgroupctlUnderSystemd(t *testing.T) {
	payload := t.TempDir()
	buildCgroupctlTests(t, payload)
	const command = "CI=1 TRIMTAB_GUEST=1 ./cgroupctl.test -test.v -test.run "
	onEachSystem(t, func(t *testing.T, guest debian) {
		wantOutput(t, guest.boot(t, payload, "", command+"^TestSystemd"), "--- PASS: TestSystemdKeepsGrownMemory", "on cgroups v2")
	})
	// From version 258, systemd runs only on cgroup v2.
	t.Run("hybrid", func(t *testing.T) {
		output := newDebian(t, stable).boot(t, payload, "systemd.unified_cgroup_hierarchy=0", command+"^TestSystemdKeepsGrownMemory")
		wantOutput(t, output, "--- PASS: TestSystemdKeepsGrownMemory", "on cgroups hybrid")
	})
}

func TestContainerizedAgent(t *testing.T) {
	payload := t.TempDir()
	run(t, ".", "go", "build", "-ldflags=-s", "-o", payload, "trimtab/cmd/trimtab", "trimtab/bench/workload")
	run(t, ".", "cp", "agent.sh", filepath.Join(testenv.Root(t), "deploy/container/compose.yml"), payload)
	onEachSystem(t, func(t *testing.T, guest debian) { guest.boot(t, payload, "", "sh agent.sh") })
}

func TestPackage(t *testing.T) {
	payload := t.TempDir()
	for _, version := range []string{"1.0.0", "1.0.1"} {
		dist := t.TempDir()
		run(t, testenv.Root(t), "make", "package", "ARCHES=amd64", "VERSION="+version, "DIST="+dist)
		run(t, dist, "cp", "trimtab_"+version+"_amd64.deb", payload)
	}
	run(t, ".", "go", "build", "-ldflags=-s", "-o", payload, "trimtab/bench/workload")
	run(t, ".", "cp", "package.sh", payload)
	onEachSystem(t, func(t *testing.T, guest debian) {
		guest.boot(t, payload, "", "sh package.sh installation packets growth host cluster")
		guest.boot(t, payload, "", "sh package.sh after_power_cut removal")
	})
}
