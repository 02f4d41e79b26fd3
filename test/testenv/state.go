package testenv

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"
)

// StateDir returns a copy of a stored state directory, with its coordinator.db unpacked.
func StateDir(t testing.TB, stored string) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS(stored)))
	packed, err := os.Open(filepath.Join(dir, "coordinator.db.gz"))
	check(err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	check(err)
	data, err := io.ReadAll(unpacked)
	check(err)
	check(os.WriteFile(filepath.Join(dir, "coordinator.db"), data, 0o600))
	return dir
}
