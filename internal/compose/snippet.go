package compose

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
)

// LabelsYAML returns the part of a Compose or stack file that gives a service some labels. A Swarm service's go under deploy.
// It holds only printable characters, and so is safe for a terminal.
func LabelsYAML(service string, swarm bool, labels model.RawLabels) string {
	text, indent := "services:\n  "+yamlKey(service)+":\n", "    "
	if swarm {
		text, indent = text+indent+"deploy:\n", indent+"  "
	}
	lines := []string{text + indent + "labels:"}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		// Compose would take a lone $ for a variable.
		lines = append(lines, indent+"  "+yamlKey(key)+": "+yamlString(strings.ReplaceAll(labels[key], "$", "$$")))
	}
	return strings.Join(lines, "\n") + "\n"
}

// yamlString quotes any text on one line of printable characters. Each of Go's escapes means the same in YAML.
func yamlString(text string) string { return strconv.Quote(strings.ToValidUTF8(text, "\uFFFD")) }

// yamlKey leaves out the quotes where YAML needs none.
func yamlKey(name string) string {
	quoted := yamlString(name)
	if plain, err := yaml.Marshal(name); err == nil && string(plain) == name+"\n" && quoted == `"`+name+`"` {
		return name
	}
	return quoted
}
