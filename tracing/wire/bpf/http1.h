// HTTP/1 in the clear. Answers come in the order of their requests, so pipelined ones pair by a queue.
#pragma once

#include "turns.h"

// An answer as slow as this is searched for the type of server-sent events.
#define SEARCH_ANSWER_AFTER (2 * MILLISECOND)
// MAX_AT_ONCE bounds the requests or answers that are counted in one packet.
#define MAX_AT_ONCE 32

// path_offset returns where the path begins if the packet begins a request, or else zero.
static __always_inline u32 path_offset(struct packet *p)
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
		return 0;
	// A request to a proxy has a whole URL.
	return p->start[at - 1] == ' ' && (p->start[at] == '/' || load4(p->start + at) == TEXT4("http")) ? at : 0;
}

// match_slash looks at the text around one slash in the window.
__noinline int match_slash(u64 place)
{
	struct packet *p = this_packet();
	if (!p || place >= WINDOW)
		return 0;
	const u8 *at = p->window + place;
	if (load8(at) == TEXT8("text/eve") && load8(at + 8) == TEXT8("nt-strea")) {
		p->event_stream = true;
	} else if (load8(at) == TEXT8("HTTP/1.1")) {
		if (at[8] == '\r') {
			p->requests++;
		} else if (at[8] == ' ' && (u8)(at[9] - '2') < 4) {
			p->failures |= (u32)(at[9] == '5') << p->answers % MAX_AT_ONCE;
			p->answers++;
		}
	}
	return 0;
}

#define LOWER(word) ((word) | 0x2020202020202020)

// match_header looks at the line that follows one newline in the window, for where the request's body ends.
__noinline int match_header(u64 place)
{
	struct packet *p = this_packet();
	if (!p || place >= WINDOW)
		return 0;
	const u8 *at = p->window + place + 1;
	if (at[0] == '\r') {
		p->headers_end = place + 3;
	} else if (LOWER(load8(at)) == TEXT8("transfer")) {
		p->chunked = true;
	} else if (LOWER(load8(at)) == TEXT8("content-") && LOWER(load8(at + 8)) == TEXT8("length: ")) {
		for (int i = 16; i < 26 && is_digit(at[i]); i++)
			p->content_length = 10 * p->content_length + at[i] - '0';
	}
	return 0;
}

// search_slashes counts the request lines and status lines in the window, and looks for text/event-stream.
// Each has a slash as its fifth byte.
__noinline int search_slashes(u32 length)
{
	struct packet *p = this_packet();
#pragma nounroll
	for (u64 i = 0; p && i < WINDOW - 4 && i + 4 < length; i++)
		if (p->window[i + 4] == '/')
			match_slash(i);
	return 0;
}

__noinline int search_headers(u32 length)
{
	struct packet *p = this_packet();
#pragma nounroll
	for (u64 i = 0; p && i < WINDOW && i < length && !p->headers_end; i++)
		if (p->window[i] == '\n')
			match_header(i);
	return 0;
}

static __always_inline void search_window(struct __sk_buff *skb, struct packet *p, u32 from, bool headers)
{
	u32 length = copy_payload(skb, p, from, p->window, WINDOW);
	if (headers)
		search_headers(length);
	search_slashes(p->headers_end ?: length);
	wipe(skb, p->window, WINDOW);
}

// is_uploading reports whether the request's body has yet to end. Until then the server owes no answer.
static __always_inline bool is_uploading(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	if (!c->chunked)
		return after(c->request_end, c->halves[CLIENT].next_seq);
	return copy_payload(skb, p, p->length - 5, p->frame, 5) < 5 || p->frame[0] != '0' || load4(p->frame + 1) != TEXT4("\r\n\r\n");
}

