package triage

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"trimtab/model"
)

// declaredCode matches a constant of the type ProblemCode, a conversion to it, and a literal code in a Problem.
var declaredCode = regexp.MustCompile(`(?:ProblemCode += |ProblemCode\(|\bCode: +)"([^"]+)"`)

func TestEveryProblemCodeHasASeverity(t *testing.T) {
	found := map[model.ProblemCode]bool{}
	for _, dir := range []string{"agent", "cgroupctl", "cmd", "coordinator", "internal", "model", "tracing"} {
		err := filepath.WalkDir(filepath.Join("..", "..", dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for _, match := range declaredCode.FindAllSubmatch(source, -1) {
				code := model.ProblemCode(match[1])
				if found[code] = true; meanings[code].severity == "" {
					t.Errorf("%s has the problem code %q; give it a line in model/triage/codes.go", path, code)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for code := range meanings {
		if !found[code] {
			t.Errorf("the code %q was not found in the source", code)
		}
	}
}

func TestTheManualListsTheCriticalCodes(t *testing.T) {
	manual, err := os.ReadFile("../../docs/status.md")
	if err != nil {
		t.Fatal(err)
	}
	for code, m := range meanings {
		if listed := strings.Contains(string(manual), "\n| `"+string(code)+"` |"); listed != (m.severity == Critical) {
			t.Errorf("%s is %s, but docs/status.md says otherwise", code, m.severity)
		}
	}
}
