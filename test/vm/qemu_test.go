package vm

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a program in dir. What Go builds there is static, and for the guest.
func run(t *testing.T, dir string, words ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(words, " "), err, out)
	}
}

// cached returns a directory in TRIMTAB_TEST_CACHE, which a script makes on first use,
// and again when the script has changed.
func cached(t *testing.T, name, script string, args ...string) string {
	t.Helper()
	text, err := os.ReadFile(script)
	check(t, err)
	name = fmt.Sprintf("%s-%08x", name, crc32.ChecksumIEEE(text))
	dir := filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_CACHE"), filepath.Join(testenv.Root(t), "build", "_systems")), name)
	if _, err := os.Stat(dir); err != nil {
		check(t, os.MkdirAll(filepath.Dir(dir), 0o755))
		run(t, ".", append([]string{"sh", script, dir}, args...)...)
	}
	return dir
}

func buildCgroupctlTests(t *testing.T, dir string) {
	t.Helper()
	run(t, ".", "go", "test", "-c", "-tags=vm", "-ldflags=-s", "-o", filepath.Join(dir, "cgroupctl.test"), "trimtab/cgroupctl")
}

// boot runs a guest until it powers off, and returns what it wrote to its
// second serial port, which must end in success.
func boot(t *testing.T, limit time.Duration, kernelArgs string, qemuArgs ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	dir := t.TempDir()
	console, results := filepath.Join(dir, "console"), filepath.Join(dir, "results")
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", append([]string{
		"-accel", "tcg", "-smp", "2", "-nodefaults", "-display", "none", "-no-reboot",
		"-serial", "file:" + console, "-serial", "file:" + results,
		// The timer check fails when a busy machine starves the emulator.
		"-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off " + kernelArgs,
	}, qemuArgs...)...)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	complaints, err := qemu.CombinedOutput()

	written, _ := os.ReadFile(results) // missing if QEMU did not start
	output := strings.ReplaceAll(string(written), "\r", "")
	t.Log(output)
	if err != nil || !strings.Contains(output, "guest exit status 0\n") {
		messages, _ := os.ReadFile(console)
		t.Fatalf("the guest failed (QEMU: %v %s); its console:\n%s", err, complaints, messages)
	}
	if strings.Contains(output, "--- SKIP") {
		t.Error("the guest skipped a test")
	}
	return output
}

func wantOutput(t *testing.T, output string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Errorf("the guest never said %q", phrase)
		}
	}
}
