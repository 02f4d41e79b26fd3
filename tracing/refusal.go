package tracing

import (
	"errors"
	"fmt"
	"net/http"
	"os"

	"trimtab/tracing/internal/decode"
)

// maxMessageBytes bounds a refusal's message, which may quote its input.
const maxMessageBytes = 400

// reason is why input was rejected.
type reason int

const (
	badSpan reason = iota
	malformed
	tooLarge
	unsupported
	busy
	loop
	browser
)

// reasons gives each reason's label in metrics and logs, and the status that a sender gets.
var reasons = [...]struct {
	name       string
	http, grpc int
}{
	badSpan:     {"bad_span", http.StatusBadRequest, grpcInvalidArgument},
	malformed:   {"malformed", http.StatusBadRequest, grpcInvalidArgument},
	tooLarge:    {"too_large", http.StatusRequestEntityTooLarge, grpcResourceExhausted},
	unsupported: {"unsupported", http.StatusUnsupportedMediaType, grpcUnimplemented},
	busy:        {"busy", http.StatusServiceUnavailable, grpcUnavailable},
	loop:        {"loop", http.StatusLoopDetected, grpcInvalidArgument},
	browser:     {"browser", http.StatusForbidden, grpcPermissionDenied},
}

// refusal says why a request yielded no span, in words for its sender.
type refusal struct {
	reason  reason
	message string
}

func refuse(why reason, format string, args ...any) *refusal {
	return &refusal{why, decode.PlainUpTo(fmt.Sprintf(format, args...), maxMessageBytes)}
}

func refuseLoop() *refusal {
	return refuse(loop, "this batch was forwarded from here and came back: forward to a backend that does not send to Trimtab")
}

func refuseBusy() *refusal {
	return refuse(busy, "too many span batches are being read at once: send this one again, or send smaller ones")
}

// refuseUnread is the refusal for a body that could not be read. A slow one is not called malformed, since that would
// tell its sender never to try it again.
func refuseUnread(err error) *refusal {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return refuse(busy, "the span batch came too slowly: send it again, or send smaller ones")
	}
	return refuse(malformed, "read span batch: %v", err)
}

func (f *refusal) reply(w http.ResponseWriter) { http.Error(w, f.message, reasons[f.reason].http) }
