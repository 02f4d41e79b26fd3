// TLS. Record headers and hellos are in the clear, which is enough to tell the handshake,
// session tickets and alerts from requests and answers. Those then pair by turns.
#pragma once

#include "turns.h"

enum { CHANGE_CIPHER_SPEC = 20, ALERT = 21, HANDSHAKE = 22, ENCRYPTED = 23 };
enum { CLIENT_HELLO = 1, SERVER_HELLO = 2 };
enum { ALPN = 16, PRE_SHARED_KEY = 41, SUPPORTED_VERSIONS = 43 };

enum tls_state {
	NO_TLS,
	AWAITING_HELLO,
	// TLS 1.2 ends its handshake when the client sends encrypted data. Its server may still be finishing.
	HANDSHAKE_1_2,
	FINISHING_1_2,
	// In TLS 1.3 the client's next flight ends it. The DUE states are of a resumed session that is owed a ticket.
	HANDSHAKE_1_3,
	HANDSHAKE_TICKET_DUE,
	HANDSHAKE_TICKET_SENT,
	// The server's first records after that may be tickets, which look like answers.
	TICKET_POSSIBLE,
	TICKET_DUE,
	ONE_TICKET,
	HELD,
	ESTABLISHED,
};

const enum tls_state *tls_state_values __attribute__((unused));

// What is known of the protocol that the handshake chose.
enum { ANY_PROTOCOL, EITHER_HTTP, ONLY_HTTP1 };

#define RECORD_HEADER 5
// TLS 1.3 adds SEALED bytes to what it encrypts, and Java pads that with PADDING more.
#define SEALED 17
#define PADDING 16
// TLS 1.2 adds this many with AES-GCM, its usual cipher.
#define SEALED_1_2 24
// HTTP/1.1 needs at least these many bytes for its usual headers. No session ticket is shorter than an answer.
#define SHORTEST_REQUEST 27
#define SHORTEST_ANSWER 57
#define LONGEST_TICKET 2048
// A ServerHello has at least SHORTEST_HELLO bytes, and a real network cuts none shorter than LEAST_SEGMENT.
#define SHORTEST_HELLO 47
#define LEAST_SEGMENT 256
// A HelloRetryRequest is a ServerHello whose random begins so.
#define RETRY_RANDOM 0xcf21ad74

static __always_inline bool is_handshake_1_3(struct connection *c) { return c->tls >= HANDSHAKE_1_3 && c->tls <= HANDSHAKE_TICKET_SENT; }
static __always_inline bool is_record(const u8 *at) { return (u8)(at[0] - CHANGE_CIPHER_SPEC) < 4 && at[1] == 3 && at[2] <= 3; }
static __always_inline bool is_hello(struct packet *p, u8 kind) { return is_record(p->start) && p->start[0] == HANDSHAKE && p->start[5] == kind; }

// is_alert also knows the alerts of TLS 1.3, by their length. The usual one announces the close.
static __always_inline bool is_alert(struct packet *p, struct connection *c)
{
	u32 extra = p->length - (RECORD_HEADER + 2 + SEALED);
	bool whole = p->length == RECORD_HEADER + big2(p->start + 3);
	return is_record(p->start) && (p->start[0] == ALERT || (whole && (!extra || (c->padded && extra == PADDING))));
}

