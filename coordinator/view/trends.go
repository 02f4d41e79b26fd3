package view

import (
	"maps"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/trend"
)

// Samples returns one for each service that runs or should run, and one for the sum of the managed containers.
func Samples(snap *state.Snapshot, outages []incident.Incident) map[string]trend.Sample {
	zero := trend.Amounts{Used: model.Some(0.0), Limit: model.Some(0.0), Declared: model.Some(0.0)}
	samples, all := map[string]trend.Sample{}, trend.Reading{CPU: zero, Memory: zero}
	for n := range snap.Live() {
		for i := range n.Containers {
			c := &n.Containers[i]
			s, seen := samples[c.Service]
			if !seen {
				s = sampleRequests(snap.Services[c.Service])
				s.CPU, s.Memory = zero, zero
			}
			cpu, memory := amountsOf(cpuOf(c)), amountsOf(memoryOf(c))
			s.CPU, s.Memory, s.Replicas = s.CPU.Plus(cpu), s.Memory.Plus(memory), model.Some(s.Replicas.Or(0)+1)
			samples[c.Service] = s
			if c.Managed && cpu.Declared.Known() {
				all.CPU = all.CPU.Plus(cpu)
			}
			if c.Managed && memory.Declared.Known() {
				all.Memory = all.Memory.Plus(memory)
			}
		}
	}
	sampleFailed(snap, samples)
	sampleOutages(snap.Now, outages, samples)
	samples[trend.Sum] = trend.Sample{Reading: all}
	return samples
}

func sampleRequests(service state.Service) trend.Sample {
	l, _ := describeLatency(service).Get()
	s := trend.Sample{Reading: trend.Reading{ObservedMS: l.ObservedMS, TargetMS: l.TargetMS}, Verdict: trend.Judge(service.SLO, service.Measurement)}
	// Requests that are too few to judge an SLO by still have a latency, and a starved service may answer very few.
	if p99, known := service.Traffic.P99.Get(); known && !s.ObservedMS.Known() && service.MeasuredAt.Quantile == 0.99 {
		s.ObservedMS = milliseconds(p99)
	}
	if service.Traffic.Source != "" {
		s.Rate, s.ErrorRate = model.Some(service.Traffic.Rate), model.Some(service.Traffic.ErrorRate())
	}
	return s
}

// sampleFailed adds the services that have failed, and have no container left running. They miss any SLO that they have.
func sampleFailed(snap *state.Snapshot, samples map[string]trend.Sample) {
	for n := range snap.Live() {
		for i := range n.Stopped {
			c := &n.Stopped[i]
			_, runs := snap.Services[c.Service]
			if wanted, inSwarm := snap.Replicas[c.Service]; runs || c.State == model.StateStopped || inSwarm && wanted == 0 {
				continue
			}
			s := trend.Sample{Reading: trend.Reading{Replicas: model.Some(0.0)}}
			if slo, set := c.Labels.SLO.Get(); set {
				s.TargetMS, s.Verdict = milliseconds(slo.Target), trend.Missed
			}
			samples[c.Service] = s
		}
	}
}

// sampleOutages does the same for the services that no agent lists: one that failed over an hour ago, or never started.
func sampleOutages(now time.Time, outages []incident.Incident, samples map[string]trend.Sample) {
	for _, outage := range outages {
		// An incident stays open while its host is silent. A standby hears of its progress once a minute.
		known := now.Sub(outage.Seen) < 2*time.Minute
		if _, sampled := samples[outage.Service]; !sampled && known && outage.Impact.TargetMS > 0 {
			samples[outage.Service] = trend.Sample{
				Reading: trend.Reading{Replicas: model.Some(0.0), TargetMS: model.Some(outage.Impact.TargetMS)}, Verdict: trend.Missed,
			}
		}
	}
}

type amount interface {
	model.Quantity
	model.Cores | model.Bytes
}

func amountsOf[T amount](r api.Resource[T]) trend.Amounts {
	number := func(x T, known bool) model.Optional[float64] {
		if !known {
			return model.Optional[float64]{}
		}
		return model.Some(float64(x))
	}
	return trend.Amounts{Used: number(r.Used.Get()), Limit: number(r.Limit.Get()), Declared: number(r.Declared.Get())}
}

// Trend returns one service's series, or the sum of the managed ones if name is empty.
// A service that no longer runs is still found, by its full name.
func (v *Views) Trend(now time.Time, name string, within trend.Range) (api.Trend, error) {
	name, unknown := v.fullName(name)
	found := v.Trends.Chart(now, within, name)
	points, step := found.Points()
	if len(points) == 0 && unknown != nil {
		return api.Trend{}, unknown
	}
	answer := api.Trend{Service: name, Now: now, From: within.From, To: within.To, StepSeconds: step.Seconds(), Points: points}
	if a, hadSLO := found.Attainment()[name]; hadSLO {
		answer.Attainment = model.Some(a)
	}
	return answer, nil
}

// Attainments says how well each SLO was met in a range.
func (v *Views) Attainments(now time.Time, within trend.Range) api.Attainments {
	all := v.Trends.Attainments(now, within)
	answer := api.Attainments{From: within.From, To: within.To, Services: []api.Attainment{}}
	for _, service := range slices.Sorted(maps.Keys(all)) {
		answer.Services = append(answer.Services, api.Attainment{Service: service, Attainment: all[service]})
	}
	return answer
}
