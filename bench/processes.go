package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/load"
	"trimtab/model"
)

// cpuByProgram measures the CPU that the engine's own processes use over a
// window: dockerd, containerd, the shims, and every command run beside them.
// They share a UTS namespace, which no container does.
func (r *rig) cpuByProgram(ctx context.Context, window time.Duration) (map[string]model.Cores, error) {
	out, err := r.Command(ctx, "readlink", "/proc/self/ns/uts").Output()
	if err != nil {
		return nil, fmt.Errorf("find the engine's namespace: %w", err)
	}
	dirs, err := filepath.Glob("/proc/[0-9]*")
	if err != nil {
		return nil, err
	}
	type process struct {
		pid     int
		program string
		before  time.Duration
		at      time.Time
	}
	var processes []process
	for _, dir := range dirs {
		// A process that cannot be read has ended, before the window.
		if namespace, _ := os.Readlink(dir + "/ns/uts"); namespace != strings.TrimSpace(string(out)) {
			continue
		}
		pid, errPID := strconv.Atoi(filepath.Base(dir))
		program, errName := os.ReadFile(dir + "/comm")
		if before, err := processTime(pid); err == nil && errPID == nil && errName == nil {
			processes = append(processes, process{pid, strings.TrimSpace(string(program)), before, time.Now()})
		}
	}

	if err := load.Sleep(ctx, window); err != nil {
		return nil, err
	}
	used := map[string]model.Cores{}
	for _, p := range processes {
		after, err := processTime(p.pid)
		if err != nil {
			return nil, fmt.Errorf("%s ended while it was being measured: %w", p.program, err)
		}
		used[p.program] += model.Cores((after - p.before).Seconds() / time.Since(p.at).Seconds())
	}
	return used, nil
}

// awaitRest waits until dockerd has stopped working. It finishes a round of
// stats after its client has gone, which must not be charged to the next arm.
func (r *rig) awaitRest(ctx context.Context) error {
	return await(ctx, "dockerd is at rest", func() error {
		used, err := r.cpuByProgram(ctx, 250*time.Millisecond)
		if err == nil && used["dockerd"] > 0.002 {
			return fmt.Errorf("it is using %.3f cores", float64(used["dockerd"]))
		}
		return err
	})
}

// processTime reads a process's CPU clock, which counts nanoseconds over all
// its threads. The 10 ms ticks of /proc/PID/stat would round a shim to nothing.
func processTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // the id is made as clock_getcpuclockid(3) makes it
	var now unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()), nil
}

// awaitQuiet waits up to 30 s for other work to end, since the kernel goes on tearing down
// the previous benchmark's namespaces for a while. It returns the CPU that is still in use.
func awaitQuiet(ctx context.Context) (busy model.Cores, err error) {
	for range 30 {
		if busy, err = busyCores(ctx); err != nil || busy <= quiet/2 {
			break
		}
	}
	return busy, err
}

// busyCores measures, over a second, the CPU in use on the whole machine.
func busyCores(ctx context.Context) (model.Cores, error) {
	read := func() (wall, idle float64, err error) {
		text, err := os.ReadFile("/proc/uptime")
		if err == nil {
			_, err = fmt.Sscan(string(text), &wall, &idle)
		}
		return wall, idle, err
	}
	wall0, idle0, errBefore := read()
	errSleep := load.Sleep(ctx, time.Second)
	wall1, idle1, errAfter := read()
	if err := errors.Join(errBefore, errSleep, errAfter); err != nil {
		return 0, fmt.Errorf("check that the machine is quiet: %w", err)
	}
	return model.Cores(float64(runtime.NumCPU()) - (idle1-idle0)/(wall1-wall0)), nil
}

// peakResident is the most memory that a process has had resident.
func peakResident(pid int) (model.Bytes, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kib model.Bytes
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("read the peak memory of process %d: %w", pid, err)
	}
	return kib * model.KiB, nil
}
