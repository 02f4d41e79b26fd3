package store

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
)

// bucketHolds says, for each bucket of the store, what its records are and what follows from losing some.
var bucketHolds = map[Bucket]struct{ records, effect string }{
	metaBucket: {"records of pauses and pins", "Set again any pause or pin that `trimtab status` no longer lists"},
	History:    {"changes in the history", "`trimtab history` skips them"},
	Profiles:   {"request types", "They will be learned again"},
	Usage:      {"services' records of use", "`trimtab recommend` starts afresh on those services"},
	Scaler:     {"scaler's windows, baselines and models", "They will be learned again"},

	Notifications: {"queues of notifications", "`trimtab incidents` lists what they held"},
	Incidents:     {"incidents", "`trimtab incidents` skips them"},
}

var buckets = slices.Sorted(maps.Keys(bucketHolds))

// lossReason is a label of the metric.
type lossReason string

const (
	// damaged records could not be read back.
	damaged lossReason = "damaged"
	// unencodable records could not be stored, as when one holds a NaN.
	unencodable lossReason = "unencodable"
)

var lossReasons = []lossReason{damaged, unencodable}

// loss is a number of records, and what was wrong with the last.
type loss struct {
	count int
	cause error
}

type lossKind struct {
	bucket Bucket
	reason lossReason
}

// losses counts the records that the store has lost since it was opened.
type losses struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	kinds map[lossKind]loss
}

// note logs only the first loss of each kind, since a value that cannot be stored may be offered every second.
func (l *losses) note(bucket Bucket, reason lossReason, more loss) {
	l.mu.Lock()
	kind := lossKind{bucket, reason}
	before := l.kinds[kind].count
	l.kinds[kind] = loss{before + more.count, more.cause}
	l.mu.Unlock()
	if before == 0 {
		l.log.Warn(l.describe(kind, more))
	}
}

func (l *losses) of(bucket Bucket, reason lossReason) loss {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.kinds[lossKind{bucket, reason}]
}

// NoteUnencodable counts a record that its owner could not encode, as when it holds a NaN.
func (s *Store) NoteUnencodable(bucket Bucket, err error) {
	s.losses.note(bucket, unencodable, loss{1, err})
}

// Lost returns how many of a bucket's records have been lost since the store was opened.
func (s *Store) Lost(bucket Bucket) (count int64) {
	for _, reason := range lossReasons {
		count += int64(s.losses.of(bucket, reason).count)
	}
	return count
}

func (l *losses) describe(kind lossKind, lost loss) string {
	holds := bucketHolds[kind.bucket]
	if kind.reason == unencodable {
		return fmt.Sprintf("%d of the %s could not be stored in %s (%.200v)", lost.count, holds.records, l.path, lost.cause)
	}
	return fmt.Sprintf("%d of the %s in %s could not be read (%.200v). %s", lost.count, holds.records, l.path, lost.cause, holds.effect)
}

func (l *losses) problems() (problems []model.Problem) {
	for _, bucket := range buckets {
		for _, reason := range lossReasons {
			if lost := l.of(bucket, reason); lost.count > 0 {
				problems = append(problems, model.Problem{Code: model.ProblemState, Message: l.describe(lossKind{bucket, reason}, lost)})
			}
		}
	}
	return problems
}

var (
	lostRecords = prometheus.NewDesc("trimtab_coordinator_store_lost_records_total",
		"Records of the coordinator's store that could not be read back or stored.", []string{"bucket", "reason"}, nil)
	failedWrites = prometheus.NewDesc("trimtab_coordinator_store_failures_total", "Failed writes of the coordinator's store.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Store) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect implements prometheus.Collector.
func (s *Store) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(failedWrites, prometheus.CounterValue, float64(s.failures.Load()))
	for _, bucket := range buckets {
		for _, reason := range lossReasons {
			out <- prometheus.MustNewConstMetric(lostRecords, prometheus.CounterValue, float64(s.losses.of(bucket, reason).count), string(bucket), string(reason))
		}
	}
}
