// This socket filter sees a network namespace's packets in both directions, follows its TCP
// connections, and counts each request's latency in a histogram. It copies no packet to the agent.
// After a change here, run `make filter`.

#include "commands.h"
#include "http1.h"
#include "http2.h"
#include "tls.h"

// Linux gives clients their ports from here up.
#define FIRST_EPHEMERAL_PORT 32768
#define LONGEST_PROXY_LINE 107

char __license[] SEC("license") = "Apache-2.0";

// recognize looks at the start of a client's turn while the protocol is unknown.
// It joins a connection that was already open only at what is surely the start of a request.
static __noinline void recognize(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	bool joining = c->pairing == PREEXISTING;
	u32 word = load4(p->start);
	if (path_offset(p))
		c->protocol = HTTP1;
	else if (redis_command(p) || (!joining && (word == TEXT4("BLPO") || word == TEXT4("BRPO"))))
		c->protocol = REDIS;
	else if (begins_postgres(p) || (joining && postgres_message(p) == REQUEST))
		c->protocol = POSTGRES;
	else if (joining && mysql_message(p) == REQUEST)
		c->protocol = MYSQL;
	else if (thrift_message(p) != OTHER)
		c->protocol = THRIFT;
	else if (load8(p->start) == TEXT8("PRI * HT"))
		begin_http2(p, c, PREFACE_LENGTH);
	else if (joining && begins_http2_request(p))
		begin_http2(p, c, 0);
	else if (word == TEXT4("AMQP") || word == TEXT4("SSH-") || load8(p->start) == TEXT8("CONNECT ") || awaits_mongodb_news(p))
		stop_pairing(c, STREAM); // CONNECT opens a tunnel, or a session of NATS.

	if (c->protocol != OPAQUE || (joining && is_hello(p, CLIENT_HELLO))) {
		c->pairing = PAIRED;
		clear_queue(c);
	}
}

static __always_inline void client_payload(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	if (c->tls != NO_TLS)
		tls_client(skb, p, c);
	else if (c->protocol == HTTP1)
		http1_client(skb, p, c);
	else if (c->protocol == REDIS)
		redis_client(p, c);
	else
		command_client(p, c);
}

static __always_inline void server_payload(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	if (c->tls != NO_TLS)
		tls_server(skb, p, c);
	else if (c->protocol == HTTP1)
		http1_server(skb, p, c);
	else if (c->protocol == REDIS)
		finish_all(c, p->now, false);
	else if (c->speaker == NOBODY && is_mysql_greeting(p))
		c->protocol = MYSQL;
	else
		server_turn(p, c);
}

// is_new drops from the packet the bytes that were seen before, and reports whether any are left.
static __always_inline bool is_new(struct packet *p, struct half *from)
{
	u32 end = p->seq + p->length;
	if (!from->has_seq) {
		from->has_seq = true;
		from->next_seq = from->gap_seq = from->gap_end = p->seq;
	}
	if (!after(end, from->next_seq)) {
		if (!after(end, from->gap_seq) || !after(from->gap_end, p->seq) || from->gap_seq == from->gap_end)
			return false;
		if (!after(p->seq, from->gap_seq))
			from->gap_seq = after(end, from->gap_end) ? from->gap_end : end;
		return true;
	}
	if (after(p->seq, from->next_seq)) {
		if (from->gap_seq == from->gap_end)
			from->gap_seq = from->next_seq;
		from->gap_end = p->seq;
	} else {
		skip(p, from->next_seq - p->seq);
	}
	from->next_seq = end;
	return true;
}

// proxy_header returns the length of the header of the PROXY protocol with which a balancer may begin, or zero.
static __noinline u32 proxy_header(struct __sk_buff *skb, struct packet *p)
{
	if (load8(p->start) == TEXT8("\r\n\r\n\0\r\nQ"))
		return 16 + big2(p->start + 14);
	if (load8(p->start) != TEXT8("PROXY TC"))
		return 0;
	for (u32 i = 16; i < LONGEST_PROXY_LINE; i++)
		if (!copy_payload(skb, p, i, p->frame, 1) || p->frame[0] == '\n')
			return i + 1;
	return 0;
}

static __always_inline void read_start(struct __sk_buff *skb, struct packet *p)
{
	__builtin_memset(p->start, 0, sizeof(p->start));
	copy_payload(skb, p, 0, p->start, sizeof(p->start));
}

static __always_inline void take_payload(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	read_start(skb, p);
	if (p->from_client && !from->has_sent) {
		p->frame_at = proxy_header(skb, p);
		if (p->frame_at >= p->length)
			return;
		skip(p, p->frame_at);
		read_start(skb, p);
	}
	// What a client sends after its server has closed is a farewell, or a request that it will repeat.
	if (p->from_client && c->halves[SERVER].closed)
		return;
	if (p->from_client && !waiting(c))
		c->turn_seq = p->seq;
	if (p->from_client && c->tls == NO_TLS && (c->speaker != CLIENT || !from->was_long)) {
		if (c->protocol == OPAQUE && (c->pairing == PAIRED || c->pairing == PREEXISTING))
			recognize(skb, p, c);
		// PostgreSQL and MySQL begin TLS after an exchange in the clear.
		if (c->pairing == PAIRED && (c->protocol == OPAQUE || c->protocol == POSTGRES || c->protocol == MYSQL) && is_hello(p, CLIENT_HELLO))
			begin_tls(skb, p, c);
	}

	if (c->pairing != PAIRED)
		unpaired_turn(p, c);
	else if (c->protocol == HTTP2)
		http2(skb, p, c, from);
	else if (p->from_client)
		client_payload(skb, p, c);
	else
		server_payload(skb, p, c);

	c->speaker = p->from_client ? CLIENT : SERVER;
	from->has_sent = true;
	from->sent_at = p->now;
	from->was_long = p->length >= LONG_PACKET;
}

