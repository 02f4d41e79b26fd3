package csvmodel

import (
	"os"
	"path/filepath"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReplaceFileKeepsLinksAndPermissions(t *testing.T) {
	dir := t.TempDir()
	target, link, folder := filepath.Join(dir, "target"), filepath.Join(dir, "link"), filepath.Join(dir, "folder")
	must(t, os.WriteFile(target, []byte("old"), 0o600))
	must(t, os.Symlink(target, link))
	must(t, os.Mkdir(folder, 0o700))
	must(t, replaceFile(link, []byte("new")))
	if replaceFile(folder, nil) == nil {
		t.Error("a directory was replaced")
	}
	data, _ := os.ReadFile(target)
	info, err := os.Stat(target)
	must(t, err)
	if left, _ := os.ReadDir(dir); string(data) != "new" || info.Mode().Perm() != 0o600 || len(left) != 3 {
		t.Errorf("got %q with mode %v, among %v", data, info.Mode(), left)
	}
}
