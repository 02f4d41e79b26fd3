package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// host is a private engine with one container that wants more CPU than it has.
type host struct {
	t           *testing.T
	engine      *testbed.Engine
	busy        *testbed.Container
	binary, dir string
}

func (h host) command(args ...string) *exec.Cmd {
	return h.engine.Command(h.t.Context(), h.binary, append([]string{args[0], "--config=", "--state-dir", h.dir}, args[1:]...)...)
}

func (h host) says(want string, args ...string) func() error {
	return func() error {
		if out, err := h.command(args...).CombinedOutput(); !strings.Contains(string(out), want) {
			return errors.Join(fmt.Errorf("trimtab %v: want %q in\n%s", args, want, out), err)
		}
		return nil
	}
}

// up starts a daemon that logs to a pipe with no reader, which must not kill it.
func (h host) up() *exec.Cmd {
	reader, writer, err := os.Pipe()
	must(h.t, err)
	must(h.t, reader.Close())
	defer writer.Close()
	daemon := h.command("up")
	daemon.Stderr = writer
	must(h.t, daemon.Start())
	testenv.Eventually(h.t, "the daemon manages the container", h.says("managing 1 of 1", "status"))
	return daemon
}

func (h host) stop(daemon *exec.Cmd, signal syscall.Signal) {
	must(h.t, daemon.Process.Signal(signal))
	must(h.t, daemon.Wait())
}

func (h host) grown(want bool) func() error {
	return func() error {
		kernel, err := h.busy.Kernel()
		if err == nil && (kernel.Limits.CPU != model.LimitOf[model.Cores](0.05)) != want {
			err = fmt.Errorf("the CPU limit is %v", kernel.Limits.CPU)
		}
		return err
	}
}

func TestUp(t *testing.T) {
	h := host{t: t, engine: testbed.New(t), dir: filepath.Join(t.TempDir(), "state")}
	var err error
	h.binary, err = testbed.Build(t.Context(), "trimtab/cmd/trimtab")
	must(t, err)
	// The floor makes the limit grow even on a machine with no idle CPU.
	h.busy, err = h.engine.Run(t.Context(), "busy", []string{"--cpus=0.05", "-l=trimtab.enable=true", "-l=trimtab.cpu.min=0.06"}, "spin", "--threads", "1")
	must(t, err)

	daemon := h.up()
	testenv.Eventually(t, "the limit grows", h.grown(true))
	testenv.Eventually(t, "CPU is blamed", h.says(`"cause": "cpu"`, "explain", "busy", "--format=json"))

	t.Log("a second daemon")
	must(t, h.says("another trimtab agent is running", "up")())
	other := h
	other.dir = t.TempDir()
	must(t, other.says("address already in use; give another address with --listen", "up", "--dry-run", "--listen=7380")())
	log, err := os.Create(filepath.Join(other.dir, "log"))
	must(t, err)
	defer log.Close()
	beside := other.command("up", "--dry-run")
	beside.Stderr = log
	must(t, beside.Start())
	testenv.Eventually(t, "it runs on without the default port", func() error {
		text, err := os.ReadFile(log.Name())
		if _, after, warned := strings.Cut(string(text), "another address with --listen"); !warned || !strings.Contains(after, "agent started") {
			return errors.Join(fmt.Errorf("its log is\n%s", text), err)
		}
		return nil
	})
	other.stop(beside, syscall.SIGINT)

	t.Log("a local pause")
	must(t, h.says("Paused busy at the original limits", "pause", "BUSY", "--restore")())
	testenv.Eventually(t, "the limit is back", h.grown(false))
	must(t, h.says("Lifted the pause on busy", "resume", "busy")())
	testenv.Eventually(t, "the limit grows again", h.grown(true))

	t.Log("a handover, then a pause with no daemon")
	h.stop(daemon, syscall.SIGUSR1)
	must(t, h.says("Would put back", "restore", "--dry-run")())
	must(t, h.grown(true)())
	must(t, h.says("Put back", "pause", "--restore")())
	must(t, h.grown(false)())
	must(t, h.says("Lifted", "resume")())

	t.Log("a stop, whose restorations reach the history")
	daemon = h.up()
	testenv.Eventually(t, "the limit grows once more", h.grown(true))
	h.stop(daemon, syscall.SIGTERM)
	must(t, h.grown(false)())
	must(t, h.says("Paused", "pause")())
	daemon = h.up()
	must(t, h.says(`"rule": "restore"`, "history", "--limit=1", "--format=json")())
	h.stop(daemon, syscall.SIGTERM)
	must(t, h.says("Nothing to restore", "restore")())
}
