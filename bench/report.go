package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/plot"
	"trimtab/model"
)

// rawVersion is the version of the JSON files.
const rawVersion = 1

// report is what one benchmark found.
type report struct {
	// method says what was run, in enough detail to judge the figures.
	method  string
	tables  []table
	targets []target
	plot    *plot.Chart
	// raw is every measurement, in a type of the benchmark's own.
	raw any
}

// table is rows of cells, with the heading first.
type table [][]string

type target struct {
	want, got string
	met       bool
}

func (r report) markdown(name string) string {
	return fmt.Sprintf("\n## %s\n\n%s\n%s", name, r.method, r.figures())
}

func (r report) figures() (text string) {
	for _, t := range r.tables {
		text += t.markdown()
	}
	if len(r.targets) == 0 {
		return text
	}
	verdicts := table{{"Target", "Measured", "Verdict"}}
	for _, t := range r.targets {
		verdict := "**missed**"
		if t.met {
			verdict = "met"
		}
		verdicts = append(verdicts, []string{t.want, t.got, verdict})
	}
	return text + verdicts.markdown()
}

func (t table) markdown() string {
	text := "\n"
	for i, row := range t {
		text += "| " + strings.Join(row, " | ") + " |\n"
		if i == 0 {
			text += strings.Repeat("|---", len(row)) + "|\n"
		}
	}
	return text
}

func (r report) save(dir, name, machine string) error {
	data, err := json.MarshalIndent(struct {
		Version      int       `json:"version"`
		Time         time.Time `json:"time"`
		Arguments    []string  `json:"arguments"`
		Machine      string    `json:"machine"`
		Method       string    `json:"method"`
		Measurements any       `json:"measurements"`
	}{rawVersion, time.Now(), os.Args[1:], machine, r.method, r.raw}, "", "  ")
	if err != nil {
		return fmt.Errorf("encode the measurements: %w", err)
	}
	return os.WriteFile(filepath.Join(dir, name+".json"), data, 0o644)
}

func describeMachine(ctx context.Context) (string, error) {
	var (
		system  unix.Sysinfo_t
		kernel  unix.Utsname
		cgroups unix.Statfs_t
	)
	cpuinfo, errCPU := os.ReadFile("/proc/cpuinfo")
	docker, errDocker := exec.CommandContext(ctx, "dockerd", "--version").Output()
	if err := errors.Join(errCPU, errDocker, unix.Sysinfo(&system), unix.Uname(&kernel), unix.Statfs("/sys/fs/cgroup", &cgroups)); err != nil {
		return "", fmt.Errorf("describe the machine: %w", err)
	}
	processor := runtime.GOARCH
	if match := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(cpuinfo); match != nil {
		processor = string(match[1])
	}
	cgroupVersion := 1
	if cgroups.Type == unix.CGROUP2_SUPER_MAGIC {
		cgroupVersion = 2
	}
	dockerVersion, _, _ := strings.Cut(string(docker), ",")
	return fmt.Sprintf("%d cores of %s, %v of memory, Linux %s, cgroup v%d, %s, %s",
		runtime.NumCPU(), processor, model.Bytes(system.Totalram)*model.Bytes(system.Unit),
		unix.ByteSliceToString(kernel.Release[:]), cgroupVersion, dockerVersion, runtime.Version()), nil
}
