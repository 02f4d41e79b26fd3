package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"trimtab/model"
)

// RunProgram starts one of the machine's own programs in a container, which sees
// the machine's programs and libraries but cannot change them.
func (e *Engine) RunProgram(ctx context.Context, name string, dockerRunFlags []string, program string, args ...string) (*Container, error) {
	flags := []string{"--entrypoint=" + program}
	for _, path := range []string{"/usr", "/lib", "/lib64", "/etc/passwd", "/etc/group"} {
		source, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		// The engine's own /usr may be another system's. The keeper has the machine's under /run.
		if strings.HasPrefix(source, "/usr") {
			source = "/run/machine" + source
		}
		flags = append(flags, fmt.Sprintf("--volume=%s:%s:ro", source, path))
	}
	return e.Run(ctx, name, slices.Concat(flags, dockerRunFlags), args...)
}

// DiskDir makes a directory on a disk, which /tmp may not be. Only pages that have
// a disk behind them can be reclaimed.
func DiskDir() (string, error) { return os.MkdirTemp("/var/tmp", "trimtab-") }

// ColdFile writes a file that is in no page cache, so that whoever reads it next is charged for it.
func ColdFile(path string, size model.Bytes) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, int64(size))
	return errors.Join(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}
