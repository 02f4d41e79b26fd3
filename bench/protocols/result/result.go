// Package result is what the client of the latency benchmark reports.
package result

import (
	"time"

	"trimtab/internal/load"
)

// Client is the client's view of one server.
type Client struct {
	load.Result
	FromWrite FromWrite `json:"from_write,omitzero"`
}

// FromWrite has p99s that run from the write of a request, and so leave out the opening of its connection.
// It is zero for gRPC, whose requests share a socket.
type FromWrite struct {
	// Done runs until the client has read the answer.
	Done time.Duration `json:"done_ns"`
	// LastByte and FirstByte run until those bytes of the answer reach the client's kernel.
	LastByte  time.Duration `json:"last_byte_ns"`
	FirstByte time.Duration `json:"first_byte_ns"`
}
