package model

import (
	"net/netip"
	"time"
)

// PacketReading is what one container's packets showed since the reading before, about a second earlier.
type PacketReading struct {
	Container string `json:"container"`
	Service   string `json:"service"`
	// Time is when the reading was taken, by the agent's clock.
	Time time.Time `json:"time"`
	Packets
	// Listening holds the container's open TCP ports. It is read only if connections were refused at port 0.
	Listening []uint16 `json:"listening,omitempty"`
}

// Packets holds the timings of the requests that a network namespace served, and of the calls that it made.
type Packets struct {
	Ports []PortTimings `json:"ports,omitempty"`
	Calls []CallTimings `json:"calls,omitempty"`
}

// PortTimings are the timings of the requests to one port. Port 0 pools the ports that have never accepted a connection, and those
// past the limit on ports.
type PortTimings struct {
	Port uint16 `json:"port"`
	Timings
}

// CallTimings are the timings of the calls to one peer. The zero Peer pools the peers past the limit on peers.
type CallTimings struct {
	Peer netip.AddrPort `json:"peer"`
	Timings
}

// Timings describes the requests of one interval. A request's latency runs from its last byte to the first byte of its answer.
type Timings struct {
	Succeeded Histogram `json:"succeeded,omitempty"`
	// Failed requests got an HTTP 5xx or a reset, or their client gave up on them.
	Failed Histogram `json:"failed,omitempty"`
	// Refused counts the connections that were refused. They have no latency.
	Refused int `json:"refused,omitzero"`
	// Unanswered holds the ages of the requests that have waited for UnansweredAfter or longer
	// at the end of the interval. Unlike the rest it is a gauge: the next reading repeats a request that still waits.
	Unanswered Histogram `json:"unanswered,omitempty"`
	// Unpaired counts the traffic that was not timed.
	Unpaired []Unpaired `json:"unpaired,omitempty"`
}

// UnansweredAfter is the least age at which a request that still waits is reported.
const UnansweredAfter = 500 * time.Millisecond

// Histogram is a distribution of durations. It holds only the bins that are not empty, the shortest first.
type Histogram []Bin

// Bin counts the durations that lie within about 3% of Duration.
type Bin struct {
	Duration time.Duration `json:"d"`
	Count    int           `json:"n"`
}

// Count is how many durations the histogram holds.
func (h Histogram) Count() (n int) {
	for _, bin := range h {
		n += bin.Count
	}
	return n
}

// Unpaired counts traffic in which requests could not be paired with answers.
type Unpaired struct {
	Reason UnpairedReason `json:"reason"`
	// Turns is how often a client began to send. It is a rough count of requests.
	Turns int `json:"turns"`
}

// UnpairedReason is why traffic was not timed.
type UnpairedReason string

// The reasons. A stream has no requests to time. Each of the others may hide requests.
const (
	UnpairedStream      UnpairedReason = "stream"
	UnpairedHTTP2TLS    UnpairedReason = "http2-tls"
	UnpairedOutOfTurn   UnpairedReason = "out-of-turn"
	UnpairedPreexisting UnpairedReason = "preexisting"
	UnpairedOverLimit   UnpairedReason = "over-limit"
	UnpairedLoss        UnpairedReason = "packet-loss"
)

// Describe returns the reason as a clause that follows "not measured: ".
func (r UnpairedReason) Describe() string {
	switch r {
	case UnpairedStream:
		return "its connections carry streams, such as WebSockets, subscriptions or blocking reads"
	case UnpairedHTTP2TLS:
		return "its connections use or may use HTTP/2 under TLS, which hides the streams"
	case UnpairedOutOfTurn:
		return "its clients and it do not take turns"
	case UnpairedPreexisting:
		return "its connections were open before the agent started, in a protocol that cannot be joined midway"
	case UnpairedOverLimit:
		return "it has more connections than --max-connections"
	case UnpairedLoss:
		return "its packets are lost or reordered, or take a route that the agent does not see"
	}
	return string(r)
}
