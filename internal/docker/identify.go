package docker

import (
	"strings"

	"trimtab/model"
)

// identify tells from a container's name and labels which service it is a replica of.
// A container that is no replica is a service of its own.
func identify(id, name string, labels map[string]string) model.Container {
	c := model.Container{ID: id, Name: name, Service: name, ShortName: name, Labels: model.OwnLabels(labels)}
	swarm, task := labels["com.docker.swarm.service.name"], labels["com.docker.swarm.task.name"]
	project, service := labels["com.docker.compose.project"], labels["com.docker.compose.service"]
	switch {
	// An image committed from a task passes the task's labels on.
	case swarm != "" && (task == "" || task == name):
		c.SwarmTask, c.Service, c.ShortName = true, swarm, swarm
		if stack := labels["com.docker.stack.namespace"]; stack != "" {
			c.ShortName = strings.TrimPrefix(swarm, stack+"_")
		}
	case strings.EqualFold(labels["com.docker.compose.oneoff"], "true"):
		c.OneOff, c.Labels = true, c.Labels.ForOneOff()
	// An image that Compose built passes on its project, service and version, but no replica's number.
	case labels["com.docker.compose.version"] != "" && labels["com.docker.compose.container-number"] == "":
	case project != "" && service != "":
		c.Service, c.ShortName = project+"_"+service, service
	}
	c.Name, c.Service, c.ShortName = model.BoundName(c.Name), model.BoundName(c.Service), model.BoundName(c.ShortName)
	return c
}
