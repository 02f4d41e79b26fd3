// Package recorded is a streaming reader of trace files: Zipkin v2, Jaeger or OTLP, as JSON or JSON Lines, gzipped or
// not. It recognizes the format by the JSON's keys, and keeps at most one trace in memory, so a file may be of any
// size.
package recorded

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/jaeger"
	"trimtab/tracing/otlp"
	"trimtab/tracing/zipkin"
)

const (
	// sniffBytes is how much of a file is examined to recognize JSON Lines. A file whose first line is longer is read
	// as plain JSON, which stops at the first broken line.
	sniffBytes = 1 << 20
	// maxWrapping is the most arrays and objects that may lie around spans.
	maxWrapping = 8
)

// File reads one file. Set Limits and Emit, and then call Read.
type File struct {
	Limits decode.Limits
	Emit   decode.Emit
	walker *decode.Walker
	// linesBefore counts the lines before the walker's first. JSON Lines gets a new walker for each line.
	linesBefore int
}

// Line returns the number of the line that is being read, for Emit to put in a message.
func (f *File) Line() int { return f.linesBefore + f.walker.Line() }

// Read emits each span of the input. It returns an error if the rest of the input cannot be read.
func (f *File) Read(from io.Reader) error {
	raw := bufio.NewReader(from)
	from = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return fmt.Errorf("decompress: %w", err)
		}
		from = unzipped
	}
	text := bufio.NewReaderSize(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), sniffBytes)
	head, err := text.Peek(sniffBytes)
	if head = bytes.TrimSpace(head); len(head) == 0 && errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	}
	if !isJSONLines(head) {
		if err := f.values(text); err != nil {
			return fmt.Errorf("from line %d: %w", f.Line(), err)
		}
		return nil
	}
	for ; ; f.linesBefore++ {
		line := &lineReader{from: text}
		fault := f.values(line)
		if _, err := io.Copy(io.Discard, line); err != nil {
			return fmt.Errorf("from line %d: %w", f.Line(), err)
		}
		if fault != nil {
			f.Emit(model.Span{}, fault)
		}
		if line.last {
			return nil
		}
	}
}

// isJSONLines guesses the framing from the first three lines. Either the first is a whole value and the second does
// more than open one, or the first is broken and the next two are whole values.
func isJSONLines(head []byte) bool {
	var lines [3][]byte
	for i := range lines {
		lines[i], head, _ = bytes.Cut(bytes.TrimSpace(head), []byte{'\n'})
	}
	return json.Valid(lines[0]) && len(bytes.TrimSpace(lines[1])) > len("[{") || json.Valid(lines[1]) && json.Valid(lines[2])
}

// lineReader reads one line, of any length.
type lineReader struct {
	from *bufio.Reader
	rest []byte
	err  error
	last bool
}

func (l *lineReader) Read(p []byte) (int, error) {
	if len(l.rest) == 0 && l.err == nil {
		var err error
		l.rest, err = l.from.ReadSlice('\n')
		if l.last = errors.Is(err, io.EOF); err == nil {
			l.rest, l.err = l.rest[:len(l.rest)-1], io.EOF
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			l.err = err
		}
	}
	n := copy(p, l.rest)
	if l.rest = l.rest[n:]; len(l.rest) > 0 {
		return n, nil
	}
	return n, l.err
}

// values reads JSON values until their input ends.
func (f *File) values(from io.Reader) error {
	f.walker = decode.NewWalker(from, f.Limits, f.Emit)
	for {
		first, err := f.walker.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = f.valueFrom(first, 0)
		}
		if _, broken := errors.AsType[*json.SyntaxError](err); broken {
			return fmt.Errorf("not valid JSON: %w", err)
		} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the JSON is cut short")
		} else if err != nil {
			return err
		}
	}
}

// value reads the next value, and reports whether it was a Zipkin span.
func (f *File) value(depth int) (bool, error) {
	first, err := f.walker.Token()
	if err != nil {
		return false, err
	}
	return f.valueFrom(first, depth)
}

var errNoSpan = errors.New("this is not a Zipkin v2 span, a Jaeger trace or an OTLP export")

func (f *File) valueFrom(first json.Token, depth int) (bool, error) {
	w := f.walker
	if depth < maxWrapping && first == json.Delim('{') {
		return f.readObject(depth)
	}
	if depth >= maxWrapping || first != json.Delim('[') {
		w.Reject(errNoSpan)
		return false, w.SkipFrom(first)
	}
	isZipkin := false
	return false, w.Elements(func() (err error) {
		if !isZipkin {
			isZipkin, err = f.value(depth + 1)
			return err
		}
		// After one Zipkin span come others, which are faster to decode whole.
		var z zipkin.JSONSpan
		fits, err := w.Decode(&z)
		if fits {
			w.Emit(z.Span())
		}
		return err
	})
}

// readObject reads an object, and reports whether it was a Zipkin span. Its keys, in any order, tell whether it is
// that, a Jaeger trace, an OTLP export, or a query's answer that wraps one of these.
func (f *File) readObject(depth int) (isZipkin bool, err error) {
	w := f.walker
	trace := jaeger.JSONTrace{Walker: w}
	defer trace.Flush()
	wrapper := false
	span := map[string]json.RawMessage{}
	err = w.Members(func(key string) error {
		switch key {
		case "resourceSpans", "batches": // the second is Tempo's and Grafana's
			wrapper = true
			return otlp.ReadResourceSpans(w)
		case "spans":
			wrapper = true
			return trace.ReadSpans()
		case "processes":
			wrapper = true
			return trace.ReadProcesses()
		case "data", "result", "trace": // the query APIs of Jaeger, its version 3, and Tempo
			wrapper = true
			first, err := w.Token()
			if first != nil {
				_, err = f.valueFrom(first, depth+1)
			}
			return err
		case "traceId", "id", "parentId", "name", "kind", "timestamp", "duration", "shared",
			"localEndpoint", "remoteEndpoint", "tags", "binaryAnnotations", "errors":
			var value json.RawMessage
			_, err := w.Decode(&value)
			span[key] = value
			return err
		}
		return w.Skip()
	})
	if err != nil {
		return false, err
	}
	if wrapper {
		jaeger.RejectErrors(w, span["errors"])
		return false, nil
	}
	if span["traceId"] == nil && span["id"] == nil {
		w.Reject(errNoSpan)
		return false, nil
	}
	var z zipkin.JSONSpan
	whole, fault := json.Marshal(span)
	if fault == nil {
		fault = json.Unmarshal(whole, &z)
	}
	if fault == nil {
		w.Emit(z.Span())
	} else {
		w.Reject(decode.FieldError(fault))
	}
	return true, nil
}