// read_records counts the packet's encrypted records, and the leading ones that have the length of the first.
// It also keeps the length of the first other one.
static __noinline void read_records(struct __sk_buff *skb, struct packet *p)
{
	p->tls.at = p->tls.first = p->tls.other = p->tls.leading = p->tls.encrypted = p->tls.after_finished = p->tls.finished = p->tls.padded = 0;
#pragma nounroll
	for (int i = 0; i < 8; i++) {
		if (copy_payload(skb, p, p->tls.at, p->frame, RECORD_HEADER) < RECORD_HEADER || !is_record(p->frame))
			break;
		u16 length = big2(p->frame + 3);
		p->tls.at += RECORD_HEADER + length;
		if (p->frame[0] != ENCRYPTED || length == 2 + SEALED)
			continue;
		p->tls.first = p->tls.first ?: length;
		p->tls.other = p->tls.other ?: length == p->tls.first ? 0 : length;
		p->tls.leading += !p->tls.other;
		p->tls.encrypted++;
		p->tls.after_finished += p->tls.finished;
		// Finished has a hash of 32 or 48 bytes. A client sends it first, and a server last but for a ticket.
		u32 hash = length - 4 - SEALED;
		if ((hash == 32 || hash == 48 || hash == 48 + PADDING) && !(p->from_client && p->tls.finished)) {
			p->tls.finished = true;
			p->tls.padded = hash == 48 + PADDING;
			p->tls.after_finished = 0;
		}
	}
	p->tls.whole = p->tls.at == p->length;
}

// skip_field moves past a field of the hello that has a length of one or two bytes before it.
static __always_inline void skip_field(struct __sk_buff *skb, struct packet *p, u32 size)
{
	copy_payload(skb, p, p->tls.at, p->frame, 2);
	p->tls.at += size + (size == 1 ? p->frame[0] : big2(p->frame));
}

// read_hello reads a hello's extensions, as far as they are in this packet.
static __noinline void read_hello(struct __sk_buff *skb, struct packet *p)
{
	p->tls.has_h2 = p->tls.has_http1 = p->tls.is_1_3 = p->tls.resumed = p->tls.complete = false;
	p->tls.end = RECORD_HEADER + 4 + (big4(p->start + RECORD_HEADER) & 0xffffff);
	p->tls.at = RECORD_HEADER + 4 + 2 + 32; // past the message's header, the version and the random
	skip_field(skb, p, 1);                  // the session id
	if (p->from_client) {
		skip_field(skb, p, 2); // the ciphers
		skip_field(skb, p, 1); // the compression methods
	} else {
		p->tls.at += 3;
	}
	p->tls.at += 2;
#pragma nounroll
	for (int i = 0; i < 32 && p->tls.at < p->tls.end; i++) {
		if (copy_payload(skb, p, p->tls.at, p->frame, 4) < 4)
			return;
		u32 type = big2(p->frame), length = big2(p->frame + 2);
		if (type == ALPN) {
			// The list is taken to have h2 unless it is one other protocol.
			p->tls.has_h2 = copy_payload(skb, p, p->tls.at + 6, p->frame, 3) < 3 || p->frame[0] + 3 != length || p->frame[0] == 2;
			p->tls.has_http1 = p->frame[0] == 8 && p->frame[1] == 'h';
			p->tls.complete = true;
		}
		p->tls.is_1_3 |= type == SUPPORTED_VERSIONS;
		p->tls.resumed |= type == PRE_SHARED_KEY;
		p->tls.at += 4 + length;
	}
	p->tls.complete |= p->tls.at >= p->tls.end;
}

// TLS 1.3 hides the server's choice of protocol in EncryptedExtensions, but not their length. They take 6 bytes,
// 9 more for h2 or 15 for http/1.1, 4 more to acknowledge a server name, and even numbers for the other usual ones.
static __always_inline bool declines_h2(u32 record)
{
	u32 extensions = record - SEALED - 6;
	return extensions == 15 || extensions == 15 + 4 || (extensions % 2 == 0 && extensions < 100);
}

// shows_h2 reports whether a turn begins with a record too short for HTTP/1.1. The preface,
// settings and acknowledgements with which both sides must begin HTTP/2 are that short.
static __always_inline bool shows_h2(struct packet *p, struct connection *c, u32 record)
{
	return c->alpn == EITHER_HTTP && record && record - SEALED < (p->from_client ? SHORTEST_REQUEST : SHORTEST_ANSWER);
}

static __always_inline u32 first_record(struct packet *p) { return is_record(p->start) && p->start[0] == ENCRYPTED ? big2(p->start + 3) : 0; }

