// Cleartext HTTP/2 and gRPC, paired by stream from the frame headers alone.
//
// A request is counted when its answer ends, since only then is it known to be no stream.
#pragma once

#include "record.h"

#define PREFACE_LENGTH 24
#define FRAME_HEADER 9
// No more than FRAME_START bytes of a frame are looked at.
#define FRAME_START (FRAME_HEADER + 4)
#define USUAL_MAX_FRAME 16384
#define LAST_STREAM 0x7fffffff
// An answer is a stream if it lasts a second, or sends several messages over more than STREAM_AFTER.
#define STREAM_AFTER (10 * MILLISECOND)
// An unanswered request keeps its slot from newer ones for this long.
#define KEEP_SLOT (30 * SECOND)

enum { DATA = 0, HEADERS = 1, RST_STREAM = 3, GOAWAY = 7, CONTINUATION = 9 };
enum { END_STREAM = 1, END_HEADERS = 4, PADDED = 8, PRIORITY = 0x20 };
// A request is ENDING while only the CONTINUATION of its last headers is missing.
enum { FREE, ASKING, ENDING, ASKED, ANSWERING, FAILING };

// The entries of HPACK's static table for `:method GET`, `:method POST` and `:status 500`.
enum { GET_FIELD = 0x82, POST_FIELD = 0x83, STATUS_500_FIELD = 0x8e };

static __always_inline u32 frame_length(const u8 *frame) { return big4(frame) >> 8; }
static __always_inline u32 frame_stream(const u8 *frame) { return big4(frame + 5); }

// is_frame reports whether these bytes are a likely frame header. Random ones pass once in a million.
static __always_inline bool is_frame(const u8 *frame)
{
	u32 stream = frame_stream(frame);
	return frame_length(frame) <= USUAL_MAX_FRAME && frame[3] <= CONTINUATION && !(frame[4] & 0xd2) &&
	       (stream ? stream & 1 && !(stream >> 31) : frame[3] > RST_STREAM);
}

static __always_inline u16 tag_of(u32 id) { return id / 2 / STREAMS; }

static __always_inline bool begins_http2_request(struct packet *p)
{
	u8 field = p->start[FRAME_HEADER];
	return is_frame(p->start) && p->start[3] == HEADERS && (field == GET_FIELD || field == POST_FIELD) &&
	       FRAME_HEADER + frame_length(p->start) <= p->length;
}

// is_5xx reads a status that is indexed statically or spelled out. One from the dynamic table or behind padding goes unseen.
static __always_inline bool is_5xx(const u8 *frame)
{
	const u8 *block = frame + FRAME_HEADER;
	if (frame[3] != HEADERS || frame[4] & (PADDED | PRIORITY) || !frame_length(frame))
		return false;
	if (block[0] == STATUS_500_FIELD)
		return true;
	u8 name = block[0] & 0x0f;
	if (block[0] & 0xa0 || name < 8 || name > 14)
		return false;
	return block[1] & 0x80 ? block[2] >> 2 == 0x1b : block[2] == '5'; // 011011 is the Huffman code of 5.
}

// client_frame takes a frame of a request that has yet to end.
static __always_inline void client_frame(struct packet *p, struct stream *s, u8 type, u8 flags)
{
	s->asked_at = p->now;
	if (type == CONTINUATION ? s->state == ENDING : flags & END_STREAM)
		s->state = type == DATA || flags & END_HEADERS ? ASKED : ENDING;
}

static __always_inline void open_stream(struct packet *p, struct connection *c, struct stream *s, u32 id, u8 flags)
{
	c->last_stream = id;
	enqueue(c, p->now); // The agent looks here for requests that a frozen server has not read.
	if (s->state == ASKED && elapsed(s->asked_at, p->now) < KEEP_SLOT) {
		count_unpaired(OVER_LIMIT, 1);
		return;
	}
	*s = (struct stream){.tag = tag_of(id), .state = ASKING};
	client_frame(p, s, HEADERS, flags);
}

// A cancelled request looks like a quiet stream that its client has left. It is a failure
// only if the client asked it after giving up on another, and nothing has been answered since.
static __always_inline void cancel_stream(struct packet *p, struct connection *c, struct stream *s)
{
	if (s->state == ASKED) {
		if (!c->cancelled_at)
			c->cancelled_at = p->now;
		else if (after(s->asked_at, c->cancelled_at))
			finish(c, s->asked_at, p->now, 1, true);
	}
	s->state = FREE;
}

