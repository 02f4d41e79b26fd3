// Counting outcomes, and the queue of requests that wait on a connection.
//
// The verifier checks a function that is not static only once, however often it is called.
// Such a function can take no pointer but the skb, so it looks up this CPU's packet itself.
#pragma once

#include "packet.h"

// A client that closes after waiting GAVE_UP_AFTER has given up. One that closes sooner may still read
// the answer, and one that leaves within CHANGED_ITS_MIND is no sign of trouble.
#define GAVE_UP_AFTER SECOND
#define CHANGED_ITS_MIND (250 * MILLISECOND)

static __always_inline struct tap *tap_of(struct packet *p) { return bpf_map_lookup_elem(&taps, &p->flow.tap); }
static __always_inline struct connection *connection_of(struct packet *p) { return bpf_map_lookup_elem(&connections, &p->flow); }

// choose_series says whose the packet's outcomes are: a local port's or a peer's.
static __always_inline void choose_series(struct packet *p, bool serving)
{
	struct series *s = &p->series;
	s->tap = p->flow.tap;
	s->port = serving ? p->flow.local_port : p->flow.remote_port;
	s->call = !serving;
	s->failed = false;
	for (int i = 0; i < 4; i++)
		s->peer[i] = serving ? 0 : p->flow.remote[i];
}

// is_served reports whether the local port is known to accept connections.
static __always_inline bool is_served(struct packet *p)
{
	choose_series(p, true);
	return bpf_map_lookup_elem(&histograms, &p->series);
}

// counters_of makes the series if it is new. Past the tap's allowance it uses that of port 0.
static __noinline struct counters *counters_of(struct packet *p, bool failed)
{
	struct series s = p->series;
	s.failed = failed;
	struct counters *found = bpf_map_lookup_elem(&histograms, &s);
	struct tap *tap = found ? 0 : tap_of(p);
	if (!tap)
		return found;
	s32 *left = s.call ? &tap->peers_left : &tap->ports_left;
	if (*left <= 0)
		s = (struct series){.tap = s.tap, .call = s.call, .failed = failed};
	if (!bpf_map_update_elem(&histograms, &s, zeros, BPF_NOEXIST))
		__sync_fetch_and_add(left, -1);
	return bpf_map_lookup_elem(&histograms, &s);
}

// bin_of is the inverse of binDuration in histogram.go.
static __always_inline u32 bin_of(u32 microseconds)
{
	u32 shift = 0;
#pragma unroll
	for (u32 step = 16; step; step /= 2)
		if (microseconds >> shift >> step >= 16)
			shift += step;
	return shift * 16 + (microseconds >> shift);
}

__noinline int record(u32 latency, u32 count, u32 failed)
{
	struct packet *p = this_packet();
	struct counters *c = p ? counters_of(p, failed) : 0;
	u64 bin = bin_of(latency);
	barrier_var(bin);
	if (c && bin < BINS)
		__sync_fetch_and_add(&c->bins[bin], count);
	return 0;
}

// count_unpaired with PAIRED only makes sure that the series exists.
__noinline int count_unpaired(u64 why, u32 turns)
{
	struct packet *p = this_packet();
	struct counters *c = p ? counters_of(p, false) : 0;
	if (c && why < PAIRINGS)
		__sync_fetch_and_add(&c->unpaired[why], turns);
	return 0;
}

static __always_inline void count_refusal(struct packet *p, bool serving)
{
	// A scan of closed ports must not use up the allowance of series.
	if (serving && !is_served(p))
		p->series.port = 0;
	struct counters *c = counters_of(p, false);
	if (c)
		__sync_fetch_and_add(&c->refused, 1);
}

// Two CPUs may work on one queue, with no lock. Where both end the same request the head passes the tail, until the next request.
static __always_inline u32 waiting(struct connection *c)
{
	s32 n = c->tail - c->head;
	return n > 0 ? n : 0;
}

static __always_inline u32 oldest(struct connection *c) { return c->queue[c->head % QUEUE]; }
static __always_inline void clear_queue(struct connection *c) { c->head = c->tail; }

static __always_inline void enqueue(struct connection *c, u32 asked)
{
	if (waiting(c) < QUEUE)
		c->queue[c->tail % QUEUE] = asked;
	c->newest = asked;
	c->tail++;
}

// extend_newest notes more bytes of the newest request, whose latency runs from its last byte.
static __always_inline void extend_newest(struct connection *c, u32 now)
{
	c->newest = now | (c->newest & UNTIMED);
	if (waiting(c) <= QUEUE)
		c->queue[(c->tail - 1) % QUEUE] = c->newest;
}

static __always_inline void finish(struct connection *c, u32 asked, u32 now, u32 count, bool failed)
{
	if (!(asked & UNTIMED))
		record(elapsed(asked, now) + c->carried, count, failed);
	c->carried = 0;
}

// finish_all ends every waiting request. Those that the queue has no times for are taken to have come evenly.
static __noinline void finish_all(struct connection *c, u32 now, bool failed)
{
	u32 head = c->head, n = waiting(c), first = oldest(c), span = elapsed(first, c->newest);
	for (u32 i = 0; i < QUEUE && i < n; i++) {
		if (n <= QUEUE)
			finish(c, c->queue[(head + i) % QUEUE], now, 1, failed);
		else
			finish(c, first + (span / (QUEUE - 1) * i & ~UNTIMED), now, (n + i) / QUEUE, failed);
	}
	c->head = head + n;
}

// carry_wait ends a wait for a handshake, which is no request.
static __always_inline void carry_wait(struct connection *c, u32 now)
{
	if (waiting(c))
		c->carried += elapsed(oldest(c), now);
	clear_queue(c);
}

// is_owed reports whether the server is sure to owe an answer to the waiting requests. connections.go has the same.
static __always_inline bool is_owed(struct connection *c) { return c->owed && !c->halves[CLIENT].was_cut && !c->unconfirmed; }

// stop_pairing holds for the rest of the connection.
static __always_inline void stop_pairing(struct connection *c, enum pairing why)
{
	count_unpaired(why, waiting(c) ?: 1);
	c->pairing = why;
	c->owed = false;
	clear_queue(c);
}