static __always_inline void begin_tls(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	read_hello(skb, p);
	c->alpn = c->protocol == OPAQUE && (p->tls.has_h2 || !p->tls.complete) ? EITHER_HTTP : p->tls.has_http1 ? ONLY_HTTP1 : ANY_PROTOCOL;
	c->tls = AWAITING_HELLO;
	c->first_length = 0;
}

static __always_inline void take_server_hello(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	// A hello that is cut this short does not show its version, and so not where the handshake ends.
	if (p->start[0] == HANDSHAKE && p->length < LEAST_SEGMENT && (p->length < SHORTEST_HELLO || p->length < RECORD_HEADER + big2(p->start + 3))) {
		stop_pairing(c, LOSS);
		return;
	}
	carry_wait(c, p->now);
	if (!is_hello(p, SERVER_HELLO) || big4(p->start + 11) == RETRY_RANDOM)
		return;
	read_hello(skb, p);
	read_records(skb, p);
	p->tls.is_1_3 |= !p->tls.complete; // Only its key shares make a ServerHello too long for one segment.
	if (p->tls.has_h2)
		stop_pairing(c, HTTP2_TLS);
	else if (c->alpn == EITHER_HTTP && (!p->tls.is_1_3 || declines_h2(p->tls.first)))
		c->alpn = ONLY_HTTP1;
	if (!p->tls.is_1_3)
		c->tls = HANDSHAKE_1_2;
	else if (p->tls.whole && p->tls.after_finished == 1)
		c->tls = HANDSHAKE_TICKET_SENT;
	else // A resumed flight is only EncryptedExtensions and Finished.
		c->tls = p->tls.resumed && p->tls.encrypted == 2 ? HANDSHAKE_TICKET_DUE : HANDSHAKE_1_3;
}

// release_held takes the held record for the answer, since no other has followed it.
static __always_inline void release_held(struct connection *c)
{
	if (c->tls == HELD) {
		c->tls = ESTABLISHED;
		answer_turn(c, c->held_at);
	}
}

// close_held is release_held for a close. A client that closes late may have given up, with only a ticket in hand.
static __always_inline void close_held(struct packet *p, struct connection *c)
{
	if (c->tls == HELD && p->from_client && elapsed(c->held_at, p->now) >= CHANGED_ITS_MIND) {
		c->tls = ESTABLISHED;
		count_unpaired(OUT_OF_TURN, 1);
		clear_queue(c);
	}
	release_held(c);
}

static __always_inline void await_handshake(struct packet *p, struct connection *c)
{
	if (!waiting(c))
		enqueue(c, p->now);
	else
		extend_newest(c, p->now);
	c->owed = true;
}

static __noinline void tls_client(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	u32 *rest = &c->halves[CLIENT].command.rest;
	if (*rest) {
		skip_rest(p, rest);
		read_start(skb, p);
	}
	if (!p->length)
		return;
	if (is_alert(p, c)) {
		close_held(p, c);
		return;
	}
	if (c->tls >= TICKET_POSSIBLE && (c->tls == HELD || !waiting(c)) && shows_h2(p, c, first_record(p))) {
		stop_pairing(c, HTTP2_TLS);
		return;
	}
	// A client of HTTP/2 writes on without waiting, so its bytes do not show that the held record was an answer.
	if (c->tls == HELD && c->alpn == EITHER_HTTP) {
		c->tls = ONE_TICKET;
		c->owed = false;
	}
	release_held(c);
	// The first request of HTTP is sure of an answer. A later turn may be a WebSocket's.
	bool owed = c->alpn != ANY_PROTOCOL && !c->first_length;
	if (c->tls == AWAITING_HELLO) {
		await_handshake(p, c);
		return;
	} else if (c->tls == HANDSHAKE_1_2) {
		read_records(skb, p);
		if (!p->tls.encrypted) {
			// The server does not answer the Finished of a resumed session, whose flight begins with ChangeCipherSpec.
			if (waiting(c) || (p->start[0] == HANDSHAKE && c->speaker == SERVER))
				await_handshake(p, c);
			return;
		}
		carry_wait(c, p->now);
		c->tls = FINISHING_1_2;
	} else if (is_handshake_1_3(c)) {
		read_records(skb, p);
		c->padded = p->tls.padded;
		// With a certificate, the client's flight takes several segments.
		if (p->tls.finished || (p->tls.encrypted && p->tls.whole && !p->cut))
			c->tls = c->tls == HANDSHAKE_1_3 ? TICKET_POSSIBLE : c->tls == HANDSHAKE_TICKET_DUE ? TICKET_DUE : ESTABLISHED;
		if (!p->tls.after_finished) {
			*rest = p->tls.at > p->length ? p->tls.at - p->length : 0;
			return;
		}
	}
	// MySQL does not answer the 9 bytes that close a statement.
	if (c->protocol != MYSQL || (p->length != RECORD_HEADER + 9 + SEALED && p->length != RECORD_HEADER + 9 + SEALED_1_2))
		client_turn(p, c, owed);
}

