package triage

import (
	"cmp"
	"slices"

	"trimtab/model"
	"trimtab/model/incident"
)

// assessNodes describes the nodes that do not report, and the problems of those that do. A silent node is critical
// only if it has an open incident, which one that was stopped or drained on purpose does not.
func (in *Input) assessNodes() (all []Finding) {
	if !slices.ContainsFunc(in.Nodes, func(n Node) bool { return !n.Silent.Known() }) {
		all = append(all, Finding{Severity: Critical, Code: CodeNoAgent, What: "No agent is reporting",
			Why: "the daemon is starting, or no agent reaches it", Step: doctor, harm: true})
	}
	lost := map[string]bool{}
	for _, one := range in.Incidents {
		back := slices.ContainsFunc(in.Nodes, func(n Node) bool { return n.Name == one.Node && !n.Silent.Known() })
		if one.Kind == incident.NodeGone && one.Open() && !back {
			all, lost[one.Node] = append(all, silentNode(Critical, one.Node, "is gone", ago(in.Now.Sub(one.Began)))), true
		}
	}
	for _, n := range in.Nodes {
		if silent, gone := n.Silent.Get(); gone && !lost[n.Name] {
			all = append(all, silentNode(Warning, n.Name, "does not report", ago(silent)))
		}
		all = append(all, hostFindings(n.Name, n.Problems)...)
	}
	return all
}

func silentNode(severity Severity, name, what, lastReport string) Finding {
	return Finding{Severity: severity, Code: string(incident.NodeGone), Node: name, What: "The node " + name + " " + what,
		Why:  "its agent last reported " + lastReport + ", so nothing is known of its containers",
		Step: Step{"run this on " + name, doctor.Command}, harm: true}
}

// hostFindings describes the problems of a node or, if node is empty, of the coordinators and gateways.
func hostFindings(node string, problems []model.Problem) (all []Finding) {
	for _, p := range problems {
		m := meaningOf(p.Code)
		f := Finding{Severity: m.severity, Code: string(p.Code), Node: node, What: "Trimtab " + m.what, Why: p.Message, Step: doctor, harm: m.harm}
		if node != "" {
			f.What, f.Advice = "Trimtab on "+node+" "+m.what, "run this on "+node
		}
		f.Step = cmp.Or(hostSteps[p.Code], f.Step)
		all = append(all, f)
	}
	return all
}
