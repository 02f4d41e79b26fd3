package compose

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v4"
)

// scope is what a file's paths and variables are resolved against.
type scope struct {
	dir    string
	lookup Lookup
	// extended holds the path of each extended file's copy, by that of the original.
	extended map[string]string
	// base is set in an extended file, whose services are not the project's.
	base bool
}

// The types that a shape is made of, besides structs, slices, maps and plain strings.
type (
	// ref is a reference to a scalar, and is empty for an absent key.
	ref string
	// pathRef is a ref to a file's name. A list of them may be written as its only item.
	pathRef ref
	// given is set if the key has any value.
	given string
)

// scalar is a value, with its variables replaced, and where it was written.
type scalar struct {
	key, text string
	at        position
	// err says why text cannot be relied on.
	err error
}

func (s *scope) scalar(e entry) scalar {
	v := scalar{key: e.key, at: e.at}
	var whole int64
	switch {
	case !e.present():
	case e.value.Kind != yaml.ScalarNode:
		v.err = errors.New("want a single value")
	case len(e.value.Value) > maxValueBytes:
		v.text, v.err = e.value.Value[:maxValueBytes], fmt.Errorf("the limit is %d bytes per value", maxValueBytes)
	case e.value.ShortTag() == "!!int" && e.value.Decode(&whole) == nil: // such as 50_000
		v.text = strconv.FormatInt(whole, 10)
	default:
		v.text, v.err = s.lookup.interpolate(e.value.Value)
	}
	return v
}

// text returns a value and ignores its faults, which Compose itself will report.
func (s *scope) text(e entry) string { return s.scalar(e).text }

// refer returns a reference to v. It looks like an absolute path, so that the loader leaves a pathRef alone.
func (p *project) refer(v scalar) string {
	p.scalars = append(p.scalars, v)
	return "/" + strconv.Itoa(len(p.scalars)-1)
}

// resolve returns the zero scalar for an absent key.
func (p *project) resolve(r ref) scalar {
	if index, err := strconv.Atoi(strings.TrimPrefix(string(r), "/")); err == nil {
		return p.scalars[index]
	}
	return scalar{}
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Style: yaml.DoubleQuotedStyle}
}

func mappingNode() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

// put adds a key to a mapping, unless its value is nil.
func put(mapping *yaml.Node, key string, value *yaml.Node) {
	if value != nil {
		mapping.Content = append(mapping.Content, textNode(key), value)
	}
}

// reduceDocument returns the loader's copy of a document.
func (r *reader) reduceDocument(s *scope, d document) []byte {
	top, reduced := r.top(d), mappingNode()
	put(reduced, "name", textNode("copy")) // the loader refuses an empty project
	if !s.base {
		put(reduced, "include", r.includes(s, top.get("include")))
		for _, e := range r.mapping(resetAsAbsent(top.get("services"))) {
			r.order[e.key] = cmp.Or(r.order[e.key], len(r.order)+1)
		}
	}
	r.reduceFields(s, top, r.shape, reduced)
	r.checkWork(position{file: d.file})
	if r.err != nil {
		return nil
	}
	var text []byte
	text, r.err = yaml.Marshal(reduced)
	return text
}

// resets reports whether an entry removes what an earlier file set.
func (e entry) resets() bool {
	if e.value == nil {
		return false
	}
	untagged := *e.value
	untagged.Tag = ""
	return e.value.Tag == "!reset" || e.value.Tag == "!override" && !(entry{value: &untagged}).present()
}

func resetAsAbsent(e entry) entry {
	if e.resets() {
		return entry{}
	}
	return e
}

// tagged builds the copy of an entry's value, and carries its !reset or !override over.
func (r *reader) tagged(e entry, build func() *yaml.Node) *yaml.Node {
	if e.resets() || e.value.Tag == "!override" {
		r.work.resets++
	}
	r.work.values++
	r.checkWork(e.at)
	if r.err != nil || r.overriding && e.resets() {
		return nil
	}
	if e.resets() {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!reset", Value: "null"}
	}
	if r.overriding || e.value.Tag != "!override" {
		return build()
	}
	r.overriding = true
	n := build()
	if r.overriding = false; n != nil {
		n.Tag = e.value.Tag
	}
	return n
}

