// Package bandwidth decides network bandwidth limits. They are fixed ceilings that follow the trimtab.net labels.
package bandwidth

import (
	"slices"

	"trimtab/model"
)

// classIDMajor makes the net_cls class ids 10:1 for gold to 10:4 for batch.
const classIDMajor = 0x10 << 16

// Container is what Decide reads of a running container.
type Container struct {
	Info   *model.Container
	Labels *model.Labels
	// Original is what was in force before Trimtab, and Current what is now.
	Original, Current *model.Limits
	// Active allows decisions on every knob that is not Pinned.
	Active bool
	Pinned []model.Knob
}

// Decide returns the changes that bring a container in line with its labels. A shared
// network namespace is never shaped, since the ceiling would bind other containers too.
func Decide(host *model.Host, c Container) (decisions []model.Decision) {
	want := *c.Original
	if !c.Info.SharedNetwork {
		want.Egress, want.Ingress = c.Labels.Egress, c.Labels.Ingress
	}
	// A class id that was set already belongs to the operator's own tc rules.
	if want.ClassID == 0 && (c.Labels.Egress.Limited() || c.Labels.Ingress.Limited()) {
		want.ClassID = classIDMajor | uint32(c.Labels.Class.Rank())
	}
	if !c.Active || want.Egress == c.Current.Egress && want.Ingress == c.Current.Ingress && want.ClassID == c.Current.ClassID {
		return nil
	}
	follow := func(k model.Knob, needs model.Control, labelled bool, label string) {
		d := model.Decision{Container: c.Info.ID, Knob: k, From: *c.Current, To: c.Current.With(k, want), Rule: model.RuleLabel, Cause: model.CauseNone, Reason: label}
		if !labelled {
			d.Rule, d.Reason = model.RuleRestore, "no label asks for it, or its network is shared"
		}
		if d.To != d.From && host.Has(needs) && !slices.Contains(c.Pinned, k) {
			decisions = append(decisions, d)
		}
	}
	follow(model.KnobEgress, model.ControlEgress, want.Egress.Limited(), "trimtab.net.egress")
	follow(model.KnobIngress, model.ControlIngress, want.Ingress.Limited(), "trimtab.net.ingress")
	follow(model.KnobClassID, model.ControlClassID, want.ClassID != c.Original.ClassID, "class "+string(c.Labels.Class))
	return decisions
}
