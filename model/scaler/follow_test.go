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
	if d := standby.of(watched).Diagnosis; len(standby.SharedBaselines()) > 0 || !d.Trouble || len(standby.History()) == 0 {
		t.Fatalf("the standby has the baselines %v after %+v", standby.SharedBaselines(), d)
	}

	standby.Follow(standby.now, leader.SharedBaselines())
	standby.run(time.Minute)
	if !maps.Equal(standby.SharedBaselines(), leader.SharedBaselines()) || watched.quota() != 0.5 {
		t.Fatalf("the standby has %v, and the leader %v", standby.SharedBaselines(), leader.SharedBaselines())
	}
	standby.Lead()
	watched.cpu = 0.9
	standby.until("it steps on from there", func() bool { return watched.quota() > 0.9 })

	if standby.Follow(standby.now, nil); len(standby.SharedBaselines()) > 0 {
		t.Errorf("once deposed, it keeps %v", standby.SharedBaselines())
	}
}
