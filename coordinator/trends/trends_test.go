package trends

import (
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/trend"
)

var update = flag.Bool("update", false, "write testdata/v1, which must never change once it is released")

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a store with a clock of its own.
type fixture struct {
	*Store
	t   *testing.T
	now time.Time
}

func open(t *testing.T, bound model.Bytes) *fixture {
	f := &fixture{t: t, now: noon}
	f.Store = Open(Config{StateDir: t.TempDir(), MaxBytes: bound, MaxServices: 100, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { f.Close() })
	return f
}

// crash opens the directory again, with no Close.
func (f *fixture) crash() {
	f.Wait()
	f.Store = Open(f.config)
}

// run samples some services each minute. Their names are 0, 1 and so on, and they miss their SLOs.
func (f *fixture) run(length time.Duration, services int) {
	for end := f.now.Add(length); f.now.Before(end); f.now = f.now.Add(time.Minute) {
		samples := map[string]trend.Sample{}
		for n := range services {
			use := trend.Amounts{Used: model.Some(float64(n) + float64(f.now.Minute())/7)}
			samples[strconv.Itoa(n)] = trend.Sample{Reading: trend.Reading{CPU: use, Memory: use}, Verdict: trend.Missed}
		}
		f.Add(f.now, samples)
	}
}

// minutes returns how many of a service's samples a month's chart has.
func (f *fixture) minutes(service string) int {
	found := f.Chart(f.now, trend.Range{From: f.now.Add(-trend.Longest), To: f.now}, service)
	return int(found.Attainment()[service].MissedSeconds / trend.Every.Seconds())
}

func (f *fixture) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(f.dir, pattern))
	must(f.t, err)
	return paths
}

func (f *fixture) diskUse() (used model.Bytes) {
	for _, path := range f.glob("*") {
		var stat syscall.Stat_t
		must(f.t, syscall.Stat(path, &stat))
		used += model.Bytes(stat.Blocks * 512)
	}
	return used
}

func (f *fixture) hasProblem(words string) bool {
	problems := f.Problems()
	return len(problems) == 1 && problems[0].Code == model.ProblemState && strings.Contains(problems[0].Message, words)
}

func TestAStopLosesNothingAndACrashFiveMinutes(t *testing.T) {
	f := open(t, 0)
	f.run(7*time.Hour+3*time.Minute, 2)
	f.Close()
	f.crash()
	if got := f.minutes("1"); got != 7*60+3 {
		t.Errorf("after a stop there are %d minutes", got)
	}
	f.run(6*time.Minute, 2)
	f.crash()
	if got := f.minutes("1"); got != 7*60+5 || len(f.Problems()) > 0 {
		t.Errorf("after a crash there are %d minutes, and the problems %v", got, f.Problems())
	}
}

func TestTheFilesStayInsideTheBound(t *testing.T) {
	const bound = 256 * model.KiB
	f := open(t, bound)
	for range 4 * 24 {
		f.run(time.Hour, 20)
		f.Wait()
		if used := f.diskUse(); used > bound {
			t.Fatalf("at %v the files take %v", f.now, used)
		}
	}
	if got := f.minutes("7"); got != 4*24*60 || f.health.overBound == 0 {
		t.Errorf("%d minutes are left, after %d segments were dropped", got, f.health.overBound)
	}
	f.config.MaxBytes = bound / 4
	f.crash()
	f.run(2*time.Minute, 20)
	f.Wait()
	if used, got := f.diskUse(), f.minutes("7"); used > bound/4 || got < 12*60 {
		t.Errorf("under a lower bound the files take %v, and hold %d minutes", used, got)
	}
}

func TestAFullDiskIsReportedAndCaughtUpWith(t *testing.T) {
	f := open(t, 0)
	must(t, os.MkdirAll(f.dir, 0o700))
	f.run(time.Minute, 1)
	for range 60 {
		must(t, os.RemoveAll(filepath.Join(f.dir, partialName)))
		must(t, os.Symlink("/dev/full", filepath.Join(f.dir, partialName)))
		f.run(time.Minute, 1)
		f.Wait()
	}
	if !f.hasProblem("no space left") || f.minutes("0") != 61 {
		t.Errorf("got %d minutes, and the problems %v", f.minutes("0"), f.Problems())
	}
	f.run(time.Minute, 1)
	f.Close()
	if len(f.Problems()) > 0 {
		t.Errorf("with room again, the problems are %v", f.Problems())
	}
	if f.crash(); f.minutes("0") != 62 {
		t.Errorf("%d minutes reached the disk", f.minutes("0"))
	}
}

func TestAHungDiskHoldsUpNoSampleOrStopAndTakesBoundedMemory(t *testing.T) {
	f := open(t, 0)
	// Opening a FIFO blocks until it has a reader.
	fifo := filepath.Join(f.dir, partialName)
	must(t, os.MkdirAll(f.dir, 0o700))
	must(t, syscall.Mkfifo(fifo, 0o600))
	f.run(time.Hour, 1)
	f.mu.Lock()
	f.keep([]trend.Segment{{Sequence: 1 << 40, Tier: 1, Size: int64(maxUnwritten), Data: []byte{0}}})
	f.writingSince = f.writingSince.Add(-slowWrite)
	var waiting int64
	for _, s := range f.segments {
		waiting += unwrittenBytes(s)
	}
	f.mu.Unlock()
	if waiting > int64(maxUnwritten) || f.minutes("0") != 60 {
		t.Errorf("%d bytes wait, and the chart has %d minutes", waiting, f.minutes("0"))
	}
	f.closeBy(time.After(0))
	_, err := os.ReadFile(fifo)
	must(t, err)
}

func TestDamageCostsOnlyWhatItTouches(t *testing.T) {
	f := open(t, 0)
	f.run(24*time.Hour, 2)
	f.Close()
	files := f.glob("*-tier3-*")
	data, err := os.ReadFile(files[1])
	must(t, err)
	data[len(data)-1]++
	must(t, os.WriteFile(files[1], data, 0o600))
	must(t, os.Truncate(files[len(files)-1], 0)) // as after a power cut
	newer := filepath.Join(f.dir, "00000001-tier1-0-300.v2")
	must(t, os.WriteFile(newer, nil, 0o600))

	f.crash()
	if first, second := f.minutes("0"), f.minutes("1"); first != 24*60 || second != 19*60 || !f.hasProblem(files[1]) {
		t.Errorf("got %d and %d minutes, and the problems %v", first, second, f.Problems())
	}
	f.run(time.Hour, 2)
	f.Wait()
	if len(f.glob("*.v2")) != 1 {
		t.Error("the file of a later release was deleted")
	}
	must(t, os.RemoveAll(f.dir))
	f.run(10*time.Minute, 2)
	if f.Wait(); len(f.glob("*.v1")) == 0 {
		t.Error("a directory that was deleted is not made again")
	}
}

func TestTheFirstFormatStillOpens(t *testing.T) {
	f := open(t, 0)
	if *update {
		f.run(3*time.Minute, 2)
		f.Close()
		must(t, os.CopyFS("testdata/v1", os.DirFS(f.dir)))
	} else {
		must(t, os.CopyFS(f.dir, os.DirFS("testdata/v1")))
	}
	f.crash()
	now := noon.Add(time.Hour)
	points, _ := f.Chart(now, trend.Range{From: noon, To: now}, "1").Points()
	if len(points) != 3 || !points[0].Time.Equal(noon) || points[0].Peak.Memory.Used != model.Some(1.0) || points[2].MissedSeconds != 2 {
		t.Errorf("got %+v", points)
	}
}
