package learn

import (
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/replicas"
)

// Meters follows the load of each service that has the label trimtab.replicas.max. A standby does so too, and can
// then scale as soon as it acts. It is safe for concurrent use.
type Meters struct {
	scaler      *Scaler
	maxServices int

	mu     sync.Mutex
	meters map[string]*replicas.Meter
	// onNode lists the followed services of each node's latest report, so that a meter hears when its last replica there goes.
	onNode map[string][]string
	ticked time.Time
}

// NewMeters takes diagnoses from the scaler, and follows at most maxServices.
func NewMeters(scaler *Scaler, maxServices int) *Meters {
	return &Meters{scaler: scaler, maxServices: maxServices, meters: map[string]*replicas.Meter{}, onNode: map[string][]string{}}
}

// Observe takes in a report.
func (m *Meters) Observe(now time.Time, report *model.Report, observed state.Observed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	byService := map[string][]*model.ContainerReport{}
	for i := range report.Containers {
		c := &report.Containers[i]
		if m.meters[c.Service] == nil && c.Labels.ReplicasMax.Known() && len(m.meters) < m.maxServices {
			m.meters[c.Service] = &replicas.Meter{}
		}
		if m.meters[c.Service] != nil {
			byService[c.Service] = append(byService[c.Service], c)
		}
	}
	for service, containers := range byService {
		m.meters[service].Observe(now, report, containers, observed.Readings)
	}
	for _, service := range m.onNode[report.Node] {
		if meter := m.meters[service]; meter != nil && byService[service] == nil {
			meter.Observe(now, report, nil, nil)
		}
	}
	if m.onNode[report.Node] = slices.Collect(maps.Keys(byService)); len(byService) == 0 {
		delete(m.onNode, report.Node)
	}

	if now.Sub(m.ticked) < time.Second/2 {
		return
	}
	m.ticked = now
	for service, meter := range m.meters {
		if meter.Tick(now, m.scaler.Status(now, service).Diagnosis); meter.Empty(now) {
			delete(m.meters, service)
		}
	}
}

// Measure returns what is known of a service's load.
func (m *Meters) Measure(now time.Time, service string) replicas.Measurement {
	m.mu.Lock()
	defer m.mu.Unlock()
	if meter := m.meters[service]; meter != nil {
		return meter.Measure(now)
	}
	return replicas.Measurement{}
}
