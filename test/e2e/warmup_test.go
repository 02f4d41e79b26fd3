package e2e

import (
	"sync"
	"testing"
)

// Two tests that must run alone begin by waiting half a minute, at next to no load. They wait together, and
// the tests that race a ramp of memory, which need a prompt agent but little CPU, run one by one meanwhile.
func TestAloneAfterAWarmUp(t *testing.T) {
	overlap(t, "ALateStageOfTheTwinIsHealed", aLateStageOfTheTwinIsHealed, func() {
		overlap(t, "QuietSpell", quietSpell, func() {
			t.Run("MemoryGrowsAheadOfARamp", memoryGrowsAheadOfARamp)
			t.Run("LeakDiesAtItsCeilingAlone", leakDiesAtItsCeilingAlone)
			t.Run("OutgrownMemoryStays", outgrownMemoryStays)
		})
	})
}

// overlap runs a subtest, which calls meanwhile where it would otherwise wait. If the subtest is
// not selected, or ends before that point, overlap calls meanwhile itself.
func overlap(t *testing.T, name string, test func(t *testing.T, meanwhile func()), meanwhile func()) {
	once := sync.OnceFunc(meanwhile)
	t.Run(name, func(t *testing.T) { test(t, once) })
	once()
}
