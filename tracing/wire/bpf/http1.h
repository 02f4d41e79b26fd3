// HTTP/1 in the clear, framed as in RFC 9112. Each direction has a parser that can stop at any byte, so it does not matter
// how a message is cut into segments. Bodies are skipped by their lengths. Answers come in the order of their requests.
#pragma once

#include "turns.h"

// MAX_PIPELINED is the number of bits in a connection's bodiless.
#define MAX_PIPELINED 64
// A length from LONGEST_BODY up does not fit the parser.
#define LONGEST_BODY 4000000000

// Where a parser is in a line. It looks at each byte in the states before PATH.
enum { MESSAGE, METHOD, STATUS, LINE, NAME, LENGTH, MEDIA_TYPE, CHUNK_SIZE, PATH, REST_OF_LINE, STOPPED };
// Where it is in a message.
enum { HEAD, CHUNKS, TRAILER };

enum { VERSION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, ACCEPT, EVENT_STREAM };
static const char words[8][32] = {
	[VERSION] = "HTTP/1.",
	[CONTENT_LENGTH] = "content-length:",
	[CONTENT_TYPE] = "content-type:",
	[TRANSFER_ENCODING] = "transfer-encoding:",
	[ACCEPT] = "accept:",
	[EVENT_STREAM] = "text/event-stream",
};

static __always_inline u8 letter(u8 word, u8 place) { return words[word % 8][place % 32]; }

// begins_http1 reports whether the packet begins with a usual method and its target.
static __always_inline bool begins_http1(struct packet *p)
{
	u32 word = load4(p->start), at;
	if (word == TEXT4("GET ") || word == TEXT4("PUT "))
		at = 4;
	else if (word == TEXT4("POST") || word == TEXT4("HEAD"))
		at = 5;
	else if (word == TEXT4("PATC") || word == TEXT4("TRAC"))
		at = 6;
	else if (word == TEXT4("DELE"))
		at = 7;
	else if (word == TEXT4("OPTI"))
		at = 8;
	else
		return false;
	// A request to a proxy has a whole URL.
	return p->start[at - 1] == ' ' && (p->start[at] == '/' || load4(p->start + at) == TEXT4("http"));
}

// take_method keeps the method's last four letters in number.
static __always_inline void take_method(struct http1_parser *m, u8 c)
{
	if (c == ' ') {
		m->bodiless = m->number == TEXT4("HEAD");
		m->number = 0;
		m->state = PATH;
	} else if ((u8)(c - 'A') < 26 || c == '-') {
		m->number = m->number >> 8 | (u32)c << 24;
	} else {
		m->state = STOPPED;
	}
}

// take_status reads the first 12 bytes of "HTTP/1.1 200 OK".
static __always_inline void take_status(struct http1_parser *m, u8 c)
{
	u8 place = m->matched++;
	if (place < 7 ? c != letter(VERSION, place) : place == 8 ? c != ' ' : !is_digit(c))
		m->state = STOPPED;
	else if (place > 8)
		m->status = 10 * m->status + c - '0';
	if (place == 11 && m->state == STATUS)
		m->state = REST_OF_LINE;
}

// take_name leaves a header as soon as its name differs from those that matter.
static __always_inline void take_name(struct http1_parser *m, u8 lower)
{
	if (m->state == LINE) {
		m->word = lower == 'c' ? CONTENT_LENGTH : lower == 't' ? TRANSFER_ENCODING : ACCEPT;
		m->matched = 0;
		m->state = NAME;
	} else if (m->word == CONTENT_LENGTH && m->matched == sizeof("content-") - 1 && lower == 't') {
		m->word = CONTENT_TYPE;
	}
	if (lower != letter(m->word, m->matched++)) {
		m->state = REST_OF_LINE;
	} else if (lower == ':') {
		m->matched = 0;
		m->state = MEDIA_TYPE;
		if (m->word == TRANSFER_ENCODING) {
			m->chunked = true;
			m->state = REST_OF_LINE;
		} else if (m->word == CONTENT_LENGTH) {
			m->has_length = true;
			m->number = 0;
			m->state = LENGTH;
		}
	}
}

