package e2e

import (
	"fmt"
	"os"
	"time"

	"trimtab/test/testenv"
)

// givenIdleCPU is eventually for what Trimtab does only with CPU to spare. On a
// machine that others keep busy it is right to do nothing, so only the time in
// which most of a core stood idle counts towards a failure.
func (h *host) givenIdleCPU(what string, check func() error) {
	h.t.Helper()
	const (
		enoughChances = 45 * time.Second
		longestWait   = 4 * time.Minute
	)
	var chances time.Duration
	for began := time.Now(); ; {
		from, idleBefore := time.Now(), h.idleTime()
		err := check()
		if err == nil {
			return
		}
		time.Sleep(250 * time.Millisecond)
		if elapsed := time.Since(from); h.idleTime()-idleBefore > elapsed*3/4 {
			chances += elapsed
		}
		if chances > enoughChances {
			h.t.Fatalf("gave up waiting until %s, with CPU to spare: %v", what, err)
		}
		if time.Since(began) > longestWait {
			testenv.Skip(h.t, "needs idle CPU to see that "+what)
		}
	}
}

// idleTime is summed over CPUs.
func (h *host) idleTime() time.Duration {
	h.t.Helper()
	text, err := os.ReadFile("/proc/uptime")
	h.must(err)
	var up, idle float64
	_, err = fmt.Sscan(string(text), &up, &idle)
	h.must(err)
	return time.Duration(idle * float64(time.Second))
}