// answer_behind_tickets returns the length of the answer's first record, or zero if the packet is not sure to have it.
// OpenSSL sends two tickets of one length, or one for a resumed session. Other servers send one or none.
static __always_inline u32 answer_behind_tickets(struct packet *p, struct connection *c)
{
	u8 state = c->tls;
	c->tls = ESTABLISHED;
	bool one_came = state == HELD || state == ONE_TICKET;
	if (!p->tls.first || p->tls.first > LONGEST_TICKET)
		return LONGEST_TICKET;
	if (state == TICKET_DUE || p->tls.leading > 1 || (one_came && p->tls.first == c->held_length))
		return p->tls.other;
	if (state == HELD && elapsed(c->held_at, p->now) > AT_ONCE) {
		// This is the answer after a ticket, or else more of the answer.
		count_unpaired(OUT_OF_TURN, 1);
		clear_queue(c);
		return 0;
	}
	if (one_came || p->tls.encrypted > 1 || !p->tls.whole || shows_h2(p, c, p->tls.first))
		return state == HELD ? c->held_length : p->tls.first;
	c->tls = waiting(c) ? HELD : ONE_TICKET;
	c->held_at = p->now;
	c->held_length = p->tls.first;
	return 0;
}

// is_100_continue knows "HTTP/1.1 100 Continue" and its empty line by their length.
static __always_inline bool is_100_continue(struct connection *c, u32 record)
{
	return c->alpn != ANY_PROTOCOL && (record == 25 + SEALED || record == 25 + SEALED_1_2);
}

// is_websocket_message guesses that a short message after a long first one is a WebSocket's, and no request.
static __always_inline bool is_websocket_message(struct connection *c)
{
	return c->protocol == OPAQUE && c->first_length >= 160 && c->turn_length < 128 && c->turn_length < c->first_length / 2;
}

static __noinline void tls_server(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	if (is_alert(p, c)) {
		close_held(p, c);
		if (c->tls <= HANDSHAKE_1_2) // The handshake is refused, so no request was made.
			clear_queue(c);
		return;
	}
	if (c->tls == AWAITING_HELLO) {
		take_server_hello(skb, p, c);
		return;
	} else if (c->tls == HANDSHAKE_1_2 || is_handshake_1_3(c)) {
		carry_wait(c, p->now);
		return;
	}
	u32 record = waiting(c) ? first_record(p) : 0;
	if (c->tls != ESTABLISHED) {
		read_records(skb, p);
		record = c->tls == FINISHING_1_2 ? p->tls.first : answer_behind_tickets(p, c);
		if (!record)
			return;
		c->tls = ESTABLISHED;
	}
	if (is_100_continue(c, record))
		carry_wait(c, p->now);
	else if (shows_h2(p, c, record))
		stop_pairing(c, HTTP2_TLS);
	else if (waiting(c) && is_websocket_message(c) && elapsed(c->newest, p->now) >= SECOND)
		stop_pairing(c, STREAM);
	else
		server_turn(p, c);
}
