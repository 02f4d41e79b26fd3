// Cleartext HTTP/2 and gRPC, paired by stream from the frame headers alone.
//
// A request is counted when its answer ends, since only then is it known to be no stream.
#pragma once

#include "record.h"

#define PREFACE_LENGTH 24
#define FRAME_HEADER 9
// MAX_FRAMES bounds the frames that are read in one packet.
#define MAX_FRAMES 512
#define USUAL_MAX_FRAME 16384
// An answer is a stream if it lasts a second, or sends several messages over more than STREAM_AFTER.
#define STREAM_AFTER (10 * MILLISECOND)
// An unanswered request keeps its slot from newer ones for this long.
#define KEEP_SLOT (30 * SECOND)

enum { DATA = 0, HEADERS = 1, RST_STREAM = 3, CONTINUATION = 9 };
enum { END_STREAM = 1 };
enum { FREE, ASKING, ASKED, ANSWERING, FAILING };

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

static __always_inline bool begins_http2_request(struct packet *p)
{
	u8 field = p->start[FRAME_HEADER];
	return is_frame(p->start) && p->start[3] == HEADERS && (field == GET_FIELD || field == POST_FIELD) &&
	       FRAME_HEADER + frame_length(p->start) <= p->length;
}

// is_5xx reads a status that is indexed statically or spelled out. One from the dynamic table goes unseen.
static __always_inline bool is_5xx(const u8 *block)
{
	if (block[0] == STATUS_500_FIELD)
		return true;
	u8 name = block[0] & 0x0f;
	if (block[0] & 0xa0 || name < 8 || name > 14)
		return false;
	return block[1] & 0x80 ? block[2] >> 2 == 0x1b : block[2] == '5'; // 011011 is the Huffman code of 5.
}

static __always_inline void open_stream(struct packet *p, struct connection *c, struct stream *s, u16 tag, bool ends)
{
	enqueue(c, p->now); // The agent looks here for requests that a frozen server has not read.
	if (s->state == ASKED && elapsed(s->asked_at, p->now) < KEEP_SLOT) {
		count_unpaired(OVER_LIMIT, 1);
		return;
	}
	*s = (struct stream){.asked_at = p->now, .tag = tag, .state = ends ? ASKED : ASKING};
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
	u32 lasted = elapsed(s->answered_at, p->now);
	if (lasted >= SECOND || (s->messages > 1 && lasted > STREAM_AFTER))
		count_unpaired(STREAM, 1);
	else
		finish(c, s->asked_at, s->answered_at, 1, s->state == FAILING);
	s->state = FREE;
}

static __always_inline void server_frame(struct packet *p, struct connection *c, struct stream *s, u8 type, bool ends)
{
	if (type == RST_STREAM) {
		if (s->state == ASKED && big4(p->frame + FRAME_HEADER))
			finish(c, s->asked_at, p->now, 1, true);
		s->state = FREE;
		return;
	}
	if (s->state == ASKING) { // Both sides send at once.
		count_unpaired(STREAM, 1);
		s->state = FREE;
		return;
	}
	if (s->state == ASKED) {
		s->state = type == HEADERS && is_5xx(p->frame + FRAME_HEADER) ? FAILING : ANSWERING;
		s->answered_at = p->now;
		c->cancelled_at = 0;
	}
	u32 length = frame_length(p->frame);
	if (type == DATA && length && length < USUAL_MAX_FRAME && s->messages < 2)
		s->messages++;
	if (ends)
		end_stream(p, c, s);
}

// take_frame takes in the frame at hand, and moves on to the next.
__noinline int take_frame(void)
{
	struct packet *p = this_packet();
	if (!p)
		return 0;
	p->frame_at += FRAME_HEADER + frame_length(p->frame);
	u8 type = p->frame[3];
	u32 id = frame_stream(p->frame);
	if (!(id & 1) || (type != DATA && type != HEADERS && type != RST_STREAM))
		return 0;
	struct connection *c = connection_of(p);
	struct stream_table *table = bpf_map_lookup_elem(&streams, &p->flow);
	if (!c || !table)
		return 0;
	struct stream *s = &table->slots[id / 2 % STREAMS];
	u16 tag = id / 2 / STREAMS;
	bool known = s->state != FREE && s->tag == tag, ends = p->frame[4] & END_STREAM;
	if (!known) {
		if (p->from_client && type == HEADERS)
			open_stream(p, c, s, tag, ends);
	} else if (!p->from_client) {
		server_frame(p, c, s, type, ends);
	} else if (type == RST_STREAM) {
		cancel_stream(p, c, s);
	} else if (s->state == ASKING) {
		s->asked_at = p->now;
		s->state = ends ? ASKED : ASKING;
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
	c->halves[CLIENT].next_frame = p->seq + before;
	c->halves[SERVER].next_frame = p->ack - 1; // Its next packet must show a frame to be believed.
}

static __noinline void http2(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	if (!p->from_client)
		clear_queue(c);
	if (after(p->seq, from->next_frame)) {
		// A frame header was missed. The requests that it may have answered are never counted.
		if (p->length < FRAME_HEADER || !is_frame(p->start))
			return;
		from->next_frame = p->seq;
	}
	p->frame_at = from->next_frame - p->seq;
#pragma nounroll
	for (u32 i = 0; i < MAX_FRAMES; i++) {
		if (copy_payload(skb, p, p->frame_at, p->frame, sizeof(p->frame)) < FRAME_HEADER)
			break;
		take_frame();
	}
	from->next_frame = p->seq + p->frame_at;
}
