package synthetic

import (
	"runtime"
	"testing"
	"time"
)

func TestBurnTakesCPUTime(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := ThreadTime()
	Burn(t.Context(), 20*time.Millisecond)
	if used := ThreadTime() - before; used < 20*time.Millisecond {
		t.Errorf("used %v of 20ms", used)
	}
}
