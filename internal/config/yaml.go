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

// ErrTooLarge is wrapped by the error for a file past its limit.
var ErrTooLarge = errors.New("the file is too large")

// Null reports whether a node is YAML's null.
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

// ReadLimited reads a file of at most limit bytes. The error for a larger one wraps ErrTooLarge.
func ReadLimited(r io.Reader, name string, limit model.Bytes) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && model.Bytes(len(data)) > limit {
		return nil, fmt.Errorf("%s: %w: the limit is %v", name, ErrTooLarge, limit)
	}
	return data, err
}

// ReadDocuments reads a file of YAML mappings, and leaves out its empty documents.
// Aliases are left as they are, so a small file cannot expand into a huge one.
func ReadDocuments(r io.Reader, name string, limit model.Bytes) ([]*yaml.Node, error) {
	data, err := ReadLimited(r, name, limit)
	if err != nil {
		return nil, err
	}
	var mappings []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return mappings, nil
		} else if err != nil {
			return nil, syntaxError(name, data, err)
		}
		for _, top := range document.Content {
			if top.Kind == yaml.MappingNode {
				mappings = append(mappings, top)
			} else if !Null(top) {
				return nil, &Error{name, top.Line, `want lines of "key: value", with a space after the colon`}
			}
		}
	}
}
