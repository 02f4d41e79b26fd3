package view

import (
	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/incident"
)

// explainedActions is how many actions an explanation lists.
const explainedActions = 5

// Explain says how a service or container is doing, why, and what was last changed.
func (v *Views) Explain(name string) (api.Explanation, error) {
	snap, learned := v.State.Snapshot(), v.Profiler.Snapshot()
	target, err := find(snap, name)
	if err != nil {
		down, unstarted := v.Recorder.Unstarted()[name]
		if !unstarted {
			return api.Explanation{}, err
		}
		return api.Explanation{Service: name, Cause: model.CauseNone, Reason: down.Summary,
			Scaler: v.Scaler.Status(snap.Now, name), Containers: []api.Container{}, Actions: []api.Action{}}, nil
	}
	records := v.latest(target.Name, snap.Now.Add(-diagnose.RecentRaise), store.MaxHistory)

	answer := api.Explanation{Service: target.Service, Containers: target.Containers, Actions: describeLast(records, explainedActions)}
	service := snap.Services[target.Service]
	evidence := diagnose.Evidence{SLO: service.SLO, Latency: service.Measurement, Strays: snap.Strays, Past: service.Shortage,
		Share: service.Share, Late: learned.Late[target.Service], Waiting: learned.Waiting[target.Service]}
	answer.Scaler = v.Scaler.Status(snap.Now, target.Service)
	evidence.Diagnosis, evidence.Predicts = answer.Scaler.Diagnosis, answer.Scaler.Policy.Predicts()
	if d := answer.Scaler.Diagnosis; d != nil {
		evidence.CalleeLate = learned.Late[d.Callee]
	}
	for _, w := range snap.Waiters[target.Service] {
		evidence.Callers = append(evidence.Callers, v.Scaler.Status(snap.Now, w.Service).Diagnosis)
	}
	for _, r := range records {
		evidence.Actions = append(evidence.Actions, r.Action)
	}
	for _, container := range instancesOf(snap) {
		switch {
		case container.Service != target.Name && container.Name != target.Name, container.State == api.StateUnknown:
			continue
		case container.State == model.StateRunning:
			evidence.Containers = append(evidence.Containers, container.ContainerReport)
		default:
			evidence.Stopped = append(evidence.Stopped, container.StoppedContainer)
		}
		answer.DryRun = answer.DryRun || container.node.Mode == model.ModeDryRun
	}
	if k, killed := killsOf(snap)[target.Service]; killed {
		evidence.SinceKill = model.Some(k.age)
	}
	var callee string
	for _, miss := range v.Recorder.Select(func(i *incident.Incident) bool {
		return i.Service == target.Service && i.Open() && i.Kind == incident.SLOMiss
	}) {
		evidence.Miss = diagnose.Explanation{Cause: miss.Cause, Reason: miss.Summary, Culprit: miss.Culprit}
		if miss.Cause == model.CauseDownstream {
			callee, evidence.Miss.Culprit = miss.Culprit, ""
		}
	}
	verdict := diagnose.Explain(snap.Now, evidence)
	answer.Cause, answer.Reason, answer.Scaler.Diagnosis = verdict.Cause, verdict.Reason, verdict.Diagnosis
	answer.Culprit, answer.Also = verdict.Culprit, verdict.Also
	if d := answer.Scaler.Diagnosis; d != nil && d.Callee != "" {
		callee = d.Callee
	}
	if verdict.Cause == model.CauseDownstream {
		answer.Callee = callee
	}
	for _, r := range v.Scaling.Replicas() {
		if r.Service == target.Service {
			answer.Replicas = &r
		}
	}
	return answer, nil
}
