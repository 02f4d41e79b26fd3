package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// built remembers each binary by its name, since even a build with nothing to do
// takes a second.
var built struct {
	sync.Mutex
	paths map[string]string
}

// Build compiles a package of this module, such as "trimtab/cmd/trimtab", into
// a static binary under bin/testbed, and returns its path.
func Build(ctx context.Context, pkg string) (string, error) {
	return compile(ctx, pkg, path.Base(pkg), "CGO_ENABLED=0")
}

// BuildTrimtab builds the binary under test, with the race detector if TRIMTAB_TEST_RACE is set.
func BuildTrimtab(ctx context.Context) (string, error) {
	if os.Getenv("TRIMTAB_TEST_RACE") != "" {
		return BuildWithRaceDetector(ctx, "trimtab/cmd/trimtab")
	}
	return Build(ctx, "trimtab/cmd/trimtab")
}

// BuildWithRaceDetector is Build with the race detector, which needs a C compiler.
func BuildWithRaceDetector(ctx context.Context, pkg string) (string, error) {
	return compile(ctx, pkg, path.Base(pkg)+"-race", "CGO_ENABLED=1", "-race", "-tags=netgo,osusergo", "-ldflags=-linkmode=external -extldflags=-static")
}

func compile(ctx context.Context, pkg, name, cgo string, flags ...string) (string, error) {
	built.Lock()
	defer built.Unlock()
	if binary, ok := built.paths[name]; ok {
		return binary, nil
	}
	gomod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("build %s: find go.mod: %w", pkg, err)
	}
	dir := filepath.Join(filepath.Dir(strings.TrimSpace(string(gomod))), "bin", "testbed")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("build %s: %w", pkg, err)
	}
	binary := filepath.Join(dir, name)
	build := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{pkg})...)
	// Linking on the same file system puts the binary in place by a rename, so
	// that other test processes never see half of one.
	build.Env = append(os.Environ(), cgo, "GOTMPDIR="+dir)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	if built.paths == nil {
		built.paths = map[string]string{}
	}
	built.paths[name] = binary
	return binary, nil
}
