package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
)

// MaxBytes is the usual limit on the size of a YAML file.
const MaxBytes = model.MiB

// Error is a fault at one line of a file.
type Error struct {
	File string
	// Line is zero for a fault of the whole file.
	Line  int
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, e.Cause)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Cause)
}

// ErrTooLarge is wrapped by ReadYAML for a file past its limit.
var ErrTooLarge = errors.New("the file is too large")

// ReadYAML reads a file that holds one YAML mapping. Aliases are left as they
// are, so a small file cannot expand into a huge one. An empty file gives an
// empty mapping.
func ReadYAML(r io.Reader, name string, limit model.Bytes) (*yaml.Node, error) {
	documents, err := ReadDocuments(r, name, limit)
	if err != nil {
		return nil, err
	}
	root := &yaml.Node{Kind: yaml.MappingNode}
	for _, top := range documents {
		if len(root.Content) > 0 {
			return nil, &Error{name, top.Line, "a second YAML document starts here; want only one"}
		}
		root = top
	}
	return root, nil
}

// Null reports whether a node stands for no value.
func Null(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func syntaxError(name string, data []byte, err error) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Error{File: name, Cause: "not valid YAML: " + err.Error()}
	}
	cause := "not valid YAML: " + load.Message
	if from := load.ContextMark.Line; from != 0 && from != load.Mark.Line {
		cause += fmt.Sprintf(" (%s from line %d)", load.ContextMsg, from)
	}
	return &Error{name, load.Mark.Line, cause + invisibleCause(data, load.Mark.Line)}
}

// invisibleCause points out what looks like spaces and is not, up to the line
// where the parser gave up.
func invisibleCause(data []byte, upTo int) string {
	n := 0
	for line := range bytes.Lines(data) {
		switch n++; {
		case n > upTo:
			return ""
		case n == upTo && bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return "; indent with spaces, not tabs"
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space where a plain one may be meant", n)
		}
	}
	return ""
}
