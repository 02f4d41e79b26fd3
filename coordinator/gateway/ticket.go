package gateway

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	baggage       = "Baggage"
	baggageMember = "trimtab="
	// ticketLasts is how long a ticket is valid if this gateway does not have its request open.
	ticketLasts = time.Minute
	// callsRemembered is how long a service gets tickets after its last call through the gateway.
	callsRemembered = time.Hour
)

// TicketPolicy says which services get a ticket with each request.
type TicketPolicy string

// The policies.
const (
	// TicketsAuto gives them to services that have been seen to make calls through a gateway.
	TicketsAuto   TicketPolicy = "auto"
	TicketsAlways TicketPolicy = "always"
	TicketsNever  TicketPolicy = "never"
)

// ticket ties an inner call to the request that it is made for. It travels in W3C baggage,
// which tracers also send to third parties, so it is encrypted.
type ticket struct {
	gateway, request uint64
	issued           time.Time
	// stage is the calling stage's index in the request's plan.
	stage int
}

type tickets struct {
	gateway uint64
	cipher  cipher.AEAD
}

func newTickets(secret string) (*tickets, error) {
	key := sha256.Sum256([]byte("trimtab ticket " + secret))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &tickets{gateway: rand.Uint64(), cipher: aead}, err
}

// write puts a ticket first in a header's baggage, where a propagator's limits cannot cut it.
func (ts *tickets) write(h http.Header, t ticket) {
	var plain []byte
	for _, n := range [...]uint64{t.gateway, t.request, uint64(t.issued.Unix()), uint64(t.stage)} {
		plain = binary.BigEndian.AppendUint64(plain, n)
	}
	member := baggageMember + base64.RawURLEncoding.EncodeToString(ts.cipher.Seal(nil, nil, plain, nil))
	h[baggage] = []string{strings.Join(append([]string{member}, h[baggage]...), ",")}
}

// read returns the first ticket in a header, if it is genuine.
func (ts *tickets) read(h http.Header) (t ticket, genuine bool) {
	for member := range strings.SplitSeq(strings.Join(h[baggage], ","), ",") {
		value, ours := ticketIn(member)
		if !ours {
			continue
		}
		sealed, _ := base64.RawURLEncoding.DecodeString(value) // a value that does not decode fails to open below
		plain, err := ts.cipher.Open(nil, nil, sealed, nil)
		if err != nil || len(plain) != 4*8 {
			break
		}
		field := func(i int) uint64 { return binary.BigEndian.Uint64(plain[8*i:]) }
		return ticket{gateway: field(0), request: field(1), issued: time.Unix(int64(field(2)), 0), stage: int(field(3))}, true
	}
	return ticket{}, false
}

// ticketIn returns the value of a baggage member, and whether it is a ticket. A member may have spaces and properties.
func ticketIn(member string) (value string, ours bool) {
	key, value, _ := strings.Cut(member, "=")
	value, _, _ = strings.Cut(value, ";")
	return strings.TrimSpace(value), strings.TrimSpace(key)+"=" == baggageMember
}

// dropTickets removes every ticket from a header, and leaves the rest of the baggage as it is.
func dropTickets(h http.Header) {
	if len(h[baggage]) == 0 {
		return
	}
	members := strings.Split(strings.Join(h[baggage], ","), ",")
	switch kept := slices.DeleteFunc(members, func(member string) bool { _, ours := ticketIn(member); return ours }); len(kept) {
	case len(members):
	case 0:
		delete(h, baggage)
	default:
		h[baggage] = []string{strings.Join(kept, ",")}
	}
}

// getsTickets reports whether requests to a service carry one. It is called under the lock.
func (g *Gateway) getsTickets(b *backend) bool {
	return g.config.Tickets == TicketsAlways || g.config.Tickets != TicketsNever && (b.MakesCalls || g.makesCalls(b))
}

// makesCalls reports whether a service may lately have called another through this gateway. It is called under the lock.
func (g *Gateway) makesCalls(b *backend) bool {
	return g.now() < max(b.callsUntil, g.unknownCallsUntil)
}
