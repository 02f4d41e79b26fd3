package diagnose

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"trimtab/model"
)

func TestCacheThatIsNeverReadAgainIsNoShortage(t *testing.T) {
	for refaults, want := range map[model.Optional[float64]]model.Cause{model.Some(0.0): model.CauseNone, model.Some(1e6): model.CauseMemory, {}: model.CauseMemory} {
		k := Resources{MemoryLimit: model.LimitOf(32 * model.MiB), Charged: 32 * model.MiB, MemoryPressure: model.Some(0.2), Refaults: refaults}
		if got, _ := k.WorstShortage(); got != want {
			t.Errorf("with refaults of %v the cause is %s", refaults, got)
		}
	}
}

func TestMadeUpPeersHideNoSlowCallee(t *testing.T) {
	var sum Tally
	for i := range 100 {
		sum.addCall(&model.Span{Peer: fmt.Sprint(i), Duration: model.Some(time.Millisecond)})
	}
	if sum.addCall(&model.Span{Peer: "db", Duration: model.Some(time.Second)}); slices.MaxFunc(sum.peers, byWeight).name != "db" || len(sum.peers) != maxPeers {
		t.Errorf("the peers are %v", sum.peers)
	}
}
