package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	fileVersion = "1"
	wantOne     = ": want a single value; put quotes around one that has brackets"
)

type setting struct {
	key    string
	values []string
	line   int
	// list is set if the values are the items of a YAML list. Otherwise there is one.
	list bool
}

// parser collects the settings and the faults of one file.
type parser struct {
	Keys
	path string
	// settings are by section. Those outside any have the empty name.
	settings map[string][]setting
	faults   []error
}

// readFile returns the valid settings for a command, with those of its own section first, and every fault in the file.
func readFile(path, command string, keys Keys) ([]setting, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the config file: %w", err)
	}
	defer file.Close()
	documents, err := ReadDocuments(file, path, MaxBytes)
	if err != nil {
		return nil, err
	}
	root := new(yaml.Node)
	for _, top := range documents {
		if len(root.Content) > 0 {
			return nil, &Error{path, top.Line, "a second YAML document starts here; want only one"}
		}
		root = top
	}
	for pair := range slices.Chunk(root.Content, 2) {
		// The other keys may mean anything in another version.
		if version := resolved(pair[1]).Value; fold(pair[0].Value) == "version" && version != fileVersion {
			return nil, &Error{path, pair[0].Line, fmt.Sprintf("version %.20q is not one that this Trimtab reads; want %s", version, fileVersion)}
		}
	}
	r := parser{Keys: keys, path: path, settings: map[string][]setting{}}
	r.read("", root)
	return slices.Concat(r.settings[command], r.settings[""]), errors.Join(r.faults...)
}

func (r *parser) read(section string, mapping *yaml.Node) {
	known, lines := r.Options, map[string]int{}
	if section == "" {
		known = slices.Concat(known, slices.Collect(maps.Keys(r.Sections)), []string{"version"})
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		typed, value, line := fold(pair[0].Value), resolved(pair[1]), pair[0].Line
		reject := func(format string, args ...any) {
			r.faults = append(r.faults, &Error{r.path, line, fmt.Sprintf(format, args...)})
		}
		at := slices.IndexFunc(known, func(key string) bool { return fold(key) == typed })
		if at < 0 {
			reject("no such option %.80q; the keys are the flags' names, as in `trimtab up --help`", pair[0].Value)
			continue
		}
		key := known[at]
		values, plain := scalars(value)
		switch _, isSection := r.Sections[key]; {
		case lines[key] != 0:
			reject("%s is already set on line %d", key, lines[key])
		case key == "version", isSection && Null(value):
		case isSection && value.Kind != yaml.MappingNode:
			reject("%s: want its options on the lines below, indented", key)
		case isSection:
			r.read(key, value)
		case key == FileFlag:
			reject("a config file cannot name another")
		case section != "" && !slices.Contains(r.Sections[section], key):
			reject("%s cannot be set under %s; move it to the top level", key, section)
		case Null(value):
			reject("%s has no value; give one, or remove the line", key)
		case !plain:
			reject("%s%s", key, wantOne)
		default:
			r.settings[section] = append(r.settings[section], setting{key, values, line, value.Kind == yaml.SequenceNode})
		}
		lines[key] = line
	}
}

// scalars returns the text of a single value, or of a list of them.
func scalars(n *yaml.Node) (items []string, ok bool) {
	if n.Kind != yaml.SequenceNode {
		return []string{n.Value}, n.Kind == yaml.ScalarNode
	}
	for _, item := range n.Content {
		// An alias could make a short list into a huge text.
		if items = append(items, item.Value); item.Kind != yaml.ScalarNode {
			return nil, false
		}
	}
	return items, true
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

var punctuation = strings.NewReplacer("trimtab_", "", "-", "", "_", "", ".", "", " ", "")

// fold gives state-dir, stateDir and TRIMTAB_STATE_DIR one spelling.
func fold(key string) string { return punctuation.Replace(strings.ToLower(key)) }
