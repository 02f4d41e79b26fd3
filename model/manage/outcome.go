package manage

import (
	"slices"

	"trimtab/model"
	"trimtab/model/internal/shell"
)

// NotFollowing says why a container whose agent has the new labels is not as they ask. It is empty if it is.
func NotFollowing(c *model.ContainerReport, mode model.Mode, enabled bool) string {
	bad := slices.IndexFunc(c.Problems, func(p model.Problem) bool { return p.Code == model.ProblemBadLabel })
	switch {
	case !enabled && c.Managed:
		return "is still managed; `" + shell.Command("trimtab manage", c.Service) + " enable=false` overrides its own labels"
	case !enabled:
		return ""
	case bad >= 0:
		return "has a bad " + c.Problems[bad].Message
	case !c.Managed:
		return "cannot be managed; `" + shell.Command("trimtab explain", c.Service) + "` says why"
	case c.Paused:
		return "keeps its limits for now, since it is paused"
	case mode == model.ModeDryRun:
		return "keeps its limits, since this is a dry run"
	}
	return ""
}

// UndoOverride returns the command that lets a service's own labels opt it in again after `unmanage`.
func UndoOverride(service string) string {
	return shell.Command("trimtab manage --unset enable", service)
}
