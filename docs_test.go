package trimtab_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan     = regexp.MustCompile("`([^`\n]+)`")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN_ -]`)
	// repositoryPath matches a relative path with a slash, or the name of a Go file.
	repositoryPath = regexp.MustCompile(`^[\w.-]+(/[\w.-]*)+$|^\w+\.go$`)
)

// outputDirs hold what builds write, and are not in the repository.
var outputDirs = []string{"bin", "build", "dist"}

func TestMarkdownLinksLeadSomewhere(t *testing.T) {
	for _, page := range markdownFiles(t) {
		for _, link := range markdownLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
			path, anchor, _ := strings.Cut(link[1], "#")
			if strings.Contains(path, ":") {
				continue
			}
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link[1])
			} else if anchor != "" && filepath.Ext(target) == ".md" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", page, link[1], target)
			}
		}
	}
}

// These pages spell each path from the repository's root.
func TestTheCodeMapNamesRealPaths(t *testing.T) {
	for _, page := range []string{"docs/development.md", "docs/how-it-works.md"} {
		for _, span := range codeSpan.FindAllStringSubmatch(prose(t, page), -1) {
			path := span[1]
			top, _, _ := strings.Cut(path, "/")
			if !repositoryPath.MatchString(path) || top == ".." || slices.Contains(outputDirs, top) {
				continue
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s names %s, which does not exist", page, path)
			}
		}
	}
}

func markdownFiles(t *testing.T) (pages []string) {
	t.Helper()
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == ".git" || slices.Contains(outputDirs, path)):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			pages = append(pages, path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// prose returns a page without its code blocks.
func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlock.ReplaceAllString(string(text), "")
}

// anchors returns the anchor that GitHub gives each of a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	for _, title := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	return names
}
