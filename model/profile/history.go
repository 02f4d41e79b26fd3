package profile

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
)

// historyVersion is the first byte of a request type's stored history. A CRC-32
// of the rest follows, and then a storedType in gob, which unlike JSON holds NaN.
// Gob matches fields by name, so adding one leaves the version alone.
const (
	historyVersion = 1
	historyHeader  = 1 + crc32.Size
)

type storedType struct {
	Service, Route                    string
	Count, Failed, Partial, Truncated int64
	Merged                            int64
	Estimated                         float64
	Latencies                         []float32
	Entry                             storedNode
}

type storedNode struct {
	Service, Operation string
	Untraced           bool
	Repeat             int
	Samples            []sample
	Callees            []storedNode
	Shortage           shortage
	Readings           []reading
}

// Export returns all that is known of one request type, for Import.
func (l *Learner) Export(service, route string) ([]byte, error) {
	rt := l.types[service][route]
	if rt == nil {
		return nil, fmt.Errorf("export %q of %q: no such request type", route, service)
	}
	buffer := bytes.NewBuffer(make([]byte, historyHeader))
	err := gob.NewEncoder(buffer).Encode(storedType{
		service, route, rt.count, rt.failed, rt.partial, rt.truncated, rt.merged, rt.estimated, rt.latencies.kept, rt.entry.stored(),
	})
	data := buffer.Bytes()
	data[0] = historyVersion
	binary.BigEndian.PutUint32(data[1:], crc32.ChecksumIEEE(data[historyHeader:]))
	return data, err
}

func (n *node) stored() storedNode {
	stored := storedNode{n.key.service, n.key.operation, n.key.untraced, n.key.repeat, n.samples.kept, nil, n.shortage, n.readings.kept}
	for _, callee := range byStart(n) {
		stored.Callees = append(stored.Callees, callee.stored())
	}
	return stored
}

// Import takes back a request type from Export. If the limits have been lowered
// since, the busiest are kept.
func (l *Learner) Import(data []byte) error {
	switch {
	case len(data) < historyHeader || binary.BigEndian.Uint32(data[1:]) != crc32.ChecksumIEEE(data[historyHeader:]):
		return errors.New("its checksum is wrong")
	case data[0] != historyVersion:
		return fmt.Errorf("it is in format %d, and this Trimtab reads %d", data[0], historyVersion)
	}
	var s storedType
	if err := gob.NewDecoder(bytes.NewReader(data[historyHeader:])).Decode(&s); err != nil {
		return err
	}
	rt := &requestType{
		service: s.Service, route: s.Route, weight: float64(s.Count), merged: s.Merged,
		count: s.Count, failed: s.Failed, partial: s.Partial, truncated: s.Truncated, estimated: s.Estimated,
		latencies: queue[float32]{kept: s.Latencies},
	}
	rt.latencies.keepLast(l.limits.Latencies)
	rt.entry = s.Entry.restore(rt)
	switch {
	case len(rt.entry.samples.kept) == 0 || l.types[s.Service][s.Route] != nil:
		return errors.New("it is empty, or known already")
	case !l.makeRoomForRoute(rt) || l.insert(rt) != nil:
		return errors.New("it is past the limits on services, request types or stages")
	}
	l.expire(rt, rt.entry)
	return nil
}

func (s storedNode) restore(rt *requestType) *node {
	rt.stages++
	n := &node{key: stageKey{s.Service, s.Operation, s.Untraced, s.Repeat}, shortage: s.Shortage}
	n.samples.kept, n.readings.kept = s.Samples, s.Readings
	if len(s.Callees) > 0 {
		n.callees = make(map[stageKey]*node, len(s.Callees))
	}
	for _, stored := range s.Callees {
		callee := stored.restore(rt)
		n.callees[callee.key] = callee
	}
	return n
}
