package scaler

import (
	"maps"
	"testing"
	"time"
)

func TestAStandbyMovesNothingAndCarriesOnFromItsLeader(t *testing.T) {
	leader, standby := newSim(t, Config{Policy: Evidence}), newSim(t, Config{Policy: Evidence})
	led, watched := leader.add("web", "slo=100ms"), standby.add("web", "slo=100ms")
	led.cpu, watched.cpu = 0.4, 0.4
	standby.Follow(standby.now, nil)
	leader.run(time.Minute)
	standby.run(time.Minute)
	if d := standby.of(watched).Diagnosis; len(standby.Kept()) > 0 || !d.Trouble || len(standby.History()) == 0 {
		t.Fatalf("the standby has the baselines %v after %+v", standby.Kept(), d)
	}

	standby.Follow(standby.now, leader.Kept())
	standby.run(time.Minute)
	if !maps.Equal(standby.Kept(), leader.Kept()) || watched.quota() != 0.5 {
		t.Fatalf("the standby has %v, and the leader %v", standby.Kept(), leader.Kept())
	}
	standby.Lead()
	watched.cpu = 0.9
	standby.until("it steps on from there", func() bool { return watched.quota() > 0.9 })

	if standby.Follow(standby.now, nil); len(standby.Kept()) > 0 {
		t.Errorf("once deposed, it keeps %v", standby.Kept())
	}
}