static __always_inline void take_media_type(struct http1_parser *m, u8 lower)
{
	m->matched = lower == letter(EVENT_STREAM, m->matched) ? m->matched + 1 : 0;
	if (m->matched == sizeof("text/event-stream") - 1) {
		m->event_stream = true;
		m->state = REST_OF_LINE;
	}
}

static __always_inline void take_digit(struct http1_parser *m, u8 lower, u64 base)
{
	u8 digit = is_digit(lower) ? lower - '0' : lower >= 'a' ? lower - 'a' + 10 : base;
	u64 number = m->number * base + digit;
	if (digit < base)
		m->number = number < LONGEST_BODY ? number : LONGEST_BODY;
	else if (m->state == CHUNK_SIZE) // An extension follows.
		m->state = REST_OF_LINE;
}

static __always_inline void take_byte(struct packet *p, struct http1_parser *m, u8 c)
{
	if (m->state == MESSAGE)
		*m = (struct http1_parser){.state = p->from_client ? METHOD : STATUS, .began_at = p->now};
	u8 lower = c | 0x20;
	if (m->state == LINE || m->state == NAME)
		take_name(m, lower);
	else if (m->state == MEDIA_TYPE)
		take_media_type(m, lower);
	else if (m->state == STATUS)
		take_status(m, c);
	else if (m->state == METHOD)
		take_method(m, c);
	else
		take_digit(m, lower, m->state == LENGTH ? 10 : 16);
}

static __always_inline bool is_excluded(struct packet *p)
{
	struct tap *tap = tap_of(p);
	if (p->series.call || !tap || !tap->has_exclusions)
		return false;
	struct exclusion *e = &p->exclusion;
	u32 length = p->length - p->at < PREFIX ? p->length - p->at : PREFIX;
	__builtin_memcpy(e->path, p->window + p->at % WINDOW, PREFIX);
	e->tap = p->flow.tap;
	e->port = tap->only_ports ? p->flow.local_port : 0;
	e->bits = 8 * (sizeof(e->tap) + sizeof(e->port) + length);
	// A path that may go on in the next segment may be an excluded one.
	bool excluded = bpf_map_lookup_elem(&exclusions, e) || (p->cut && length < PREFIX);
	__builtin_memset(e->path, 0, PREFIX);
	return excluded;
}

static __always_inline void begin_body(struct http1_parser *m)
{
	if (m->chunked) {
		m->part = CHUNKS;
		m->number = 0;
		m->state = CHUNK_SIZE;
	} else {
		m->rest = m->number;
		m->state = m->number < LONGEST_BODY ? MESSAGE : STOPPED;
	}
}

static __always_inline void take_request(struct packet *p, struct connection *c, struct http1_parser *m)
{
	// Once the queue is full, only requests that came together can still be timed.
	if (waiting(c) >= MAX_PIPELINED || (waiting(c) >= QUEUE && elapsed(oldest(c), p->now) > AT_ONCE)) {
		stop_pairing(c, OUT_OF_TURN);
		m->state = STOPPED;
		return;
	}
	if (m->event_stream && !m->excluded)
		count_unpaired(STREAM, 1);
	u64 bit = 1ULL << c->tail % MAX_PIPELINED;
	c->bodiless = m->bodiless ? c->bodiless | bit : c->bodiless & ~bit;
	enqueue(c, p->now | (m->excluded || m->event_stream));
	begin_body(m);
}

static __always_inline void take_answer(struct connection *c, struct http1_parser *m)
{
	m->state = MESSAGE;
	if (m->status == 101) {
		stop_pairing(c, STREAM);
		m->state = STOPPED;
	} else if (m->status < 200) {
		// The wait for "100 Continue" is one for the server, although the request's last byte comes after it.
		if (m->status == 100 && waiting(c) == 1 && !c->owed) {
			c->carried += elapsed(oldest(c), m->began_at);
			extend_newest(c, m->began_at);
		}
	} else if (!waiting(c)) { // A server sends 400 and 408 unasked.
		m->state = STOPPED;
	} else {
		bool bodiless = c->bodiless >> c->head % MAX_PIPELINED & 1 || m->status == 204 || m->status == 304;
		if (m->event_stream && !(oldest(c) & UNTIMED))
			count_unpaired(STREAM, 1);
		finish(c, oldest(c) | m->event_stream, m->began_at, 1, m->status >= 500);
		c->head++;
		if (!bodiless && (m->chunked || m->has_length))
			begin_body(m);
		else if (!bodiless) // The body lasts until the close.
			m->state = STOPPED;
	}
}