static __always_inline void end_stream(struct packet *p, struct connection *c, struct stream *s)
{
	u32 lasted = elapsed(s->answered_at, p->http2.began_at);
	if (lasted >= SECOND || (s->messages > 1 && lasted > STREAM_AFTER))
		count_unpaired(STREAM, 1);
	else
		finish(c, s->asked_at, s->answered_at, 1, s->state == FAILING);
	s->state = FREE;
}

static __always_inline void server_frame(struct packet *p, struct connection *c, struct stream *s, u8 type, bool ends)
{
	if (type == RST_STREAM) {
		if (s->state == ASKED && big4(p->http2.frame + FRAME_HEADER))
			finish(c, s->asked_at, p->http2.began_at, 1, true);
		s->state = FREE;
		return;
	}
	if (s->state < ASKED) { // Both sides send at once.
		count_unpaired(STREAM, 1);
		s->state = FREE;
		return;
	}
	if (s->state == ASKED) {
		s->state = is_5xx(p->http2.frame) ? FAILING : ANSWERING;
		s->answered_at = p->http2.began_at;
		c->cancelled_at = 0;
	}
	u32 length = frame_length(p->http2.frame);
	if (type == DATA && length && length < USUAL_MAX_FRAME && s->messages < 2)
		s->messages++;
	if (ends)
		end_stream(p, c, s);
}

// forget_streams drops the streams above an id without counting them, or all streams for 0.
__noinline int forget_streams(u32 above)
{
	struct packet *p = this_packet();
	struct stream_table *table = p ? bpf_map_lookup_elem(&streams, &p->flow) : 0;
	for (u32 i = 0; table && i < STREAMS; i++) {
		// A tag and a place give the 25 low bits of an id, which are enough to compare those in use.
		u32 id = (table->slots[i].tag * STREAMS + i) * 2 + 1;
		if (!above || after(id << 7, above << 7))
			table->slots[i].state = FREE;
	}
	return 0;
}

// take_goaway forgets the requests that a server will not process, since their client sends them again on a new connection.
static __always_inline void take_goaway(struct connection *c, u32 last)
{
	if (last != LAST_STREAM) {
		c->last_stream = LAST_STREAM;
		forget_streams(last);
	}
}

// take_frame takes in a frame once its last byte has come.
__noinline int take_frame(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	const u8 *frame = p->http2.frame;
	u8 type = frame[3];
	u32 id = frame_stream(frame) & LAST_STREAM;
	bool goes_away = type == GOAWAY && !p->from_client;
	if (!goes_away && (!(id & 1) || (type != DATA && type != HEADERS && type != RST_STREAM && type != CONTINUATION)))
		return 0;
	struct connection *c = connection_of(p);
	struct stream_table *table = bpf_map_lookup_elem(&streams, &p->flow);
	if (!c || !table)
		return 0;
	struct stream *s = &table->slots[id / 2 % STREAMS];
	bool known = s->state != FREE && s->tag == tag_of(id);
	if (goes_away) {
		take_goaway(c, big4(frame + FRAME_HEADER) & LAST_STREAM);
	} else if (!known) {
		if (p->from_client && type == HEADERS && id > c->last_stream) // Those on an older stream are trailers.
			open_stream(p, c, s, id, frame[4]);
	} else if (!p->from_client) {
		server_frame(p, c, s, type, frame[4] & END_STREAM);
	} else if (type == RST_STREAM) {
		cancel_stream(p, c, s);
	} else if (s->state < ASKED) {
		client_frame(p, s, type, frame[4]);
	}
	return 0;
}

// needed is how many of a frame's first bytes take_frame looks at.
static __always_inline u32 needed(struct packet *p, const u8 *frame)
{
	u32 length = frame_length(frame);
	return p->from_client || (frame[3] != HEADERS && frame[3] != RST_STREAM && frame[3] != GOAWAY) ? FRAME_HEADER : FRAME_HEADER + (length < 4 ? length : 4);
}

