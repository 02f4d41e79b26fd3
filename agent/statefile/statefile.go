// Package statefile writes and reads the agent's state files atomically. Each is JSON that a person can read, with a
// format version, and a checksum so that a damaged file is never taken for a limit.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
)

var (
	// ErrCorrupt marks a damaged file.
	ErrCorrupt = errors.New("is corrupt")
	// ErrNewer marks a file that a later release wrote. It is not damaged, and must be left alone.
	ErrNewer = errors.New("use the release that wrote it")
)

// envelope is the outer JSON object of every file. The checksum covers Data without white space.
type envelope struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Data    json.RawMessage `json:"data"`
}

// Encode returns the content of a file that holds v, which must have a JSON form.
func Encode[T any](v T, version int) []byte {
	data, _ := json.Marshal(v)
	file, _ := json.Marshal(envelope{version, crc32.ChecksumIEEE(data), data})
	return append(file, '\n')
}

// Read decodes a file of at most the given version. Its error may wrap ErrCorrupt, ErrNewer or fs.ErrNotExist.
func Read[T any](path string, version int) (v T, err error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	var file envelope
	if err := json.Unmarshal(raw, &file); err != nil {
		return v, fmt.Errorf("%s %w: %w", path, ErrCorrupt, err)
	}
	var data bytes.Buffer
	if json.Compact(&data, file.Data) != nil || crc32.ChecksumIEEE(data.Bytes()) != file.CRC32 || file.Version < 1 {
		return v, fmt.Errorf("%s %w: its checksum does not match", path, ErrCorrupt)
	}
	if file.Version > version {
		return v, fmt.Errorf("%s has format version %d, and this release reads up to %d; %w", path, file.Version, version, ErrNewer)
	}
	if err := json.Unmarshal(file.Data, &v); err != nil {
		return v, fmt.Errorf("%s %w: %w", path, ErrCorrupt, err)
	}
	return v, nil
}

// unfinished ends the name of a file while it is written.
const unfinished = ".tmp"

// RemoveUnfinished removes what kills in mid-write have left in a directory. No write to it may be under way.
func RemoveUnfinished(dir string) {
	files, _ := os.ReadDir(dir) // a file that stays does no harm
	for _, file := range files {
		if filepath.Ext(file.Name()) == unfinished {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}

// Write replaces a file so that a crash or a power cut leaves either the old content or the new. Each path must have one
// writer at a time.
func Write(path string, content []byte) error {
	dir, temp := filepath.Dir(path), path+unfinished
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
