package trimtab_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// forbidden lists, by directory, the imports that would break the layout. Each
// also stands for the packages below it.
var forbidden = map[string][]string{
	"model": {
		"trimtab/agent", "trimtab/cgroupctl", "trimtab/coordinator", "trimtab/internal", "trimtab/tracing",
		"os", "net", "syscall", "log", "sync", "context", "golang.org/x/sys",
	},
	"cgroupctl":   {"trimtab/agent", "trimtab/coordinator", "trimtab/internal", "trimtab/tracing", "github.com/docker/docker"},
	"tracing":     {"trimtab/agent", "trimtab/coordinator", "trimtab/cgroupctl", "github.com/docker/docker"},
	"agent":       {"trimtab/coordinator", "trimtab/deploy", "github.com/docker/docker"},
	"coordinator": {"trimtab/agent", "trimtab/cgroupctl", "trimtab/deploy", "github.com/docker/docker"},
	"cmd":         {"trimtab/cgroupctl", "trimtab/deploy", "github.com/docker/docker"},
}

// pureAddresses is below net, but does no I/O.
const pureAddresses = "net/netip"

func TestPackagesKeepToTheirLayer(t *testing.T) {
	for dir, banned := range forbidden {
		inspect(t, dir, func(node ast.Node) string {
			if spec, ok := node.(*ast.ImportSpec); ok {
				path, _ := strconv.Unquote(spec.Path.Value)
				if path != pureAddresses && slices.ContainsFunc(banned, func(b string) bool { return strings.HasPrefix(path+"/", b+"/") }) {
					return "imports " + path
				}
			}
			return ""
		})
	}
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
