package coordinator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

// memoryRisks names the containers that an order may get OOM-killed. name is as in a pause.
func (c *Coordinator) memoryRisks(nodes []node, name string, freeze advice.Freeze) (warnings []string) {
	for container := range containersOn(nodes) {
		if !goesBy(container, name) {
			continue
		}
		if risk := freeze.Risk(container, c.ledger.held(container.Service)); risk != "" {
			warnings = append(warnings, risk)
		}
	}
	slices.Sort(warnings)
	return warnings
}

// goesBy reports whether a pause of this name covers a container.
func goesBy(c *model.ContainerReport, name string) bool {
	return name == "" || name == c.Service || name == c.ShortName || name == c.Name
}

func (c *Coordinator) servePauseRisks(r *http.Request) (api.PauseRisks, error) {
	query := r.URL.Query()
	restore, err := strconv.ParseBool(cmp.Or(query.Get("restore"), "false"))
	if err != nil {
		return api.PauseRisks{}, badRequest("restore: want true or false")
	}
	name, err := c.pauseName(query.Get("service"))
	if err != nil {
		return api.PauseRisks{}, err
	}
	only := query.Get("node")
	nodes := slices.DeleteFunc(c.liveNodes(), func(n node) bool { return only != "" && n.Node != only })
	return api.PauseRisks{Warnings: api.List(c.memoryRisks(nodes, name, advice.Freeze{Restore: restore}))}, nil
}
