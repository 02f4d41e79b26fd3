package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"trimtab/model"
)

// maxNesting is encoding/json's own bound, which its tokens do not enforce.
const maxNesting = 10_000

// Walker is a streaming JSON parser that holds one span at a time in memory. Its methods return an error only if the
// rest of the input cannot be read. A value of the wrong shape is emitted as a bad span.
type Walker struct {
	Limits Limits
	Emit   Emit
	dec    *json.Decoder
	in     *meter
}

// Limits bound the memory that a Walker and its user hold.
type Limits struct {
	// ValueBytes is the size of the largest single value, such as one span.
	ValueBytes model.Bytes
	// HeldSpans is the most spans that may wait for their service's name, which can come later in the JSON.
	HeldSpans int
}

// meter is the Walker's reader. It counts lines, and stops a single value, with the white space before it, from filling
// memory.
type meter struct {
	from        io.Reader
	used, limit model.Bytes
	lines       int
	// ended is why no more can be read. It is kept because json.Decoder.More drops errors. It is copied to err once all
	// the bytes before it have been returned.
	ended, err error
}

// Read returns twice as much each time while one value lasts, since after every read the decoder scans a run of white
// space again from its start.
func (m *meter) Read(p []byte) (int, error) {
	if m.used > m.limit {
		m.ended = fmt.Errorf("one value is over the limit of %v: raise --max-span-bytes", m.limit)
	}
	p = p[:min(model.Bytes(len(p)), max(32*model.KiB, min(m.used, m.limit-m.used)))]
	n := 0
	for n < len(p) && m.ended == nil {
		var more int
		more, m.ended = m.from.Read(p[n:])
		n += more
	}
	m.used += model.Bytes(n)
	m.lines += bytes.Count(p[:n], []byte{'\n'})
	if n > 0 {
		return n, nil
	}
	if !errors.Is(m.ended, io.EOF) {
		m.err = m.ended
	}
	return 0, m.ended
}

// NewWalker returns a Walker at the start of its input.
func NewWalker(from io.Reader, limits Limits, emit Emit) *Walker {
	in := &meter{from: from, limit: limits.ValueBytes}
	dec := json.NewDecoder(in)
	dec.UseNumber()
	return &Walker{limits, emit, dec, in}
}

// Line returns the line that the walk has reached, counting from 1.
func (w *Walker) Line() int {
	ahead, _ := io.ReadAll(w.dec.Buffered())
	return 1 + w.in.lines - bytes.Count(ahead, []byte{'\n'})
}

// Reject emits a bad span.
func (w *Walker) Reject(err error) { w.Emit(model.Span{}, err) }

// Token reads the next token.
func (w *Walker) Token() (json.Token, error) {
	w.in.used = 0
	return w.dec.Token()
}

// Decode reads the next value, and reports whether it fitted into v. One that does not fit is a bad span.
func (w *Walker) Decode(v any) (bool, error) {
	w.in.used = 0
	err := w.dec.Decode(v)
	_, broken := errors.AsType[*json.SyntaxError](err)
	if err == nil || broken || w.in.err != nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return err == nil, err
	}
	w.Reject(FieldError(err))
	return false, nil
}

// Skip reads past the next value.
func (w *Walker) Skip() error {
	first, err := w.Token()
	if err != nil {
		return err
	}
	return w.SkipFrom(first)
}

// SkipFrom reads past the value that began with token.
func (w *Walker) SkipFrom(token json.Token) error {
	for depth := 0; ; {
		switch token {
		case json.Delim('['), json.Delim('{'):
			if depth++; depth > maxNesting {
				return fmt.Errorf("the JSON nests deeper than %d", maxNesting)
			}
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		if depth == 0 {
			return nil
		}
		var err error
		if token, err = w.Token(); err != nil {
			return err
		}
	}
}

// open reads the start of an array or object, and reports whether it was one. Null counts as an empty one.
func (w *Walker) open(want json.Delim, what string) (bool, error) {
	token, err := w.Token()
	if err != nil || token == nil || token == want {
		return token == want, err
	}
	w.Reject(fmt.Errorf("%s must begin with %v", what, want))
	return false, w.SkipFrom(token)
}

// Array calls element to read each element of the next value. Messages call the array what.
func (w *Walker) Array(what string, element func() error) error {
	if opened, err := w.open('[', what); !opened {
		return err
	}
	return w.Elements(element)
}

// Elements is Array for an array whose opening bracket has been read.
func (w *Walker) Elements(element func() error) error {
	for w.dec.More() {
		if err := element(); err != nil {
			return err
		}
	}
	_, err := w.Token()
	return err
}

// Object calls member to read each member of the next value.
func (w *Walker) Object(what string, member func(key string) error) error {
	if opened, err := w.open('{', what); !opened {
		return err
	}
	return w.Members(member)
}

// Members is Object for an object whose opening brace has been read.
func (w *Walker) Members(member func(key string) error) error {
	return w.Elements(func() error {
		token, err := w.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		return member(key)
	})
}

// EachElement decodes a JSON array that is in memory, an element at a time.
func EachElement[T any](array []byte, visit func(T)) error {
	dec := json.NewDecoder(bytes.NewReader(array))
	if open, _ := dec.Token(); open == nil {
		return nil
	} else if open != json.Delim('[') {
		return errors.New("tags and attributes must be arrays")
	}
	for dec.More() {
		var element T
		if err := dec.Decode(&element); err != nil {
			return err
		}
		visit(element)
	}
	return nil
}

// CheckJSON says where a document stops being JSON.
func CheckJSON(document []byte) error {
	if json.Valid(document) {
		return nil
	}
	err := json.Unmarshal(document, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	return err
}

// FieldError words a JSON type error without the names of Go types.
func FieldError(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return fmt.Errorf("found a JSON %s in place of an object", wrong.Value)
	}
	return fmt.Errorf("the field %s cannot be the JSON %s", wrong.Field, wrong.Value)
}
