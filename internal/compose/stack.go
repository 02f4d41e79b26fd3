package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
	"trimtab/model/placement"
)

// Specs returns what a stack file asks of Swarm, under the names that its services get in that stack.
func (b Base) Specs(stack string) ([]placement.Spec, error) {
	var specs []placement.Spec
	volumes := b.mapping(b.top.get("volumes"))
	for _, e := range b.mapping(b.top.get("services")) {
		s := &service{document: b.document, entry: e, keys: b.mapping(e)}
		spec := s.spec(volumes)
		if len(s.findings) > 0 {
			s.fail(s.findings[0].Line, s.findings[0].Message+"; a placement has to know that")
		}
		spec.Name = stack + "_" + e.key
		specs = append(specs, spec)
	}
	return specs, b.err
}

func (s *service) spec(volumes mapping) placement.Spec {
	const whole = "a whole number, such as 2"
	deploy := s.mapping(s.keys.get("deploy"))
	resources, rules := s.mapping(deploy.get("resources")), s.mapping(deploy.get("placement"))
	amounts := func(key string) placement.Resources {
		m := s.mapping(resources.get(key))
		return placement.Resources{CPU: model.Cores(s.amount(m.get("cpus"), number, cores)), Memory: model.Bytes(s.amount(m.get("memory"), size, bytes))}
	}
	spec := placement.Spec{Replicas: 1, Reserved: amounts("reservations"), Limits: amounts("limits"), Storage: s.storage(volumes)}
	if e := deploy.get("replicas"); e.present() {
		spec.Replicas = int(s.amount(e, number, whole))
	}
	if mode := strings.ToLower(s.setting(deploy, "mode")); mode != "" && mode != "replicated" {
		spec.Fixed = fmt.Sprintf("its mode is %.40s", mode)
	}
	if s.mapping(resources.get("reservations")).get("generic_resources").present() {
		spec.Fixed = "it reserves generic resources"
	}

	spec.Rules.MaxPerNode = int(s.amount(rules.get("max_replicas_per_node"), number, whole))
	for _, e := range s.list(rules.get("constraints")) {
		if text, err := s.text(e.value); s.usable(e.line, "", err) {
			spec.Rules.Constraints = append(spec.Rules.Constraints, text)
		}
	}
	for _, e := range s.list(rules.get("preferences")) {
		spec.Rules.Spread = append(spec.Rules.Spread, s.setting(s.mapping(e), "spread"))
	}
	for _, e := range s.list(s.keys.get("ports")) {
		if e.value.Kind != yaml.MappingNode {
			continue // the short form always goes through the routing mesh
		}
		if port := s.mapping(e); s.setting(port, "mode") == "host" && s.setting(port, "published") != "" {
			spec.Rules.HostPorts = append(spec.Rules.HostPorts, s.setting(port, "published")+"/"+cmp.Or(s.setting(port, "protocol"), "tcp"))
		}
	}
	return spec
}

// storage looks only for a local volume, since other mounts do not keep a task from starting anywhere.
func (s *service) storage(volumes mapping) placement.Storage {
	for _, e := range s.list(s.keys.get("volumes")) {
		var source string
		if e.value.Kind == yaml.MappingNode {
			source = s.setting(s.mapping(e), "source")
		} else if text, err := s.text(e.value); s.usable(e.line, "", err) {
			source, _, _ = strings.Cut(text, ":")
		}
		if declared := volumes.get(source); declared.value != nil {
			volume := s.mapping(declared)
			if placement.VolumeIsLocal(s.setting(volume, "driver"), s.setting(s.mapping(volume.get("driver_opts")), "type")) {
				return placement.LocalVolume
			}
		}
	}
	return placement.Stateless
}

// list returns the items under an entry, each under the entry's key.
func (d *document) list(e entry) (items []entry) {
	if !e.present() {
		return nil
	}
	if e.value.Kind != yaml.SequenceNode {
		d.fail(e.line, fmt.Sprintf(`%.80q: want lines of "- value" under it`, e.key))
		return nil
	}
	for _, item := range e.value.Content {
		items = append(items, entry{e.key, item.Line, d.visit(item)})
	}
	return items
}

type confined struct {
	Deploy struct {
		Placement struct {
			Constraints []string `yaml:"constraints"`
		} `yaml:"placement"`
	} `yaml:"deploy"`
}

// Placed returns an override that starts a stack's services where first says.
// `docker stack deploy` adds its constraints to the base's own.
func (b Base) Placed(stack string, first placement.First) ([]byte, error) {
	file := override{Version: b.setting(b.top, "version"), Services: yaml.Node{Kind: yaml.MappingNode}}
	head := fmt.Sprintf("# First placement for the stack %+q. Deploy this after %+q.\n", stack, b.name) +
		"# Its constraints also keep tasks from failing over. Once they run, deploy again without it, which restarts none.\n"
	for _, e := range b.mapping(b.top.get("services")) {
		at := slices.IndexFunc(first.Services, func(s placement.Start) bool { return s.Service == stack+"_"+e.key })
		if at < 0 {
			continue
		}
		start := first.Services[at]
		if head += fmt.Sprintf("#   %+q: %+q\n", e.key, start.Reason); len(start.Constraints) > 0 {
			var c confined
			c.Deploy.Placement.Constraints = start.Constraints
			var key, value yaml.Node
			if err := cmp.Or(key.Encode(e.key), value.Encode(c)); err != nil {
				return nil, err
			}
			file.Services.Content = append(file.Services.Content, &key, &value)
		}
	}
	return file.encode(head)
}
