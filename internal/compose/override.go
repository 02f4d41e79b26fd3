package compose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
	"trimtab/model/advice"
)

// limited is what an override of its limits has to know of a service.
type limited struct {
	shortLimits
	Base           inherited `yaml:"x-inherited"`
	MemswapLimit   ref       `yaml:"memswap_limit"`
	MemReservation given     `yaml:"mem_reservation"`
	PidsLimit      given     `yaml:"pids_limit"`
	Deploy         struct {
		Resources resources `yaml:"resources"`
	} `yaml:"deploy"`
}

// Base is a Compose project or a stack whose limits will be overridden.
type Base struct {
	*project
	services map[string]limited
}

// ReadBase reads the limits that a project declares.
func ReadBase(in Input) (Base, error) {
	p, merged, err := load[struct {
		Services map[string]limited `yaml:"services"`
	}](in)
	return Base{p, merged.Services}, err
}

// Override returns a file that applies the advice on one project's services. An
// empty project is worked out as Compose does.
//
// It follows the base in its version and in how each limit is spelled, since
// `docker stack deploy` refuses a second version, and Compose a second spelling.
func (b Base) Override(project string, advised []advice.Service) ([]byte, error) {
	project = cmp.Or(project, b.name)
	if err := b.checkRunning(project, advised); err != nil {
		return nil, err
	}
	services := mappingNode()
	for _, name := range inOrder(b.project, b.services) {
		at := slices.IndexFunc(advised, func(a advice.Service) bool { return a.ShortName == name && projectOf(a) == project })
		if at < 0 || advised[at].Confidence == advice.None {
			continue
		}
		a, s := advised[at], b.service(name, b.services[name].Base)
		key, err := putService(services, name, s.resize(b.services[name], a))
		if err := cmp.Or(err, s.firstFault("an override has to know that limit")); err != nil {
			return nil, err
		}
		key.HeadComment = fmt.Sprintf("Confidence: %s\nCPU: %s\nMemory: %s", a.Confidence, a.CPU.Reason, a.Memory.Reason)
		// The SLO is only a comment. It is the operator's to choose, and a label here would hide one that a base file gains later.
		if label, suggested := a.SLO.Label.Get(); suggested {
			key.HeadComment += fmt.Sprintf("\nSLO: %s; consider the label trimtab.slo=%s", a.SLO.Reason, label)
		}
	}
	if len(services.Content) == 0 {
		return nil, fmt.Errorf("no service of %q has been watched for a minute yet; ask again then", project)
	}
	return b.encode(b.heading(fmt.Sprintf("Limits that Trimtab recommends for %+q", project)), services)
}

// putService adds a service to an override, and returns its key, which can take a comment.
func putService[Service resized | confined](services *yaml.Node, name string, service Service) (*yaml.Node, error) {
	var key, value yaml.Node
	services.Content = append(services.Content, &key, &value)
	return &key, cmp.Or(key.Encode(name), value.Encode(service))
}

// heading is the comment that starts an override file. It names every file that must come before it.
func (p *project) heading(title string) string {
	var files []string
	for _, file := range p.files {
		files = append(files, strconv.QuoteToASCII(file))
	}
	text := fmt.Sprintf("# %s. Deploy this after %s.\n", title, strings.Join(files, " and "))
	for _, include := range p.unread {
		text += fmt.Sprintf("# It leaves out the services that %+q includes, which could not be read here.\n", include)
	}
	return text
}

// encode writes an override file in the project's version of the format.
func (p *project) encode(head string, services *yaml.Node) ([]byte, error) {
	var file any = services
	if !p.version1 {
		file = struct {
			Version  string     `yaml:"version,omitempty"`
			Services *yaml.Node `yaml:"services"`
		}{p.version, services}
	}
	var text strings.Builder
	text.WriteString(head)
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := cmp.Or(encoder.Encode(file), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write the override: %w", err)
	}
	return []byte(text.String()), nil
}

// projectOf is empty for a container that neither Compose nor a stack started.
func projectOf(a advice.Service) string {
	return strings.TrimSuffix(strings.TrimSuffix(a.Service, a.ShortName), "_")
}

