package compose

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"trimtab/internal/config"
	"trimtab/model"
	"trimtab/model/advice"
)

// Base is a Compose or stack file that an override will be laid over.
type Base struct {
	*document
	top mapping
}

// ReadBase reads a file of at most limit bytes.
func ReadBase(r io.Reader, name string, limit model.Bytes, lookup func(string) (string, bool)) (Base, error) {
	root, err := config.ReadYAML(r, name, limit)
	if err != nil {
		return Base{}, err
	}
	d := &document{name: name, lookup: lookup}
	b := Base{d, d.mapping(entry{value: root})}
	if !b.top.get("services").present() {
		d.fail(0, `it has no "services"; `+giveMerged)
	}
	return b, d.err
}

const giveMerged = "pipe in the whole from `docker compose config`, and give - for the file"

// Override returns a file that applies the advice on one project's services. An
// empty project is worked out as Compose does.
//
// It follows the base in its version and in how each limit is spelled, since
// `docker stack deploy` refuses a second version, and Compose a second spelling.
func (b Base) Override(project string, advised []advice.Service) ([]byte, error) {
	declared := b.mapping(b.top.get("services"))
	if b.err != nil {
		return nil, b.err
	}
	project, err := b.choose(project, declared, advised)
	if err != nil {
		return nil, err
	}
	file := override{Version: b.setting(b.top, "version"), Services: yaml.Node{Kind: yaml.MappingNode}}
	for _, e := range declared {
		at := slices.IndexFunc(advised, func(a advice.Service) bool { return a.ShortName == e.key && projectOf(a) == project })
		if at < 0 || advised[at].Confidence == advice.None {
			continue
		}
		s := &service{document: b.document, entry: e, keys: b.mapping(e)}
		var key, value yaml.Node
		if err := cmp.Or(key.Encode(e.key), value.Encode(s.resize(advised[at], strings.HasPrefix(file.Version, "2"))), b.err); err != nil {
			return nil, err
		}
		key.HeadComment = fmt.Sprintf("Confidence: %s\nCPU: %s\nMemory: %s", advised[at].Confidence, advised[at].CPU.Reason, advised[at].Memory.Reason)
		file.Services.Content = append(file.Services.Content, &key, &value)
	}
	if len(file.Services.Content) == 0 {
		return nil, fmt.Errorf("no service of %q has been watched for a minute yet; ask again then", project)
	}
	return file.encode(fmt.Sprintf("# Limits that Trimtab recommends for %+q. Deploy this after %+q.\n", project, b.name))
}

func (file *override) encode(head string) ([]byte, error) {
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

// choose finds the running project that the file stands for.
func (b Base) choose(project string, declared mapping, advised []advice.Service) (string, error) {
	var fitting []string
	for _, a := range advised {
		if p := projectOf(a); p != "" && declared.get(a.ShortName).value != nil && !slices.Contains(fitting, p) {
			fitting = append(fitting, p)
		}
	}
	if variable, set := b.lookup("COMPOSE_PROJECT_NAME"); set {
		project = cmp.Or(project, variable)
	}
	dir, _ := filepath.Abs(filepath.Dir(b.name)) // failing that, it asks for --project
	// Many projects have a service called web, so a lone match proves nothing.
	switch project = cmp.Or(project, b.setting(b.top, "name"), notInNames.ReplaceAllString(strings.ToLower(filepath.Base(dir)), "")); {
	case len(fitting) == 0:
		return "", fmt.Errorf("no service of %s is running under Compose or in a stack", b.name)
	case !slices.Contains(fitting, project):
		return "", fmt.Errorf("no project or stack %.80q runs a service of %s; give --project, one of %.80q", project, b.name, fitting)
	}
	return project, nil
}

var notInNames = regexp.MustCompile(`^[_-]+|[^a-z0-9_-]`)

type override struct {
	Version  string    `yaml:"version,omitempty"`
	Services yaml.Node `yaml:"services"`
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

// resize spells advice as the service spells its limits. Version 2 has only the short keys.
func (s *service) resize(a advice.Service, version2 bool) (r resized) {
	if e := s.keys.get("extends"); e.present() {
		s.fail(e.line, "extends is not followed; "+giveMerged)
	}
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return s.keys.get(key).present() })
	}
	deploy := s.mapping(s.keys.get("deploy"))
	resources := s.mapping(deploy.get("resources"))
	short := version2 || has("cpus", "cpu_quota", "mem_limit", "mem_reservation", "pids_limit")
	// Limits that stay are written too, since an earlier override may have set them.
	base, cpu, memory := s.declared(deploy), a.CPU.Limit.Or(0), a.Memory.Limit.Or(0)
	if !a.MayCutMemory() && !base.Memory.Below(a.Memory.Limit) {
		memory = 0 // the file may allow more than the running container has
	}

	// Docker refuses cpus beside a quota or a period.
	if has("cpu_quota", "cpu_period") {
		r.CPUQuota = int64(math.Round(float64(cpu) * cmp.Or(s.amount(s.keys.get("cpu_period"), number, micros), defaultPeriod)))
		cpu = 0
	}
	// It includes the memory, so it has to move with it.
	if both := model.Bytes(s.amount(s.keys.get("memswap_limit"), size, bytes)); both > 0 && memory > 0 {
		r.MemswapLimit = spellSize(memory + max(both-base.Memory.Or(both), 0))
	}
	if len(s.findings) > 0 {
		s.fail(s.findings[0].Line, s.findings[0].Message+"; an override has to know that limit")
	}
	if short {
		r.CPUs, r.MemLimit, r.MemReservation = float64(cpu), spellSize(memory), spellSize(a.Memory.Reservation.Or(0))
	}
	if !short || resources.get("limits").present() {
		r.Deploy.Resources.Limits = amounts{spellCores(cpu), spellSize(memory)}
	}
	if !short || resources.get("reservations").present() {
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