// reduce copies the part of a value that shape names. It returns nil for nothing.
func (r *reader) reduce(s *scope, e entry, shape reflect.Type) *yaml.Node {
	return r.tagged(e, func() *yaml.Node {
		switch shape {
		case reflect.TypeFor[ref]():
			return textNode(r.refer(s.scalar(e)))
		case reflect.TypeFor[pathRef]():
			return textNode(r.refer(s.path(e)))
		case reflect.TypeFor[given]():
			return textNode("given")
		case reflect.TypeFor[string]():
			return textNode(s.text(e))
		case reflect.TypeFor[types.Labels]():
			return r.reduceLabels(s, e)
		case reflect.TypeFor[[]pathRef]():
			return r.reduceItems(s, r.oneOrMore(e), shape.Elem())
		case reflect.TypeFor[mount]():
			if e.value.Kind == yaml.ScalarNode {
				return textNode(s.text(e)) // the loader expands the short form
			}
		case reflect.TypeFor[port]():
			if e.value.Kind == yaml.ScalarNode {
				return nil // the short form always goes through the routing mesh
			}
		}
		reduced := mappingNode()
		switch shape.Kind() {
		case reflect.Slice:
			return r.reduceItems(s, r.list(e), shape.Elem())
		case reflect.Pointer:
			r.reduceFields(s, r.mapping(e), shape.Elem(), reduced)
		case reflect.Map:
			for _, named := range r.mapping(e) {
				put(reduced, named.key, r.reduce(s, named, shape.Elem()))
			}
		default:
			r.reduceFields(s, r.mapping(e), shape, reduced)
		}
		return reduced
	})
}

func (r *reader) reduceFields(s *scope, keys mapping, shape reflect.Type, reduced *yaml.Node) {
	for _, field := range reflect.VisibleFields(shape) {
		key := field.Tag.Get("yaml")
		if e := keys.get(key); field.Type == reflect.TypeFor[inherited]() {
			r.reduceExtends(s, resetAsAbsent(keys.get("extends")), reduced)
		} else if key != "" && e.present() {
			put(reduced, key, r.reduce(s, e, field.Type))
		}
	}
}

func (r *reader) reduceItems(s *scope, items []entry, shape reflect.Type) *yaml.Node {
	reduced := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		if n := r.reduce(s, item, shape); n != nil {
			reduced.Content = append(reduced.Content, n)
		}
	}
	return reduced
}

// meantForTrimtab also matches near misses, such as trimtab_class.
func meantForTrimtab(label string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(label)), "trimtab")
}

// reduceLabels keeps Trimtab's labels. A list stays a list, since !reset cannot remove one of its items.
func (r *reader) reduceLabels(s *scope, e entry) *yaml.Node {
	reduced := &yaml.Node{Kind: e.value.Kind}
	if e.value.Kind != yaml.SequenceNode {
		for _, label := range r.mapping(e) {
			if meantForTrimtab(label.key) {
				label.key = fmt.Sprintf("%.200s", label.key)
				r.work.labelNames[label.key] = true
				put(reduced, label.key, r.reduce(s, label, reflect.TypeFor[ref]()))
			}
		}
		return reduced
	}
	for _, item := range r.list(e) {
		v := s.scalar(item)
		if v.key, v.text, _ = strings.Cut(v.text, "="); item.value.Kind != yaml.ScalarNode {
			v.err = errors.New(`in a list of labels, write "- key=value", not "- key: value"`)
		} else if !meantForTrimtab(v.key) {
			continue
		}
		r.work.labelNames[v.key] = true
		if n := r.tagged(item, func() *yaml.Node { return textNode(v.key + "=" + r.refer(v)) }); n != nil {
			reduced.Content = append(reduced.Content, n)
		}
	}
	return reduced
}
