package trimtab_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// forbidden lists, by directory, the imports that would break the layout. Each import also covers the packages below it.
var forbidden = map[string][]string{
	"model": {
		"trimtab/agent", "trimtab/cgroupctl", "trimtab/coordinator", "trimtab/internal", "trimtab/tracing",
		"os", "net", "syscall", "log", "sync", "context", "golang.org/x/sys",
	},
	"model/admission": {"trimtab/model/vmlp", "trimtab/model/simulate"},
	"cgroupctl":       {"trimtab/agent", "trimtab/coordinator", "trimtab/internal", "trimtab/tracing", docker},
	"tracing":         {"trimtab/agent", "trimtab/coordinator", "trimtab/cgroupctl", docker},
	"agent":           {"trimtab/coordinator", "trimtab/internal/daemon", docker},
	"coordinator":     {"trimtab/agent", "trimtab/cgroupctl", "trimtab/internal/daemon", docker},
	"internal":        {"github.com/spf13/cobra"},
	"cmd":             {"trimtab/cgroupctl", docker},
}

const (
	docker = "github.com/docker/docker"
	// pureAddresses is below net, but does no I/O.
	pureAddresses = "net/netip"
)

func TestPackagesKeepToTheirLayer(t *testing.T) {
	for dir, banned := range forbidden {
		banned = append(banned, "trimtab/test", "trimtab/bench", "trimtab/deploy")
		forbidImports(t, dir, func(path string) bool {
			return path != pureAddresses && slices.ContainsFunc(banned, func(b string) bool { return strings.HasPrefix(path+"/", b+"/") })
		})
	}
}

func TestNoPackageImportsItsParentsWiring(t *testing.T) {
	for _, parent := range []string{"agent", "coordinator", "tracing"} {
		forbidImports(t, parent, func(path string) bool { return path == "trimtab/"+parent })
	}
}

func TestDeployHoldsOnlyWhatUsersDeploy(t *testing.T) {
	want := []string{"container", "demo", "grafana", "package", "prometheus", "systemd", "twin", "upstream"}
	entries, err := os.ReadDir("deploy")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if !slices.Contains(want, entry.Name()) {
			t.Errorf("deploy/%s is not in the layout; tests and their rigs go to test/, and benchmarks to bench/", entry.Name())
		}
	}
}

// forbidImports reports each banned import of the non-test code under dir.
func forbidImports(t *testing.T, dir string, banned func(path string) bool) {
	t.Helper()
	inspect(t, dir, func(node ast.Node) string {
		if spec, ok := node.(*ast.ImportSpec); ok {
			if path, _ := strconv.Unquote(spec.Path.Value); banned(path) {
				return "imports " + path
			}
		}
		return ""
	})
}

func TestModelHasNoClockAndNoGoroutines(t *testing.T) {
	clock := []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTicker", "NewTimer"}
	inspect(t, "model", func(node ast.Node) string {
		switch n := node.(type) {
		case *ast.GoStmt:
			return "starts a goroutine"
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && pkg.Name == "time" && slices.Contains(clock, n.Sel.Name) {
				return "calls time." + n.Sel.Name
			}
		}
		return ""
	})
}

// inspect reports each node of the non-test code under dir that fault objects to.
func inspect(t *testing.T, dir string, fault func(ast.Node) string) {
	t.Helper()
	files := token.NewFileSet()
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if why := fault(node); why != "" {
				t.Errorf("%s %s", files.Position(node.Pos()), why)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
