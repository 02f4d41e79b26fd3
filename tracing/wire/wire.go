// Package wire times requests from their packets, with an eBPF socket filter in each network namespace.
package wire

import (
	"errors"

	"trimtab/model"
)

// DefaultMaxConnections is the usual bound on the connections that are followed in one namespace.
const DefaultMaxConnections = 16384

// Monitor holds the kernel program and its tables. It is safe for concurrent use.
type Monitor struct{}

// Open loads the program, which can take a second. Its error says what this process or kernel lacks.
// The monitor follows at most maxConnections in each namespace; zero is the default.
func Open(maxConnections int) (*Monitor, error) {
	return nil, errors.New("the packet filter is not built")
}

// Tap is the filter in one network namespace. It keeps the namespace alive until it is closed.
type Tap struct{}

// Settings narrow what a tap times.
type Settings struct {
	// OnlyPorts limits timing to the requests that are served on Ports, and leaves calls out.
	// It is for a namespace that the host or several containers use.
	OnlyPorts bool
	Ports     []uint16
	Exclude   []Exclusion
}

// Exclusion leaves out the HTTP/1 requests whose path starts with Prefix. Port is 0 unless OnlyPorts is set.
type Exclusion struct {
	Port   uint16
	Prefix string
}

// MaxPrefix is the longest prefix, in bytes.
const MaxPrefix = 120

// Attach starts timing in the network namespace of a process.
func (m *Monitor) Attach(pid int, s Settings) (*Tap, error) { return &Tap{}, nil }

// Configure replaces the tap's settings.
func (t *Tap) Configure(s Settings) error { return nil }

// Close ends the timing. It waits for the kernel for some 20 ms.
func (t *Tap) Close() error { return nil }

// Read returns what each tap has seen since the last call, and leaves out those that saw nothing.
// It is meant to be called once a second.
func (m *Monitor) Read() (map[*Tap]model.Packets, error) { return nil, nil }

// Close closes every tap and unloads the program.
func (m *Monitor) Close() error { return nil }
