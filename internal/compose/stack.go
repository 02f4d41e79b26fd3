package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/consts"
	"github.com/compose-spec/compose-go/v2/types"

	"trimtab/model"
	"trimtab/model/placement"
)

// placeable is what a placement has to know of a service.
type placeable struct {
	Base     inherited `yaml:"x-inherited"`
	Profiles []string  `yaml:"profiles"`
	Ports    []port    `yaml:"ports"`
	Volumes  []mount   `yaml:"volumes"`
	Deploy   struct {
		Mode      string    `yaml:"mode"`
		Replicas  ref       `yaml:"replicas"`
		Resources resources `yaml:"resources"`
		Placement struct {
			Constraints []ref `yaml:"constraints"`
			Preferences []struct {
				Spread string `yaml:"spread"`
			} `yaml:"preferences"`
			MaxPerNode ref `yaml:"max_replicas_per_node"`
		} `yaml:"placement"`
	} `yaml:"deploy"`
}

// port and mount each have a target, by which the loader merges them.
type port struct {
	Target    string `yaml:"target"`
	Published string `yaml:"published"`
	Protocol  string `yaml:"protocol"`
	Mode      string `yaml:"mode"`
}

type mount struct {
	Source string `yaml:"source"`
	Target string `yaml:"target"`
}

type volume struct {
	Driver  string `yaml:"driver"`
	Options struct {
		Type string `yaml:"type"`
	} `yaml:"driver_opts"`
}

type stackFile struct {
	Services map[string]placeable `yaml:"services"`
	Volumes  map[string]volume    `yaml:"volumes"`
}

// Stack is a stack that is to be placed.
type Stack struct {
	*project
	stackFile
}

// ReadStack reads what a stack's files ask of Swarm. It leaves out a service with
// profiles unless COMPOSE_PROFILES enables one, as `docker compose config` does.
func ReadStack(in Input) (Stack, error) {
	p, file, err := load[stackFile](in)
	if err != nil {
		return Stack{}, err
	}
	enabled := strings.FieldsFunc(p.lookup.get(consts.ComposeProfiles), func(r rune) bool { return r == ',' || r == ' ' })
	for name, s := range file.Services {
		if !(types.ServiceConfig{Profiles: s.Profiles}).HasProfile(enabled) {
			delete(file.Services, name)
		}
	}
	return Stack{p, file}, nil
}

// Specs returns the services under the names that they get in a stack.
func (st Stack) Specs(stack string) ([]placement.Spec, error) {
	var specs []placement.Spec
	for _, name := range inOrder(st.project, st.Services) {
		s := st.service(name, st.Services[name].Base)
		spec := s.spec(st.Services[name])
		if err := s.firstFault("a placement has to know that"); err != nil {
			return nil, err
		}
		spec.Name, spec.Storage = stack+"_"+name, st.storage(st.Services[name].Volumes)
		specs = append(specs, spec)
	}
	return specs, nil
}

func (s *service) spec(p placeable) placement.Spec {
	amounts := func(r *resource) placement.Resources {
		return placement.Resources{CPU: model.Cores(s.amount(r.CPUs, number, wantCores)), Memory: model.Bytes(s.amount(r.Memory, size, wantSize))}
	}
	reserved, rules := cmp.Or(p.Deploy.Resources.Reservations, &resource{}), p.Deploy.Placement
	spec := placement.Spec{Replicas: 1, Reserved: amounts(reserved), Limits: amounts(cmp.Or(p.Deploy.Resources.Limits, &resource{}))}
	if p.Deploy.Replicas != "" {
		spec.Replicas = int(s.amount(p.Deploy.Replicas, number, wantWhole))
	}
	if mode := strings.ToLower(p.Deploy.Mode); mode != "" && mode != "replicated" {
		spec.Fixed = fmt.Sprintf("its mode is %.40s", mode)
	}
	if reserved.Generic != "" {
		spec.Fixed = "it reserves generic resources"
	}

	spec.Rules.MaxPerNode = int(s.amount(rules.MaxPerNode, number, wantWhole))
	for _, r := range rules.Constraints {
		if v, ok := s.value(r); ok {
			spec.Rules.Constraints = append(spec.Rules.Constraints, v.text)
		}
	}
	for _, preference := range rules.Preferences {
		spec.Rules.Spread = append(spec.Rules.Spread, preference.Spread)
	}
	for _, port := range p.Ports {
		if port.Mode == "host" && port.Published != "" {
			spec.Rules.HostPorts = append(spec.Rules.HostPorts, port.Published+"/"+cmp.Or(port.Protocol, "tcp"))
		}
	}
	return spec
}

// storage looks only for a local volume, since other mounts do not keep a task from starting anywhere.
func (st Stack) storage(mounts []mount) placement.Storage {
	for _, m := range mounts {
		if v, declared := st.Volumes[m.Source]; declared && placement.VolumeIsLocal(v.Driver, v.Options.Type) {
			return placement.LocalVolume
		}
	}
	return placement.Stateless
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
func (st Stack) Placed(stack string, first placement.Initial) ([]byte, error) {
	services := mappingNode()
	head := st.heading(fmt.Sprintf("First placement for the stack %+q", stack)) +
		"# Its constraints also keep tasks from failing over. Once they run, deploy again without it, which restarts none.\n"
	for _, name := range inOrder(st.project, st.Services) {
		at := slices.IndexFunc(first.Services, func(s placement.Assignment) bool { return s.Service == stack+"_"+name })
		if at < 0 {
			continue
		}
		start := first.Services[at]
		if head += fmt.Sprintf("#   %+q: %+q\n", name, start.Reason); len(start.Constraints) > 0 {
			var c confined
			c.Deploy.Placement.Constraints = start.Constraints
			if _, err := putService(services, name, c); err != nil {
				return nil, err
			}
		}
	}
	return st.encode(head, services)
}
