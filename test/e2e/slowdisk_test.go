//go:build full

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testenv"
)

func TestFullOrdersAreCarriedOutWhileTheStoreHangs(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "strace")
	h := newHost(t)
	web := h.run("web", "--cpus=0.2 enable=true cpu.min=0.3", "idle")
	before := web.settings()
	d := h.up()
	web.reaches("follows its label", func(l model.Limits) bool { return l.CPU.Or(0) >= 0.3 })

	// Only bbolt calls fdatasync. Each call now takes an hour, or until strace ends.
	log := filepath.Join(t.TempDir(), "strace")
	stderr, err := os.Create(log)
	h.must(err)
	defer stderr.Close()
	slow := exec.CommandContext(t.Context(), "strace", "-f", "-e", "signal=none", "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_enter=3600s", "-p", strconv.Itoa(d.cmd.Process.Pid))
	slow.Stderr = stderr
	h.must(slow.Start())
	h.eventually("strace has attached", func() error {
		text, _ := os.ReadFile(log) // an empty text fails below
		return mentions(string(text), "attached")
	})

	h.must(mentions(h.trimtab("pause", "--restore", "--addr", api.DefaultAddr, "--state-dir", h.stateDir), "the disk is slow"))
	h.eventually("the limits are back", func() error { return web.isAsItWas(before) })
	d.decided(web, model.KnobCPU, model.RuleRestore)
	h.eventually("status tells of the write", func() error { return mentions(problem(d.status().Problems, model.ProblemState), "has taken") })
	d.ticks()

	h.must(slow.Process.Kill())
	_ = slow.Wait() // it was killed
	d.stop(syscall.SIGTERM)
	d = h.up()
	d.decided(web, model.KnobCPU, model.RuleRestore)
	h.must(unless(len(d.status().Pauses) == 1, d.status().Pauses))
}
