package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// modernDocker is the oldest major version that `make test-modern` accepts.
const modernDocker = 28

// modernSystem returns the root of the system that test/vm/modern.sh built, if
// engines are to run its Docker, or else "" for the machine's own.
func modernSystem() string { return os.Getenv("TRIMTAB_TEST_ENGINE") }

// Release holds the versions of an engine's parts.
type Release struct{ Docker, Containerd, Runc string }

func (r Release) String() string {
	return fmt.Sprintf("Docker %s, containerd %s, runc %s", r.Docker, r.Containerd, r.Runc)
}

// Release returns the versions that the running engine reported.
func (e *Engine) Release() Release { return e.release }

func (e *Engine) askRelease(ctx context.Context) (Release, error) {
	out, err := e.Docker(ctx, "version", "--format", "{{json .Server.Components}}")
	if err != nil {
		return Release{}, err
	}
	var components []struct{ Name, Version string }
	if err := json.Unmarshal([]byte(out), &components); err != nil {
		return Release{}, fmt.Errorf("read docker version: %w", err)
	}
	versions := map[string]string{}
	for _, c := range components {
		versions[c.Name] = c.Version
	}
	return Release{versions["Engine"], versions["containerd"], versions["runc"]}, nil
}

// check keeps a run that asked for the modern engine from passing on an older one.
func (r Release) check() error {
	text, _, _ := strings.Cut(r.Docker, ".")
	if major, _ := strconv.Atoi(text); modernSystem() != "" && major < modernDocker {
		return fmt.Errorf("TRIMTAB_TEST_ENGINE must hold Docker %d or later, but what started is %s", modernDocker, r)
	}
	return nil
}

func (e *Engine) clientConfig() string { return filepath.Join(e.dir, "client") }

// configureClient gives the modern CLI its own plugins, Compose and Buildx.
func (e *Engine) configureClient() error {
	if modernSystem() == "" {
		return nil
	}
	if err := os.Mkdir(e.clientConfig(), 0o755); err != nil {
		return err
	}
	return os.Symlink(filepath.Join(modernSystem(), "client", "cli-plugins"), filepath.Join(e.clientConfig(), "cli-plugins"))
}

// clientEnv makes `docker` and `docker-compose` mean the modern ones.
func (e *Engine) clientEnv() []string {
	if modernSystem() == "" {
		return nil
	}
	return []string{"PATH=" + filepath.Join(modernSystem(), "client") + ":" + os.Getenv("PATH"), "DOCKER_CONFIG=" + e.clientConfig()}
}
