package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	baggage       = "Baggage"
	baggageMember = "trimtab="
	// A ticket is a gateway's id, a request's and a time, and then their MAC.
	signedBytes, ticketBytes = 24, 24 + 16
	// ticketLasts bounds the use of one whose request this gateway does not have open.
	ticketLasts = time.Minute
)

// ticket is how a plan travels in W3C baggage. The plan itself stays here, so a client cannot alter it.
type ticket struct {
	gateway, request uint64
	issued           time.Time
	// stage is the caller's. It only picks among the request's own stages, so it is not signed.
	stage int
}

type tickets struct {
	gateway uint64
	macs    sync.Pool
}

func newTickets(secret string) *tickets {
	key := []byte("trimtab ticket " + secret)
	return &tickets{gateway: rand.Uint64(), macs: sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}}
}

func (ts *tickets) sign(signed []byte) []byte {
	mac := ts.macs.Get().(hash.Hash)
	defer ts.macs.Put(mac)
	mac.Reset()
	mac.Write(signed)
	return mac.Sum(signed)[:ticketBytes]
}

// write puts a ticket first in a header's baggage, where a propagator's limits cannot cut it.
func (ts *tickets) write(h http.Header, t ticket) {
	raw := make([]byte, 0, signedBytes+sha256.Size)
	for _, n := range [...]uint64{t.gateway, t.request, uint64(t.issued.Unix())} {
		raw = binary.BigEndian.AppendUint64(raw, n)
	}
	member := baggageMember + base64.RawURLEncoding.EncodeToString(ts.sign(raw)) + "." + strconv.Itoa(t.stage)
	dropTickets(h)
	h[baggage] = []string{strings.Join(append([]string{member}, h[baggage]...), ",")}
}

// read returns the first ticket in a header, if it is genuine.
func (ts *tickets) read(h http.Header) (t ticket, genuine bool) {
	for member := range strings.SplitSeq(strings.Join(h[baggage], ","), ",") {
		value, ours := ticketIn(member)
		if !ours {
			continue
		}
		text, stage, _ := strings.Cut(value, ".")
		raw, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || len(raw) != ticketBytes || !hmac.Equal(raw, ts.sign(raw[:signedBytes:signedBytes])) {
			break
		}
		t = ticket{gateway: binary.BigEndian.Uint64(raw), request: binary.BigEndian.Uint64(raw[8:]), issued: time.Unix(int64(binary.BigEndian.Uint64(raw[16:])), 0)}
		t.stage, _ = strconv.Atoi(stage)
		return t, true
	}
	return ticket{}, false
}

// ticketIn allows for the spaces and properties that a member may have.
func ticketIn(member string) (value string, ours bool) {
	key, value, _ := strings.Cut(member, "=")
	value, _, _ = strings.Cut(value, ";")
	return strings.TrimSpace(value), strings.TrimSpace(key)+"=" == baggageMember
}

// dropTickets leaves the rest of the baggage as it is.
func dropTickets(h http.Header) {
	var kept []string
	for member := range strings.SplitSeq(strings.Join(h[baggage], ","), ",") {
		if _, ours := ticketIn(member); !ours && member != "" {
			kept = append(kept, member)
		}
	}
	if delete(h, baggage); len(kept) > 0 {
		h[baggage] = []string{strings.Join(kept, ",")}
	}
}
