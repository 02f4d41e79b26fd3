package learn

import (
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"trimtab/coordinator/store"
	"trimtab/model"
)

func TestARecordOfUseThatCannotBeStoredIsCountedAndCostsOnlyItself(t *testing.T) {
	config := store.Config{Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	open := func() (*store.Store, *Usage) {
		s, _, err := store.Open(config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { s.Close() })
		return s, NewUsage(s, 10)
	}
	s, u := open()
	used := model.Some(model.Usage{CPU: 0.25, Memory: 64 * model.MiB})
	u.Observe(time.Now(), &model.Report{Containers: []model.ContainerReport{{Service: "web", Usage: used}, {Service: "db", Usage: used}}}, nil)
	u.uses["db"].Hour.Sum = model.Cores(math.NaN())
	u.Save(time.Now())
	if problems := s.Problems(); len(problems) != 1 || !strings.Contains(problems[0].Message, "1 of the services' records of use could not be stored") {
		t.Errorf("the problems are %v", problems)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, u = open(); len(u.uses) != 1 {
		t.Errorf("after a restart the uses are %v", u.uses)
	}
}
