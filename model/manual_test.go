package model

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestTheManualListsEveryLabelWithExamplesThatParse(t *testing.T) {
	text, err := os.ReadFile("../docs/labels.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed []string
	code := regexp.MustCompile("`([^`]+)`")
	for _, row := range regexp.MustCompile("(?m)^\\| (`trimtab[^|]+)\\|([^|]+)").FindAllStringSubmatch(string(text), -1) {
		for _, label := range code.FindAllStringSubmatch(row[1], -1) {
			listed = append(listed, label[1][len(labelPrefix):])
			for _, example := range code.FindAllStringSubmatch(row[2], -1) {
				if _, errs := ParseLabels(RawLabels{label[1]: example[1]}, Declared{}); len(errs) > 0 {
					t.Error(errs)
				}
			}
		}
	}
	if slices.Sort(listed); !slices.Equal(listed, slices.Sorted(maps.Keys(labelParsers))) {
		t.Errorf("docs/labels.md lists %v", listed)
	}
}
