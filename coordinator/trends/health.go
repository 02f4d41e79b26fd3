package trends

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
)

const (
	// shownFor is how long a loss stays a problem.
	shownFor = time.Hour
	// slowWrite is the time after which a write in progress is a problem.
	slowWrite = time.Minute
	// maxUnreadable bounds the names that are remembered, so that each file is reported once.
	maxUnreadable = 1000

	problemServiceLimit model.ProblemCode = "trend-limit"
)

// health is what has gone wrong in a store.
type health struct {
	// failure is set while writes fail.
	failure error
	// unreadable holds the files that could not be read. damage describes the latest, which was found at damagedAt.
	unreadable map[string]bool
	damage     string
	damagedAt  time.Time
	// crowdedAt is when a service last lost samples because of MaxServices.
	crowdedAt time.Time
	// These count the segments that were lost to MaxBytes, to maxUnwritten and to damage.
	overBound, unwritten, damaged int64
	boundLogged                   bool
}

func (s *Store) noteUnreadable(path string, err error) {
	message := fmt.Sprintf("cannot read all of %s: %v. The charts have a gap there; check the disk", path, err)
	s.mu.Lock()
	h := &s.health
	first := !h.unreadable[path]
	if first {
		if len(h.unreadable) >= maxUnreadable {
			clear(h.unreadable)
		}
		h.unreadable[path], h.damage, h.damagedAt = true, message, time.Now()
		h.damaged++
	}
	s.mu.Unlock()
	if first {
		s.config.Log.Warn(message)
	}
}

// noteWrite logs when writes begin or cease to fail, and when the bound is first reached. It logs
// outside mu, since the log may be on the disk that hangs.
func (s *Store) noteWrite(err error) {
	s.mu.Lock()
	before := s.health
	s.health.failure, s.health.boundLogged = err, before.overBound > 0
	s.mu.Unlock()
	if err != nil && before.failure == nil {
		s.config.Log.Warn(s.cannotWrite(err))
	} else if err == nil && before.failure != nil {
		s.config.Log.Info("the trends can be written again", "path", s.dir)
	}
	if before.overBound > 0 && !before.boundLogged {
		s.config.Log.Warn("the trends have reached --max-trend-bytes, so old charts lose their detail, and then their oldest days", "bound", s.config.MaxBytes)
	}
}

func (s *Store) cannotWrite(err error) string {
	return fmt.Sprintf("cannot write to %s: %v. Until it can be written, new points of the charts will not survive a restart", s.dir, err)
}

// Problems tells of a disk that fails or is slow, of damage, and of services that did not fit.
func (s *Store) Problems() (problems []model.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(code model.ProblemCode, message string) {
		problems = append(problems, model.Problem{Code: code, Message: message})
	}
	if s.health.failure != nil {
		add(model.ProblemState, s.cannotWrite(s.health.failure))
	}
	if took := time.Since(s.writingSince); !s.writingSince.IsZero() && took >= slowWrite {
		add(model.ProblemState, fmt.Sprintf("a write to %s has taken %v so far. New points of the charts wait in memory", s.dir, took.Round(time.Second)))
	}
	if time.Since(s.health.damagedAt) < shownFor {
		add(model.ProblemState, s.health.damage)
	}
	if time.Since(s.health.crowdedAt) < shownFor {
		add(problemServiceLimit, fmt.Sprintf("more than %d services have run lately, so the least busy have gaps in their charts; raise --max-services", s.config.MaxServices))
	}
	return problems
}

var (
	diskBytes    = prometheus.NewDesc("trimtab_coordinator_trend_bytes", "Disk space that the trends take.", nil, nil)
	lostSegments = prometheus.NewDesc("trimtab_coordinator_trend_lost_segments_total",
		"Files of the trends that were deleted early, never written or found damaged.", []string{"reason"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Store) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect implements prometheus.Collector.
func (s *Store) Collect(out chan<- prometheus.Metric) {
	s.mu.Lock()
	h, used := s.health, int64(0)
	for _, segment := range s.segments {
		used += segment.DiskBytes() - unwrittenBytes(segment)
	}
	s.mu.Unlock()
	out <- prometheus.MustNewConstMetric(diskBytes, prometheus.GaugeValue, float64(used))
	for reason, count := range map[string]int64{"bound": h.overBound, "unwritten": h.unwritten, "damaged": h.damaged} {
		out <- prometheus.MustNewConstMetric(lostSegments, prometheus.CounterValue, float64(count), reason)
	}
}