__noinline int take_head(void)
{
	struct packet *p = this_packet();
	struct connection *c = p ? connection_of(p) : 0;
	if (c && p->from_client)
		take_request(p, c, &p->http1);
	else if (c)
		take_answer(c, &p->http1);
	return 0;
}

static __always_inline void end_line(struct http1_parser *m)
{
	if (m->state == MESSAGE || m->state == STOPPED)
		return;
	if (m->state == METHOD || m->state == STATUS || (m->part == CHUNKS && m->number >= LONGEST_BODY)) {
		m->state = STOPPED;
	} else if (m->part == CHUNKS && m->number) {
		m->rest = m->number + sizeof("\r\n") - 1;
		m->number = 0;
		m->state = CHUNK_SIZE;
	} else if (m->state != LINE) {
		m->part = m->part == HEAD ? HEAD : TRAILER;
		m->state = LINE;
	} else if (m->part == HEAD) {
		take_head();
	} else {
		m->part = HEAD;
		m->state = MESSAGE;
	}
}

#define EACH_BYTE(c) (0x0101010101010101 * (u64)(c))

// next_newline searches the window eight bytes at a time. It returns the window's end if there is none.
static __always_inline u32 next_newline(struct packet *p)
{
	u64 at = p->at, filled = p->filled;
#pragma nounroll
	for (; at < WINDOW && at < filled; at += 8) {
		u64 bytes = load8(p->window + at) ^ EACH_BYTE('\n'), zero = (bytes - EACH_BYTE(1)) & ~bytes & EACH_BYTE(0x80);
		if (zero) {
			at += ((zero & -zero) >> 7) * 0x0001020304050607 >> 56; // the place of the lowest byte that is set
			break;
		}
	}
	return at < filled ? at : filled;
}

// read_line moves on in the window, by a line at most.
__noinline int read_line(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	struct http1_parser *m = &p->http1;
#pragma nounroll
	for (int i = 0; i < 24 && m->state < PATH && p->at < p->filled; i++) {
		u8 c = p->window[p->at % WINDOW];
		if (c == '\n')
			break;
		p->at++;
		if (c != '\r')
			take_byte(p, m, c);
		barrier(); // The verifier would follow each value of a state that stayed in a register.
	}
	if (m->state == PATH && p->at < p->filled) {
		m->excluded = is_excluded(p);
		m->state = REST_OF_LINE;
	}
	if (m->state == REST_OF_LINE)
		p->at = next_newline(p);
	barrier();
	if (p->at < p->filled && p->window[p->at % WINDOW] == '\n') {
		p->at++;
		end_line(m);
	}
	return 0;
}

// read_window drops from the front of the packet what it has read, which ends at the next body.
__noinline int read_window(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	p->at = 0;
	p->filled = p->filled < WINDOW ? p->filled : WINDOW;
#pragma nounroll
	for (int i = 0; i < WINDOW / 8 && p->at < p->filled && !p->http1.rest && p->http1.state != STOPPED; i++)
		read_line();
	skip(p, p->at);
	skip_rest(p, &p->http1.rest);
	return 0;
}

static __always_inline bool is_in_body(struct http1_parser *m) { return m->rest || m->part != HEAD; }

// http1 reports whether it can still follow the connection.
static __noinline bool http1(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	struct http1_parser *m = &p->http1;
	*m = from->http1;
	if (p->from_client && is_in_body(m) && waiting(c))
		extend_newest(c, p->now);
	skip_rest(p, &m->rest);
	if (p->length) {
#pragma nounroll
		for (int i = 0; i < MAX_WINDOWS && p->length && m->state != STOPPED; i++) {
			fill_window(skb, p);
			read_window();
		}
		wipe_window(skb, p);
	}
	from->http1 = *m;
	if (p->from_client)
		c->owed = !is_in_body(m) && m->state != STOPPED;
	return m->state != STOPPED && !p->length;
}