// read_frame drops one frame from the front of the packet, or as much of it as there is.
__noinline int read_frame(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	struct http2_parser *m = &p->http2;
	if (!m->rest) {
		u32 held = m->length % 16;
		if (!held)
			m->began_at = p->now;
		__builtin_memcpy(p->frame, m->frame, sizeof(m->frame));
		const u8 *next = p->window + p->at % WINDOW;
		*(u64 *)(p->frame + held) = load8(next);
		*(u64 *)(p->frame + held + FRAME_START - 8) = load8(next + FRAME_START - 8);
		m->length = held + (p->length < FRAME_START ? p->length : FRAME_START);
		__builtin_memcpy(m->frame, p->frame, sizeof(m->frame));
		if (m->length < FRAME_HEADER || m->length < needed(p, p->frame)) {
			skip(p, p->length);
			return 0;
		}
		m->rest = FRAME_HEADER + frame_length(p->frame) - held;
	}
	skip_rest(p, &m->rest);
	if (!m->rest) {
		if (m->length) // The preface has none.
			take_frame();
		*m = (struct http2_parser){};
	} else if (needed(p, m->frame) == FRAME_HEADER) { // No payload is kept that is not needed.
		__builtin_memset(m->frame + FRAME_HEADER, 0, sizeof(m->frame) - FRAME_HEADER);
	}
	return 0;
}

// read_frames drops from the front of the packet the frames that begin in the window.
__noinline int read_frames(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	// Bytes of an earlier window must not be kept as part of a header that the packet's end cuts short.
	u64 filled = p->filled;
	if (filled <= WINDOW + PREFIX)
		*(u64 *)(p->window + filled) = *(u64 *)(p->window + filled + 8) = 0;
	u32 offset = p->offset;
	p->at = 0;
#pragma nounroll
	for (int i = 0; i <= WINDOW / FRAME_HEADER && p->length && p->at < WINDOW; i++) {
		read_frame();
		p->at = p->offset - offset;
	}
	return 0;
}

// drop_streams counts the requests that a closing server leaves unanswered. Some may be quiet
// streams, so they count as refusals, which have no latency.
__noinline int drop_streams(void)
{
	struct packet *p = this_packet();
	struct stream_table *table = p ? bpf_map_lookup_elem(&streams, &p->flow) : 0;
	struct counters *counters = table ? counters_of(p, false) : 0;
	for (u32 i = 0; counters && i < STREAMS; i++) {
		if (table->slots[i].state == ASKED)
			__sync_fetch_and_add(&counters->refused, 1);
		table->slots[i].state = FREE;
	}
	return 0;
}

// begin_http2 takes the packet to have so many bytes before a frame.
static __always_inline void begin_http2(struct packet *p, struct connection *c, u32 before)
{
	struct tap *tap = tap_of(p);
	if (!tap || tap->connections_left < HTTP2_COST || bpf_map_update_elem(&streams, &p->flow, zeros, BPF_ANY)) {
		stop_pairing(c, OVER_LIMIT);
		return;
	}
	__sync_fetch_and_add(&tap->connections_left, 1 - HTTP2_COST);
	c->protocol = HTTP2;
	c->halves[CLIENT].http2 = (struct http2_parser){.rest = before};
	c->halves[SERVER].http2 = (struct http2_parser){.lost = !before || c->halves[SERVER].was_cut};
}

// lose_frames follows a gap. One in the server's bytes may hide the answer to any request.
static __always_inline void lose_frames(struct connection *c, bool of_client)
{
	if (of_client) {
		c->halves[CLIENT].http2.lost = c->missed_frames = true;
	} else {
		c->halves[SERVER].http2.lost = true;
		forget_streams(0);
	}
}

// http2 reports whether it knows where the next frame begins.
static __noinline bool http2(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	if (!p->from_client)
		clear_queue(c);
	if (from->http2.lost) {
		if (p->length < FRAME_HEADER || !is_frame(p->start))
			return false;
		from->http2 = (struct http2_parser){};
	}
	p->http2 = from->http2;
#pragma nounroll
	for (int i = 0; i < MAX_WINDOWS && p->length; i++) {
		fill_window(skb, p);
		read_frames();
	}
	wipe_window(skb, p);
	from->http2 = p->http2;
	return !p->length;
}
