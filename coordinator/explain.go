package coordinator

import (
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/explain"
)

// explainedActions is how many actions an explanation lists.
const explainedActions = 5

func (c *Coordinator) explain(name string) (api.Explanation, error) {
	v := c.view()
	target, err := v.status().Find(name)
	if err != nil {
		return api.Explanation{}, err
	}
	records := c.latest(target.Name, v.now.Add(-explain.Recent), maxHistory)

	answer := api.Explanation{Service: target.Service, Containers: target.Containers, Actions: describeLast(records, explainedActions)}
	service := v.services[target.Service]
	evidence := explain.Evidence{SLO: service.slo, Latency: service.Measurement, Strays: v.strays, Past: service.shortage,
		Share: service.share, Late: v.learned.Late[target.Service], Waiting: v.learned.Waiting[target.Service]}
	answer.Scaler = c.scaling.standing(v.now, target.Service)
	evidence.Scaler = answer.Scaler
	if d := answer.Scaler.Diagnosis; d != nil {
		evidence.CalleeLate = v.learned.Late[d.Callee]
	}
	for _, r := range records {
		evidence.Actions = append(evidence.Actions, r.Action)
	}
	for _, container := range v.instances() {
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
	if k, killed := v.kills()[target.Service]; killed {
		evidence.SinceKill = model.Some(k.age)
	}
	verdict := explain.Judge(v.now, evidence)
	answer.Cause, answer.Reason, answer.Scaler.Diagnosis = verdict.Cause, verdict.Reason, verdict.Diagnosis
	answer.Culprit = verdict.Culprit
	if d := answer.Scaler.Diagnosis; d != nil && verdict.Cause == model.CauseDownstream {
		answer.Callee = d.Callee
	}
	return answer, nil
}
