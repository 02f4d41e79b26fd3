package memory

import (
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/advice"
)

func TestAPeakOfOneTickReachesTheAdvice(t *testing.T) {
	for _, label := range []string{"enable=true", "enable=false"} {
		for _, limit := range []model.Bytes{0, model.GiB} {
			for spikeAt := 30; spikeAt < 40; spikeAt++ {
				s := newSim(t, 1)
				g, use := s.add(0, limit, label), advice.Use{}
				for tick := range 100 {
					if g.held = 100 * mib; tick == spikeAt {
						g.held = 300 * mib
					}
					if s.tick(); tick%20 == 0 { // every other report is lost
						use.Observe(s.now, &model.ContainerReport{Usage: g.Usage(s.now)})
					}
				}
				between(t, "the peak", use.Days[0].Unreclaimable, 300*mib, 300*mib)
				s.run(time.Second)
				between(t, "the peak in a later report", g.Usage(s.now).Or(model.Usage{}).UnreclaimablePeak, 0, 0)
			}
		}
	}
}
