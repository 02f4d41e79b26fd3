// Pairing for any protocol in which client and server take turns. It needs no decoder, and so
// has to notice by timing alone when a connection does not take turns.
#pragma once

#include "record.h"

// Packets within AT_ONCE of each other are taken to be one message, written in parts.
#define AT_ONCE MILLISECOND
// A client that sends MAX_MESSAGES over more than MESSAGES_OVER does not wait for answers.
#define MAX_MESSAGES 4
#define MESSAGES_OVER (5 * MILLISECOND)
// A server that speaks again, unasked, after PUSH_AFTER is pushing. One that does it MAX_PUSHES
// times, or after a second, sends a stream.
#define PUSH_AFTER (50 * MILLISECOND)
#define MAX_PUSHES 3
// A turn of more than UPLOAD bytes can stall in the network at what looks like its end, so it is owed no answer.
#define UPLOAD 8192

// client_turn keeps two times: the queue has the first packet that may have ended the request, and newest the last.
static __noinline void client_turn(struct packet *p, struct connection *c, bool owed)
{
	if (!waiting(c)) {
		enqueue(c, p->now);
		c->owed = owed;
		c->messages = 1;
		c->pushes = 0;
		c->turn_length = p->cut_or_long ? LONG_PACKET : p->length;
		c->first_length = c->first_length ?: c->turn_length;
	} else if (p->cut_or_long || c->halves[CLIENT].was_cut_or_long) {
		extend_newest(c, p->now);
		c->messages = 1;
	} else {
		c->newest = p->now | (c->newest & UNTIMED);
		if (c->messages < MAX_MESSAGES)
			c->messages++;
		if (c->messages == MAX_MESSAGES && elapsed(oldest(c), p->now) > MESSAGES_OVER) {
			u32 since = oldest(c);
			stop_pairing(c, c->halves[SERVER].has_sent ? OUT_OF_TURN : STREAM);
			enqueue(c, since); // The agent still looks whether the server has stopped reading.
		}
	}
}

// answer_turn times the request only if it matters little which of its packets ended it.
static __noinline void answer_turn(struct connection *c, u32 now)
{
	u32 doubt = elapsed(oldest(c), c->newest);
	if (doubt <= AT_ONCE || doubt <= elapsed(c->newest, now) / 16)
		finish(c, c->newest, now, 1, false);
	else
		count_unpaired(OUT_OF_TURN, c->messages);
	clear_queue(c);
}

static __noinline void server_turn(struct packet *p, struct connection *c)
{
	struct half *server = &c->halves[SERVER];
	if (waiting(c)) {
		answer_turn(c, p->now);
		return;
	}
	// A known protocol may send a long result in parts, or a notification.
	if (c->protocol != OPAQUE || !server->has_sent || server->was_cut_or_long)
		return;
	u32 quiet = elapsed(server->sent_at, p->now);
	if (quiet >= SECOND || (quiet >= PUSH_AFTER && ++c->pushes >= MAX_PUSHES))
		stop_pairing(c, STREAM);
}

// unpaired_turn counts the turns of a connection that is not timed, and keeps when the present one began.
static __always_inline void unpaired_turn(struct packet *p, struct connection *c)
{
	if (!p->from_client) {
		clear_queue(c);
	} else if (!waiting(c)) {
		enqueue(c, p->now);
		// A stray packet of a closed connection looks like one that was already open.
		if (c->pairing != PREEXISTING || c->halves[SERVER].has_sent)
			count_unpaired(c->pairing, 1);
	}
}
