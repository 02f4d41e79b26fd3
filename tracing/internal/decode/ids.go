package decode

import (
	"encoding/binary"
	"errors"
	"fmt"

	zipkinmodel "github.com/openzipkin/zipkin-go/model"

	"trimtab/model"
)

// SetHexIDs sets a span's ids from hex. An empty id stays zero, which is right for a root's parent. Finish rejects any
// other zero id.
func SetHexIDs(s *model.Span, trace, id, parent string) error {
	var ids [3]zipkinmodel.TraceID
	for i, f := range [...]struct {
		name, hex string
		digits    int
	}{{"trace", trace, 32}, {"span", id, 16}, {"parent", parent, 16}} {
		if f.hex == "" {
			continue
		}
		var err error
		if ids[i], err = zipkinmodel.TraceIDFromHex(f.hex); err != nil || len(f.hex) > f.digits {
			return fmt.Errorf("the %s id %.40q is not a hex number of up to %d digits", f.name, f.hex, f.digits)
		}
	}
	s.Trace, s.ID, s.Parent = model.TraceID(ids[0]), model.SpanID(ids[1].Low), model.SpanID(ids[2].Low)
	return nil
}

// SetBinaryIDs sets a span's ids from big-endian bytes. A root's parent is empty.
func SetBinaryIDs(s *model.Span, trace, id, parent []byte) error {
	if len(trace) == 16 {
		s.Trace.High, trace = binary.BigEndian.Uint64(trace), trace[8:]
	}
	if len(trace) != 8 || len(id) != 8 || len(parent) != 8 && len(parent) != 0 {
		return errors.New("a trace id must have 8 or 16 bytes, and a span or parent id 8")
	}
	s.Trace.Low, s.ID = binary.BigEndian.Uint64(trace), model.SpanID(binary.BigEndian.Uint64(id))
	if len(parent) > 0 {
		s.Parent = model.SpanID(binary.BigEndian.Uint64(parent))
	}
	return nil
}
