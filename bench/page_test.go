package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"trimtab/internal/plot"
)

func TestPublishingReplacesOnlyItsOwnBlock(t *testing.T) {
	original, err := os.ReadFile("../docs/benchmarks.md")
	if err != nil {
		t.Fatal(err)
	}
	page := filepath.Join(t.TempDir(), "benchmarks.md")
	r := report{tables: []table{{{"Arm", "Figure"}, {"new", "1"}}}, plot: &plot.Chart{Title: "A plot", Labels: []string{"a"}}}
	r.plot.Add("new", 1)

	for _, b := range benchmarks() {
		if err := os.WriteFile(page, original, 0o644); err != nil {
			t.Fatal(err)
		}
		if err := r.publish(page, b.name()); err != nil {
			t.Fatal(err)
		}
		before, rest, _ := strings.Cut(string(original), fmt.Sprintf(blockStart, b.name()))
		_, after, _ := strings.Cut(rest, blockEnd)
		want := fmt.Sprintf("%s<!-- bench %s -->\n\n![A plot](plots/%[2]s.svg)\n\n| Arm | Figure |\n|---|---|\n| new | 1 |\n\n<!-- end -->\n%s", before, b.name(), after)
		got, _ := os.ReadFile(page)
		svg, _ := os.ReadFile(filepath.Join(filepath.Dir(page), "plots", b.name()+".svg"))
		if string(got) != want || !strings.Contains(string(svg), "A plot") {
			t.Errorf("%s: the page or the plot is not as it should be", b.name())
		}
	}
	if err := r.publish(page, "unknown"); err == nil {
		t.Error("a benchmark with no block was published")
	}
}
