package main

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// The generator lives here so that its Markdown parser stays out of the binary.
var manDir = flag.String("man", "", "`directory` to leave the man pages in, for a package")

func TestManPages(t *testing.T) {
	dir, root := cmp.Or(*manDir, t.TempDir()), (&app{}).command()
	root.DisableAutoGenTag = true
	commands := append([]*cobra.Command{root}, root.Commands()...)
	must(t, doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Trimtab", Manual: "Trimtab Manual"}, dir))
	for _, command := range commands {
		page, err := os.ReadFile(filepath.Join(dir, strings.ReplaceAll(command.CommandPath(), " ", "-")+".1"))
		if err != nil || !strings.Contains(string(page), ".SH EXAMPLE") {
			t.Errorf("the page of %s has no example (%v)", command.Name(), err)
		}
	}
}
