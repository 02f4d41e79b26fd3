// Package trends keeps the 30 days behind the dashboard's charts, as one file for each of package trend's segments.
//
// Files are written in the background, once, and never synced, so that neither a report nor a neighbour's reads wait for
// them. A crash loses the last five minutes. A disk that is full, slow or damaged is reported and leaves a gap.
package trends

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"trimtab/model"
	"trimtab/model/trend"
)

const (
	// DirName is the store's directory in the state directory.
	DirName = "trends"
	// DefaultMaxBytes is the usual bound on the store's files.
	DefaultMaxBytes = 256 * model.MiB
	// maxUnwritten bounds the memory for segments that wait for the disk.
	maxUnwritten = 8 * model.MiB
	// closeWait leaves a daemon that is stopping the time to save what matters more.
	closeWait = 5 * time.Second
)

// Config is what a store needs.
type Config struct {
	StateDir string
	// MaxBytes bounds the files; zero is the default.
	MaxBytes    model.Bytes
	MaxServices int
	Log         *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	config Config
	dir    string
	// files holds the names of the segments on disk. It belongs to the writer while one runs.
	files  map[string]bool
	writer sync.WaitGroup

	// mu is never held across I/O.
	mu       sync.Mutex
	recorder *trend.Recorder
	// segments lists those that should be kept. The writer makes the directory match it.
	segments []trend.Segment
	// step is the start of the latest step for which Due returned true.
	step time.Time
	// dirty is set while the directory may differ from segments. writingSince is zero while no writer runs.
	dirty        bool
	writingSince time.Time
	closed       bool
	health       health
}

// Open carries on from the segments on disk. It cannot fail: any trouble is among Problems.
func Open(config Config) *Store {
	config.MaxBytes = cmp.Or(config.MaxBytes, DefaultMaxBytes)
	s := &Store{config: config, dir: filepath.Join(config.StateDir, DirName), files: map[string]bool{}, health: health{unreadable: map[string]bool{}}}
	s.segments = s.list()
	s.recorder = trend.NewRecorder(config.MaxServices, s.segments)
	s.read(trend.Unrolled(s.segments), s.recorder.Replay)
	return s
}

// Due returns true once in each step of the finest tier. That caller should then call Add.
func (s *Store) Due(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.step
	s.step = now.Truncate(trend.Every)
	return !s.step.Equal(last)
}

// Add takes one sample of each service, and does not wait for the disk.
func (s *Store) Add(now time.Time, samples map[string]trend.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	dropped := s.recorder.Dropped()
	s.keep(s.recorder.Add(now, samples))
	if s.recorder.Dropped() > dropped {
		s.health.crowdedAt = now
	}
}

// keep adds segments, drops the old ones that they displace, and starts the writer. So a write that has
// failed is tried again at the next segment, within 30 s. The caller holds mu.
func (s *Store) keep(complete []trend.Segment) {
	if len(complete) == 0 {
		return
	}
	var overBound, unwritten int
	s.segments = trend.Retain(append(s.segments, complete...))
	s.segments, overBound = trend.Fit(s.segments, int64(s.config.MaxBytes), trend.Segment.DiskBytes)
	if s.health.failure != nil || !s.writingSince.IsZero() {
		s.segments, unwritten = trend.Fit(s.segments, int64(maxUnwritten), unwrittenBytes)
	}
	s.health.overBound += int64(overBound)
	s.health.unwritten += int64(unwritten)

	s.dirty = s.dirty || overBound > 0 || s.health.failure != nil || slices.ContainsFunc(complete, func(s trend.Segment) bool { return s.Tier.Stored() })
	if s.dirty && s.writingSince.IsZero() {
		s.writingSince = time.Now()
		s.writer.Go(s.write)
	}
}

func unwrittenBytes(s trend.Segment) int64 {
	if s.Data == nil {
		return 0
	}
	return s.DiskBytes()
}

// Chart returns a finished query for one service's points and attainment.
func (s *Store) Chart(now time.Time, within trend.Range, service string) *trend.Query {
	s.mu.Lock()
	q := s.recorder.Chart(now, within, s.segments, service)
	s.mu.Unlock()
	s.read(q.Segments, q.Read)
	return q
}

// Attainments returns the attainment of each service that had an SLO in a range.
func (s *Store) Attainments(now time.Time, within trend.Range) map[string]trend.Attainment {
	s.mu.Lock()
	q := s.recorder.Attainments(now, within, s.segments)
	s.mu.Unlock()
	s.read(q.Segments, q.Read)
	return q.Attainment()
}

// Wait returns once the writer has nothing to do, or has failed. It must not run at the same time as Add.
func (s *Store) Wait() { s.writer.Wait() }

// Close writes the samples that are only in memory, unless the disk takes longer than closeWait. Later ones are ignored.
func (s *Store) Close() { s.closeBy(time.After(closeWait)) }

func (s *Store) closeBy(deadline <-chan time.Time) {
	s.mu.Lock()
	s.closed = true
	s.keep(s.recorder.Flush())
	s.mu.Unlock()
	written := make(chan struct{})
	go func() { s.Wait(); close(written) }()
	select {
	case <-written:
	case <-deadline:
		s.config.Log.Warn("gave up waiting for the disk, so the charts lose their latest points", "path", s.dir)
	}
}