static __always_inline void forget(struct packet *p, struct connection *c)
{
	s32 cost = 1;
	if (c->protocol == HTTP2 && !bpf_map_delete_elem(&streams, &p->flow))
		cost = HTTP2_COST;
	struct tap *tap = tap_of(p);
	if (!bpf_map_delete_elem(&connections, &p->flow) && tap)
		__sync_fetch_and_add(&tap->connections_left, cost);
}

// fails reports whether this FIN or RST ends the waiting requests as failures.
static __always_inline bool fails(struct packet *p, struct connection *c)
{
	u32 waited = elapsed(oldest(c), p->now);
	if (!p->from_client && !c->halves[CLIENT].closed)
		return c->owed || p->rst;
	return c->owed && waited >= (p->from_client && !p->rst ? GAVE_UP_AFTER : CHANGED_ITS_MIND);
}

static __always_inline void take_close(struct packet *p, struct connection *c, struct half *from)
{
	if (c->pairing == PAIRED && c->protocol != FORWARDED) {
		close_held(p, c);
		if (!p->from_client && p->rst && c->speaker == NOBODY && !c->halves[CLIENT].closed)
			count_refusal(p, c->serving);
		else if (c->protocol == HTTP2 && !p->from_client && !c->halves[CLIENT].closed)
			drop_streams();
		else if (c->phase == PHASE_OPEN && waiting(c) && fails(p, c))
			finish_all(c, p->now, true);
	}
	if (!p->from_client)
		clear_queue(c);
	from->closed = true;
	if (p->rst || (c->halves[CLIENT].closed && c->halves[SERVER].closed))
		forget(p, c);
}

// follow starts on a connection at its SYN, or at the first payload of one that was already open.
static __always_inline struct connection *follow(struct packet *p)
{
	struct tap *tap = tap_of(p);
	bool served = is_served(p);
	// Swarm's ingress mesh delivers to the published port, on which nothing listens.
	bool serving = p->syn ? !p->outgoing : served || (p->flow.local_port < FIRST_EPHEMERAL_PORT && p->flow.remote_port >= FIRST_EPHEMERAL_PORT);
	if (!tap || (tap->only_ports && !(serving && served)))
		return 0;
	struct connection *c = &p->blank;
	__builtin_memset(c, 0, sizeof(*c));
	c->serving = serving;
	c->speaker = NOBODY;
	c->phase = p->syn ? PHASE_SYN : PHASE_OPEN;
	c->pairing = p->syn ? PAIRED : PREEXISTING;
	if (tap->connections_left > 0 && !bpf_map_update_elem(&connections, &p->flow, c, BPF_NOEXIST))
		__sync_fetch_and_add(&tap->connections_left, -1);
	c = connection_of(p);
	if (!c && served && !p->outgoing)
		count_unpaired(OVER_LIMIT, 1);
	return c;
}

// A SYN waits like a request, since the kernel drops it while the server's backlog is full.
static __always_inline void take_syn(struct packet *p, struct connection *c, struct half *from)
{
	if (c->phase != PHASE_SYN)
		return;
	if (!p->from_client) {
		carry_wait(c, p->now);
		c->owed = false;
		c->phase = PHASE_SYN_ACKED;
		if (c->serving)
			count_unpaired(PAIRED, 0);
	} else if (!from->has_seq) {
		enqueue(c, p->now);
		c->owed = true;
	}
	from->has_seq = true;
	from->next_seq = from->gap_seq = from->gap_end = p->seq + 1;
}

SEC("socket")
int filter(struct __sk_buff *skb)
{
	struct packet *p = this_packet();
	if (!p || !read_headers(skb, p))
		return 0;
	struct connection *c = connection_of(p);
	bool opens = p->syn && !p->has_ack;
	if (p->outgoing && skb->ingress_ifindex) { // The namespace only routes this connection.
		if (!c)
			return 0;
		if (c->protocol == OPAQUE)
			c->protocol = FORWARDED;
		clear_queue(c);
	} else if (c && opens && c->halves[CLIENT].next_seq != p->seq + 1) { // A new connection has the ports of an old one.
		forget(p, c);
		c = 0;
	}
	if (!c && (opens || (p->length && !p->syn && !p->rst)))
		c = follow(p);
	if (!c)
		return 0;

	p->from_client = c->serving != p->outgoing;
	if (!p->from_client && p->has_ack)
		c->acked_seq = p->ack;
	else if (p->from_client && !p->syn && !p->rst && c->phase == PHASE_SYN_ACKED)
		c->phase = PHASE_OPEN;
	if (!p->length && !p->syn && !p->fin && !p->rst)
		return 0;

	struct half *from = p->from_client ? &c->halves[CLIENT] : &c->halves[SERVER];
	read_clock(p);
	choose_series(p, c->serving);
	c->active = p->seconds;
	if (c->protocol != FORWARDED) {
		if (p->syn)
			take_syn(p, c, from);
		else if (p->length && !p->rst && is_new(p, from))
			take_payload(skb, p, c, from);
	}
	if (p->fin || p->rst)
		take_close(p, c, from);
	__builtin_memset(p->start, 0, sizeof(p->start));
	__builtin_memset(p->frame, 0, sizeof(p->frame));
	return 0;
}