static __always_inline bool is_excluded(struct __sk_buff *skb, struct packet *p, struct connection *c, u32 path)
{
	struct tap *tap = tap_of(p);
	if (!c->serving || !tap || !tap->has_exclusions)
		return false;
	struct exclusion *e = &p->exclusion;
	e->tap = p->flow.tap;
	e->port = tap->only_ports ? p->flow.local_port : 0;
	e->bits = 8 * (sizeof(e->tap) + sizeof(e->port) + copy_payload(skb, p, path, e->path, PREFIX));
	bool excluded = bpf_map_lookup_elem(&exclusions, e);
	wipe(skb, e->path, PREFIX);
	return excluded;
}

__noinline int take_further_requests(void)
{
	struct packet *p = this_packet();
	struct connection *c = p ? connection_of(p) : 0;
	for (u32 i = 1; c && i < MAX_AT_ONCE && i < p->requests; i++)
		enqueue(c, c->newest);
	return 0;
}

static __noinline void http1_client(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	// A body may begin like a request.
	u32 path = waiting(c) && after(c->request_end, p->seq) ? 0 : path_offset(p);
	if (!path) {
		if (waiting(c)) {
			extend_newest(c, p->now);
			c->owed |= !c->uncounted && !is_uploading(skb, p, c);
		} else {
			c->newest = p->now; // The method may be a rare one.
		}
		return;
	}
	// Where the queue may be wrong or is full, only requests that came together can still be timed.
	bool together = !waiting(c) || elapsed(oldest(c), p->now) <= AT_ONCE;
	if (!together && (c->uncounted || waiting(c) >= QUEUE)) {
		stop_pairing(c, OUT_OF_TURN);
		return;
	}
	bool excluded = is_excluded(skb, p, c, path);
	bool has_body = load4(p->start) != TEXT4("GET ");
	p->requests = p->event_stream = p->chunked = p->headers_end = p->content_length = 0;
	search_window(skb, p, 0, has_body);
	if (p->event_stream && !excluded)
		count_unpaired(STREAM, 1);
	// What looks like a request behind a body of unknown length may be part of that body.
	c->uncounted = waiting(c) && (c->uncounted || c->chunked);
	c->chunked = p->chunked;
	c->request_end = p->seq + (p->headers_end ? p->headers_end + p->content_length : 0);
	c->owed = !c->uncounted && !is_uploading(skb, p, c);
	enqueue(c, p->now | (excluded || p->event_stream));
	if (!has_body && p->requests > 1)
		take_further_requests();
}

__noinline int take_answers(void)
{
	struct packet *p = this_packet();
	struct connection *c = p ? connection_of(p) : 0;
	for (u32 i = 0; c && i < MAX_AT_ONCE && i < p->answers && waiting(c); i++) {
		if (p->event_stream && !(oldest(c) & UNTIMED))
			count_unpaired(STREAM, 1);
		finish(c, oldest(c) | p->event_stream, p->now, 1, p->failures >> i & 1);
		c->head++;
	}
	return 0;
}

static __noinline void http1_server(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	bool begins = load4(p->start) == TEXT4("HTTP") && load4(p->start + 3) == TEXT4("P/1.");
	u32 status = load4(p->start + 8);
	if (begins && status == TEXT4(" 101")) {
		stop_pairing(c, STREAM);
		return;
	}
	bool interim = begins && p->start[9] == '1', answers = begins && !interim;
	if (!waiting(c)) {
		// Its request came with the newest one, uncounted. A server also sends 400 and 408 unasked.
		if (answers && c->newest && status != TEXT4(" 400") && status != TEXT4(" 408"))
			finish(c, c->newest, p->now, 1, p->start[9] == '5');
		return;
	}

	p->answers = answers;
	p->failures = answers && p->start[9] == '5';
	p->event_stream = p->headers_end = 0;
	bool pipelined = waiting(c) > answers;
	if (pipelined || elapsed(oldest(c), p->now) >= SEARCH_ANSWER_AFTER)
		search_window(skb, p, begins, false);
	take_answers();
	if (pipelined && p->length > WINDOW) {
		c->uncounted = true;
		c->owed = false;
	}
}
