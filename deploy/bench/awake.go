package main

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
)

// withCPUsAwake runs work while a loop of the idle scheduling class fills each CPU, as the kernel option idle=poll would.
// A virtual CPU that has halted can take milliseconds to wake, and that delay would be in the client's timing but in no packet's.
func withCPUsAwake(ctx context.Context, work func() error) error {
	for cpu := range runtime.NumCPU() {
		loop := exec.CommandContext(ctx, "chrt", "--idle", "0", "taskset", "--cpu-list", strconv.Itoa(cpu), "sh", "-c", "while :; do :; done")
		loop.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := loop.Start(); err != nil {
			return fmt.Errorf("keep CPU %d awake: %w", cpu, err)
		}
		defer func() {
			_ = loop.Process.Kill()
			_ = loop.Wait()
		}()
	}
	return work()
}