// checkRunning fails unless the project runs one of the files' services. It never guesses
// another project: many have a service called web, so a lone match proves nothing.
func (b Base) checkRunning(project string, advised []advice.Service) error {
	var fitting []string
	for _, a := range advised {
		_, declared := b.services[a.ShortName]
		if p := projectOf(a); p != "" && declared && !slices.Contains(fitting, p) {
			fitting = append(fitting, p)
		}
	}
	switch {
	case len(fitting) == 0:
		return fmt.Errorf("no service of %s is running under Compose or in a stack", b.files[0])
	case !slices.Contains(fitting, project):
		return fmt.Errorf("no project or stack %.80q runs a service of %s; give --project, one of %.80q", project, b.files[0], fitting)
	}
	return nil
}

// resized holds both of Compose's spellings: the short keys, and those under deploy.
type resized struct {
	CPUs           float64 `yaml:"cpus,omitempty"`
	CPUQuota       int64   `yaml:"cpu_quota,omitempty"`
	MemLimit       string  `yaml:"mem_limit,omitempty"`
	MemswapLimit   string  `yaml:"memswap_limit,omitempty"`
	MemReservation string  `yaml:"mem_reservation,omitempty"`
	Deploy         struct {
		Resources struct {
			Limits       amounts `yaml:"limits,omitempty"`
			Reservations amounts `yaml:"reservations,omitempty"`
		} `yaml:"resources,omitempty"`
	} `yaml:"deploy,omitempty"`
}

type amounts struct {
	CPUs   string `yaml:"cpus,omitempty"`
	Memory string `yaml:"memory,omitempty"`
}

// resize spells advice as the service spells its limits. Version 2 has only the short
// keys, and version 1 lacks cpus and mem_reservation too.
func (s *service) resize(l limited, a advice.Service) (r resized) {
	long := l.Deploy.Resources
	short := s.version1 || strings.HasPrefix(s.version, "2") || cmp.Or(l.CPUs, l.CPUQuota, l.MemLimit) != "" || cmp.Or(l.MemReservation, l.PidsLimit) != ""
	// Limits that stay are written too, since an earlier override may have set them.
	base, cpu, memory := s.declared(l.shortLimits, long), a.CPU.Limit.Or(0), a.Memory.Limit.Or(0)
	if !a.MayCutMemory() && !base.Memory.Below(a.Memory.Limit) {
		memory = 0 // the file may allow more than the running container has
	}

	// Docker refuses cpus beside a quota or a period.
	if s.version1 || cmp.Or(l.CPUQuota, l.CPUPeriod) != "" {
		r.CPUQuota, cpu = int64(math.Round(float64(cpu)*s.period(l.shortLimits))), 0
	}
	// memswap_limit includes the memory limit, so it has to change with it.
	if both := model.Bytes(s.amount(l.MemswapLimit, size, wantSize)); both > 0 && memory > 0 {
		r.MemswapLimit = spellSize(memory + max(both-base.Memory.Or(both), 0))
	}
	if short {
		r.CPUs, r.MemLimit = float64(cpu), spellSize(memory)
	}
	if short && !s.version1 {
		r.MemReservation = spellSize(a.Memory.Reservation.Or(0))
	}
	if !short || long.Limits != nil {
		r.Deploy.Resources.Limits = amounts{spellCores(cpu), spellSize(memory)}
	}
	if !short || long.Reservations != nil {
		r.Deploy.Resources.Reservations = amounts{spellCores(a.CPU.Reservation.Or(0)), spellSize(a.Memory.Reservation.Or(0))}
	}
	return r
}

func spellCores(c model.Cores) string {
	if c == 0 {
		return ""
	}
	return strconv.FormatFloat(float64(c), 'f', -1, 64)
}

func spellSize(b model.Bytes) string {
	switch {
	case b == 0:
		return ""
	case b%model.MiB == 0:
		return fmt.Sprintf("%dm", b/model.MiB)
	}
	return fmt.Sprintf("%db", b)
}
