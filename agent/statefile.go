package agent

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
	errCorrupt = errors.New("is corrupt")
	errNewer   = errors.New("use the release that wrote it")
)

// stateFile is the form of every file that the agent keeps: JSON that a person
// can read, with a version, and a checksum so that damage never passes for a limit.
type stateFile struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Data    json.RawMessage `json:"data"`
}

// stored lists what goes into state files. All of it has a JSON form.
type stored interface {
	entry | growth | knowledge | brakeFile
}

func encodeStateFile[T stored](v T, version int) []byte {
	data, _ := json.Marshal(v)
	file, _ := json.Marshal(stateFile{version, crc32.ChecksumIEEE(data), data})
	return append(file, '\n')
}

// readStateFile wraps errCorrupt for a damaged file. One from a later release
// is not damaged, and must be left alone.
func readStateFile[T stored](path string, version int) (v T, err error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	var file stateFile
	if err := json.Unmarshal(raw, &file); err != nil {
		return v, fmt.Errorf("%s %w: %w", path, errCorrupt, err)
	}
	var data bytes.Buffer
	if json.Compact(&data, file.Data) != nil || crc32.ChecksumIEEE(data.Bytes()) != file.CRC32 || file.Version < 1 {
		return v, fmt.Errorf("%s %w: its checksum does not match", path, errCorrupt)
	}
	if file.Version > version {
		return v, fmt.Errorf("%s has format version %d, and this release reads up to %d; %w", path, file.Version, version, errNewer)
	}
	if err := json.Unmarshal(file.Data, &v); err != nil {
		return v, fmt.Errorf("%s %w: %w", path, errCorrupt, err)
	}
	return v, nil
}

// writeDurably replaces a file so that a crash or a power cut leaves either the
// old content or the new. Each path has one writer at a time.
func writeDurably(path string, content []byte) error {
	dir, temp := filepath.Dir(path), path+".tmp"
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
