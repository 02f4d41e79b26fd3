package store

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"trimtab/coordinator/state"
	"trimtab/model"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) (*Store, state.Durable) {
	t.Helper()
	s, durable, err := Open(Config{Dir: dir, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s, durable
}

func TestEntriesThatComeAndGoWhileAWriteHangsLeaveNothingBehind(t *testing.T) {
	s, _ := open(t, t.TempDir())
	s.Save(state.Durable{Revision: 1}, nil)
	s.Flush()
	// bbolt allows one writer, so the store's next write lasts until this transaction ends.
	hang, err := s.file.db.Begin(true)
	must(t, err)
	defer func() { must(t, hang.Rollback()) }()
	s.Save(state.Durable{Revision: 2}, nil)

	for i := range 200 {
		s.SaveEntries(Scaler, map[Key][]byte{{'x', byte(i)}: {1}})
		s.SaveEntries(Scaler, map[Key][]byte{{'x', byte(i)}: nil})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The writer may have taken one entry just before it hung, whose deletion then has to wait.
	if got := len(s.queued); got != len(s.inFlight) || got > 1 {
		t.Errorf("the queue grew to %d entries", got)
	}
}

func TestChangesOfADiskCapAreSyncedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := open(t, t.TempDir())
		capped := []state.Record{{Action: model.Action{Decision: model.Decision{Rule: model.RuleCap}}}}
		save := func(revision int, records []state.Record) manifest {
			s.Save(state.Durable{Revision: revision}, records)
			s.awaitWriter()
			return s.stored
		}
		before := save(1, nil)
		for range 150 {
			save(1, capped)
			time.Sleep(time.Second)
		}
		if writes := s.stored.Writes - before.Writes; writes != 2 {
			t.Errorf("150 changes in 150 s took %d writes, want 2", writes)
		}
		if got := save(2, capped); got.Revision != 2 || got.LastRecord != 151 {
			t.Errorf("a pin or a pause left revision %d and %d records on disk", got.Revision, got.LastRecord)
		}
		save(2, capped)
		if s.Flush(); s.stored.LastRecord != 152 {
			t.Errorf("a stop left %d records on disk", s.stored.LastRecord)
		}
	})
}

func TestEntriesThatCanWaitAreSyncedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := open(t, t.TempDir())
		s.Save(state.Durable{Revision: 1}, nil)
		s.awaitWriter()
		before := s.stored.Writes
		for i := range byte(30) {
			s.SaveEntriesLater(Scaler, map[Key][]byte{{i}: {i}})
			s.SaveEntries(Scaler, nil)
			s.awaitWriter()
			time.Sleep(5 * time.Second)
		}
		if writes := s.stored.Writes - before; writes != 2 {
			t.Errorf("30 entries in 150 s took %d writes, want 2", writes)
		}
		s.SaveEntries(Scaler, map[Key][]byte{{30}: {30}})
		if s.awaitWriter(); s.stored.Entries[Scaler] != 31 {
			t.Errorf("an entry that cannot wait left %d on disk", s.stored.Entries[Scaler])
		}
		s.SaveEntriesLater(Scaler, map[Key][]byte{{31}: {31}})
		if s.Flush(); s.stored.Entries[Scaler] != 32 {
			t.Errorf("a stop left %d entries on disk", s.stored.Entries[Scaler])
		}
	})
}

// stalledLog is a log on a disk that hangs.
type stalledLog struct{ entered, release chan struct{} }

func (l stalledLog) Write(p []byte) (int, error) {
	l.entered <- struct{}{}
	<-l.release
	return len(p), nil
}

func TestNothingWaitsWhileAFailedWriteIsLogged(t *testing.T) {
	log := stalledLog{make(chan struct{}), make(chan struct{})}
	s, _, err := Open(Config{Dir: filepath.Join(t.TempDir(), "missing"), Log: slog.New(slog.NewTextHandler(log, nil))})
	must(t, err)
	s.Save(state.Durable{Revision: 1}, nil)
	<-log.entered
	if s.mu.TryLock() {
		s.mu.Unlock()
	} else {
		t.Error("the lock that each report needs is held while the log is written")
	}
	close(log.release)
	must(t, s.Close())
}

func TestAStoreThatIsRewrittenWhileItsLockIsAwaitedIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		path := filepath.Join(dir, FileName)
		old, err := lockFile(path)
		must(t, err)
		second := make(chan error)
		go func() {
			_, err := lockFile(path)
			second <- err
		}()
		synctest.Wait()

		rewritten, err := (&Store{config: Config{Dir: dir, OpenDB: bbolt.Open}, path: path}).createFile(batch{})
		must(t, err)
		must(t, old.Close())
		if err := <-second; !errors.Is(err, ErrInUse) {
			t.Errorf("the second coordinator got %v, want %v", err, ErrInUse)
		}
		must(t, rewritten.close())
	})
}
