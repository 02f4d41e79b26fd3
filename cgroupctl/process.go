package cgroupctl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
)

// CheckProcess returns nil if a process is in a cgroup whose name contains name. If it has
// ended, or its PID has been reused or is another machine's, the error wraps ErrGone.
func CheckProcess(pid int, name string) error {
	_, err := cgroupsOf(pid, name)
	return err
}

// Processes returns the PIDs of all the processes in the container that a process belongs to.
// Unlike a Group, it holds nothing open and needs only to read cgroups.
func Processes(pid int, name string) ([]string, error) {
	paths, err := cgroupsOf(pid, name)
	if err != nil {
		return nil, err
	}
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	mounts := parseMounts(string(mountinfo))
	for _, c := range controllers() {
		m, mounted := mounts[c]
		if dir, visible := m.directory(paths[c]); mounted && visible && paths[c] != "" {
			if pids := processesIn(dir); len(pids) > 0 {
				return pids, nil
			}
		}
	}
	return nil, cmp.Or(CheckProcess(pid, name), fmt.Errorf("its cgroup is not under %[1]s; in a container, bind-mount the host's %[1]s", cgroupRoot))
}

func cgroupsOf(pid int, name string) (map[controller]string, error) {
	proc, err := openDir("/proc/" + strconv.Itoa(pid))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrGone
	} else if err != nil {
		return nil, err
	}
	defer proc.close()
	return membership(proc, name)
}
