package trends

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"trimtab/model/trend"
)

// partialName is the file that is being written. It gets its segment's name once it is whole.
const partialName = "partial"

// list returns the segments in the directory. It leaves other files alone.
func (s *Store) list() (segments []trend.Segment) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.noteUnreadable(s.dir, err)
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if segment, ok := trend.ParseFile(entry.Name(), info.Size()); ok {
			s.files[entry.Name()] = true
			// A power cut can leave the latest files empty. Without them, their tier is rebuilt from the finer one.
			if segment.Size > 0 {
				segments = append(segments, segment)
			}
		}
	}
	slices.SortFunc(segments, func(a, b trend.Segment) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return segments
}

// read hands each segment's data to use. One that cannot be read is reported, and leaves a gap.
func (s *Store) read(segments []trend.Segment, use func(trend.Segment, io.ReaderAt) error) {
	for _, segment := range segments {
		path := filepath.Join(s.dir, segment.FileName())
		// A file is gone if it has just expired, or if the operator has deleted it.
		if err := readSegment(path, segment, use); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.noteUnreadable(path, err)
		}
	}
}

func readSegment(path string, segment trend.Segment, use func(trend.Segment, io.ReaderAt) error) error {
	if segment.Data != nil {
		return use(segment, bytes.NewReader(segment.Data))
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(segment, file)
}

// write is the writer's goroutine. It runs until the directory matches the segments, or cannot be made to.
func (s *Store) write() {
	for {
		s.mu.Lock()
		if !s.dirty {
			s.writingSince = time.Time{}
			s.mu.Unlock()
			return
		}
		wanted := slices.Clone(s.segments)
		s.dirty, s.writingSince = false, time.Now()
		s.mu.Unlock()

		s.noteWrite(s.reconcile(wanted))
	}
}

// reconcile deletes before it writes, so that the files never pass their bound.
func (s *Store) reconcile(wanted []trend.Segment) error {
	names := make(map[string]bool, len(wanted))
	for _, segment := range wanted {
		names[segment.FileName()] = true
	}
	for name := range s.files {
		if names[name] {
			continue
		}
		if err := os.Remove(filepath.Join(s.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(s.files, name)
	}
	for _, segment := range wanted {
		if unwrittenBytes(segment) == 0 {
			continue
		}
		if err := s.create(segment); err != nil {
			return err
		}
		s.files[segment.FileName()] = true
		s.release(segment.Sequence)
	}
	return nil
}

func (s *Store) create(segment trend.Segment) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	partial := filepath.Join(s.dir, partialName)
	if err := os.WriteFile(partial, segment.Data, 0o600); err != nil {
		_ = os.Remove(partial) // on a full disk, the journal needs the space more
		return err
	}
	return os.Rename(partial, filepath.Join(s.dir, segment.FileName()))
}

// release frees the memory of a segment that is now on disk.
func (s *Store) release(sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.segments, func(s trend.Segment) bool { return s.Sequence == sequence }); i >= 0 {
		s.segments[i].Data = nil
	}
}
