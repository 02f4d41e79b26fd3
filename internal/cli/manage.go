package cli

import (
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/compose"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/manage"
)

// Managed writes the outcome of `manage`, and the labels as the service's file would have them.
func Managed(p *term.Page, r api.Managed) {
	switch {
	case !r.Applied:
		p.Line("Ordered new labels for %s.", r.Service)
	case r.Enabled:
		p.Line("Managing %s, with no restart.", r.Service)
	default:
		p.Line("Changed the labels of %s, which is not managed.", r.Service)
	}
	writeUnconfirmed(p, r.Receipt)
	p.Table("  ", labelRows(r.Labels))
	writeWarnings(p, r.Warnings)

	set := setByManage(r.Labels)
	if len(set) == 0 {
		return
	}
	p.Gap()
	p.Line("These labels outlive redeploys. To have them in your file too, add:")
	p.Verbatim("\n" + compose.LabelsYAML(r.ShortName, r.Swarm, set))
}

// Unmanaged writes the outcome of `unmanage`.
func Unmanaged(p *term.Page, r api.Managed) {
	switch {
	case !r.Applied:
		p.Line("Ordered %s to be unmanaged.", r.Service)
	case len(r.Warnings) > 0:
		p.Line("%s is not managed.", r.Service)
	default:
		p.Line("%s is not managed, and has its original limits.", r.Service)
	}
	writeUnconfirmed(p, r.Receipt)
	if len(setByManage(r.Labels)) > 0 {
		p.Line("Its own labels opt it in, so trimtab.enable=false now overrides them.")
		p.Line("Undo that with `%s`.", manage.UndoOverride(r.Service))
	}
	writeWarnings(p, r.Warnings)
}

// writeLabels lists the labels of the services on which `manage` has set any, with a row for each of their sources.
func writeLabels(p *term.Page, services []api.ServiceLabels) {
	if len(services) == 0 {
		return
	}
	rows := [][]string{{"SERVICE", "LABELS FROM", "VALUES"}}
	for _, s := range services {
		name := s.Service
		for _, source := range []manage.Source{manage.FromManage, manage.FromService, manage.FromContainer} {
			var values []string
			for _, l := range s.Labels {
				if l.Source == source {
					values = append(values, assignment(l))
				}
			}
			if len(values) > 0 {
				rows, name = append(rows, []string{name, string(source), strings.Join(values, " ")}), ""
			}
		}
	}
	p.Gap()
	p.Table("", rows)
}

// assignment spells a label as `manage` takes it.
func assignment(l manage.Label) string { return strings.TrimPrefix(l.Key, "trimtab.") + "=" + l.Value }

func labelRows(labels []manage.Label) (rows [][]string) {
	origins := map[manage.Source]string{
		manage.FromContainer: "from the container", manage.FromService: "from the Swarm service", manage.FromManage: "from `trimtab manage`",
	}
	for _, l := range labels {
		origin := origins[l.Source]
		if l.Overrides != "" {
			origin += ", in place of " + l.Overrides
		}
		rows = append(rows, []string{assignment(l), origin})
	}
	return rows
}

func setByManage(labels []manage.Label) model.RawLabels {
	set := model.RawLabels{}
	for _, l := range labels {
		if l.Source == manage.FromManage {
			set[l.Key] = l.Value
		}
	}
	return set
}
