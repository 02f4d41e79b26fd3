package decode

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Field is one field of a protobuf message.
type Field struct {
	Number protowire.Number
	// Content is nil unless the field is length-delimited, as strings and messages are.
	Content []byte
	// whole is the field with its tag.
	whole []byte
}

// MergeInto decodes the field into the message that it is a field of.
func (f Field) MergeInto(m proto.Message) error {
	return proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}.Unmarshal(f.whole, m)
}

// EachField splits a protobuf message without decoding it, so that its parts
// can fail one by one and need not all be in memory.
func EachField(message []byte, visit func(Field) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return fmt.Errorf("not valid protobuf: %w", protowire.ParseError(size))
		}
		f := Field{Number: number, whole: message[:size]}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			f.Content, _ = protowire.ConsumeBytes(message[tagSize:])
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// EachMessage visits the content of every field with that number.
func EachMessage(message []byte, number protowire.Number, visit func([]byte) error) error {
	return EachField(message, func(f Field) error {
		if f.Number != number || f.Content == nil {
			return nil
		}
		return visit(f.Content)
	})
}

// ProtoKey reads the key of a tag, which is the field with the given number.
func ProtoKey(tag []byte, number protowire.Number) (key TagKey, err error) {
	err = EachMessage(tag, number, key.UnmarshalText)
	return key, err
}
