package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
)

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
