package vm

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func TestCgroupctlOnDebiansKernel(t *testing.T) {
	testenv.NeedProgram(t, "qemu-system-x86_64", "busybox", "cpio", "apt-get", "dpkg-deb")
	busybox, err := exec.LookPath("busybox")
	check(t, err)
	if exec.Command("ldd", busybox).Run() == nil {
		testenv.Skip(t, "needs busybox-static")
	}
	if runtime.GOARCH != "amd64" || exec.Command("apt-cache", "show", "linux-image-amd64").Run() != nil {
		testenv.Skip(t, "needs Debian on amd64, after apt-get update")
	}
	kernel := cached(t, "kernel", "kernel.sh")

	root, initramfs := t.TempDir(), filepath.Join(t.TempDir(), "initramfs")
	buildCgroupctlTests(t, root)
	run(t, ".", "install", "init.sh", filepath.Join(root, "init"))
	run(t, root, "sh", "-ec", `cp "$1" "$2"/*.ko* .; chmod 755 .; find . | cpio -o -H newc -R 0:0 >"$3"`, "sh", busybox, kernel, initramfs)

	for _, layout := range []struct{ name, gap string }{{"v2", "net-cls"}, {"v1", "pressure"}} {
		t.Run(layout.name, func(t *testing.T) {
			output := boot(t, 8*time.Minute, "layout="+layout.name, "-m", "768", "-kernel", filepath.Join(kernel, "vmlinuz"), "-initrd", initramfs)
			wantOutput(t, output, "cgroups "+layout.name+" lacks ["+layout.gap+"]", "--- PASS: TestOpenFromAPrivateCgroupNamespace")
		})
	}
}
