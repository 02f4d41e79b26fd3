package daemon

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAnUnreadLogBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		q := newLogQueue(w)
		for range 2 * queuedLogLines {
			_, _ = q.Write([]byte("line\n"))
		}
		q.flush()
		if dropped := q.dropped.Load(); dropped < queuedLogLines-1 {
			t.Errorf("%d lines counted as dropped", dropped)
		}
		r.Close()
		q.flush()
	})
}

func TestTheLogIsWholeAtExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		q := newLogQueue(&out)
		line := []byte("one\n")
		_, _ = q.Write(line)
		copy(line, "two") // slog reuses its buffers
		_, _ = q.Write(line)
		if q.flush(); out.String() != "one\ntwo\n" {
			t.Errorf("got %q", out.String())
		}
	})
}
