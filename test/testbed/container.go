package testbed

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Image holds bench/workload, with /workload as its entrypoint.
const Image = "trimtab-workload"

// Container is one run of a container.
type Container struct {
	ID, Name string
	// IP is empty for a container with no network of its own.
	IP  string
	PID int
}

// Run starts a container of Image in the background.
func (e *Engine) Run(ctx context.Context, name string, dockerRunFlags []string, workloadArgs ...string) (*Container, error) {
	if err := e.LoadImage(ctx); err != nil {
		return nil, err
	}
	run := slices.Concat([]string{"run", "--detach", "--pull=never", "--name", name}, dockerRunFlags, []string{Image}, workloadArgs)
	if _, err := e.Docker(ctx, run...); err != nil {
		return nil, err
	}
	return e.Container(ctx, name)
}

// Container looks up the present run of a container.
func (e *Engine) Container(ctx context.Context, name string) (*Container, error) {
	const format = "{{.Id}} {{.State.Pid}} {{range .NetworkSettings.Networks}}{{if .IPAddress}}{{.IPAddress}} {{end}}{{end}}"
	out, err := e.Docker(ctx, "container", "inspect", "--format", format, name)
	if err != nil {
		return nil, err
	}
	fields := append(strings.Fields(out), "", "")
	pid, _ := strconv.Atoi(fields[1])
	if pid == 0 {
		logs, _ := e.Command(ctx, "docker", "logs", "--tail=20", name).CombinedOutput()
		return nil, fmt.Errorf("container %s is not running; it logged %q", name, logs)
	}
	return &Container{ID: fields[0], Name: name, IP: fields[2], PID: pid}, nil
}

// LoadImage builds Image and gives it to the engine, once. Run calls it.
func (e *Engine) LoadImage(ctx context.Context) error { return e.LoadProgram(ctx, "bench/workload") }

// LoadProgram builds the package in dir and gives it to the engine, once. The image of bench/workload is trimtab-workload.
func (e *Engine) LoadProgram(ctx context.Context, dir string) error {
	name := filepath.Base(dir)
	e.imageMu.Lock()
	defer e.imageMu.Unlock()
	if slices.Contains(e.images, name) {
		return nil
	}
	path, err := Build(ctx, "trimtab/"+dir)
	if err != nil {
		return err
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	errHeader := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(binary))})
	_, errBody := archive.Write(binary)
	if err := errors.Join(errHeader, errBody, archive.Close()); err != nil {
		return fmt.Errorf("pack the image of %s: %w", name, err)
	}
	if _, err = e.docker(ctx, &layer, "import", "--change", `ENTRYPOINT ["/`+name+`"]`, "-", "trimtab-"+name); err == nil {
		e.images = append(e.images, name)
	}
	return err
}
