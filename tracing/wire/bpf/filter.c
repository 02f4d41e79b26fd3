// This socket filter sees a network namespace's packets in both directions, follows its TCP
// connections, and counts each request's latency in a histogram. It copies no packet to the agent.
//
// It reads each direction in order and stores no segment. After a gap it gives up the requests that the missing
// bytes could have changed, since a lost request misleads less than a wrong latency.
//
// After a change here, run `make filter`.

#include "commands.h"
#include "http1.h"
#include "http2.h"
#include "tls.h"

// Linux gives clients their ports from here up.
#define FIRST_EPHEMERAL_PORT 32768
#define LONGEST_PROXY_LINE 107

char __license[] SEC("license") = "Apache-2.0";

static __always_inline bool is_joining(struct connection *c) { return c->pairing == PREEXISTING || c->pairing == LOSS; }

// recognize looks at the start of a client's turn while the protocol is unknown.
// It joins a connection that was already open, or that had a gap, only at what is surely the start of a request.
static __noinline void recognize(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	bool joining = is_joining(c);
	if (joining)
		c->halves[CLIENT].http1 = c->halves[SERVER].http1 = (struct http1_parser){};
	u32 word = load4(p->start);
	if (begins_http1(p))
		c->protocol = HTTP1;
	else if (redis_command(p) || (!joining && (word == TEXT4("BLPO") || word == TEXT4("BRPO"))))
		c->protocol = REDIS;
	else if (begins_postgres(p) || (joining && postgres_message(p) == REQUEST))
		c->protocol = POSTGRES;
	else if (joining && mysql_message(p) == REQUEST && p->command_length == p->length)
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

// lose_track gives up what unread bytes of one side could have changed.
__noinline int lose_track(u32 of_client)
{
	struct packet *p = this_packet();
	struct connection *c = p ? connection_of(p) : 0;
	if (!c || c->pairing != PAIRED)
		return 0;
	if (waiting(c) && !(c->newest & UNTIMED))
		count_unpaired(LOSS, waiting(c));
	clear_queue(c);
	if (c->protocol == HTTP2) {
		lose_frames(c, of_client);
		return 0;
	}
	c->carried = c->owed = 0;
	if (c->protocol == HTTP1 || !c->halves[CLIENT].has_sent || (c->tls != NO_TLS && c->tls != ESTABLISHED)) {
		c->protocol = OPAQUE;
		c->pairing = LOSS;
	} else if (of_client || (c->speaker == CLIENT && c->halves[CLIENT].was_cut_or_long)) {
		// The rest of the client's turn may be of any kind of message.
		c->halves[CLIENT].command = (struct command_parser){};
		enqueue(c, p->now | UNTIMED);
	}
	return 0;
}

// client_payload reports whether the packet has enough of its turn's start to tell what that is.
static __always_inline bool client_payload(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	struct command_parser *m = &c->halves[CLIENT].command;
	if (p->cut && p->length < sizeof(p->start) && !waiting(c) && !m->rest && !m->length)
		return false;
	if (c->tls != NO_TLS)
		tls_client(skb, p, c);
	else if (c->protocol == REDIS)
		redis_client(p, c);
	else
		command_client(skb, p, c);
	if (waiting(c) == 1 && c->halves[CLIENT].next_seq - c->turn_seq > UPLOAD)
		c->owed = false;
	return true;
}

static __always_inline void server_payload(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	if (c->tls != NO_TLS)
		tls_server(skb, p, c);
	else if (c->protocol == REDIS)
		finish_all(c, p->now, false);
	else if (c->speaker == NOBODY && is_mysql_greeting(p))
		c->protocol = MYSQL;
	else
		server_turn(p, c);
}

enum order { IN_ORDER, REPEATED, OUT_OF_ORDER };

// place drops from the packet the bytes that were seen before. All segments are out of order from
// the one after a gap until the receiver acknowledges the highest.
static __always_inline enum order place(struct packet *p, struct half *from)
{
	u32 end = p->seq + p->length;
	if (!after(end, from->whole_seq))
		return REPEATED;
	if (from->whole_seq != from->next_seq || after(p->seq, from->next_seq)) {
		if (after(end, from->next_seq))
			from->next_seq = end;
		return OUT_OF_ORDER;
	}
	skip(p, from->next_seq - p->seq);
	from->whole_seq = from->next_seq = end;
	return IN_ORDER;
}

// take_ack reports whether the receiver has bytes that the filter has not seen. A FIN counts as one.
static __always_inline bool take_ack(struct half *to, u32 ack)
{
	if (after(ack, to->whole_seq) && to->whole_seq != to->next_seq)
		to->whole_seq = after(ack, to->next_seq) ? to->next_seq : ack;
	return after(ack, to->next_seq + to->closed);
}

// proxy_header returns the length of the header of the PROXY protocol with which a balancer may begin, or zero.
static __noinline u32 proxy_header(struct __sk_buff *skb, struct packet *p)
{
	if (load8(p->start) == TEXT8("\r\n\r\n\0\r\nQ"))
		return 16 + big2(p->start + 14);
	if (load8(p->start) != TEXT8("PROXY TC") && load8(p->start) != TEXT8("PROXY UN"))
		return 0;
	for (u32 i = 8; i < LONGEST_PROXY_LINE; i++)
		if (!copy_payload(skb, p, i, p->frame, 1) || p->frame[0] == '\n')
			return i + 1;
	return 0;
}

// read_payload reports whether it could follow the protocol.
static __always_inline bool read_payload(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	if (p->from_client && c->tls == NO_TLS && (c->speaker != CLIENT || !from->was_cut_or_long)) {
		if (c->protocol == OPAQUE && (c->pairing == PAIRED || is_joining(c)))
			recognize(skb, p, c);
		// PostgreSQL and MySQL begin TLS after an exchange in the clear.
		if (c->pairing == PAIRED && (c->protocol == OPAQUE || c->protocol == POSTGRES || c->protocol == MYSQL) && is_hello(p, CLIENT_HELLO))
			begin_tls(skb, p, c);
	}
	if (c->pairing != PAIRED)
		unpaired_turn(p, c);
	else if (c->protocol == HTTP1)
		return http1(skb, p, c, from);
	else if (c->protocol == HTTP2)
		return http2(skb, p, c, from);
	else if (p->from_client)
		return client_payload(skb, p, c);
	else
		server_payload(skb, p, c);
	return true;
}

static __always_inline void take_payload(struct __sk_buff *skb, struct packet *p, struct connection *c, struct half *from)
{
	// A busy HTTP/2 server always has bytes in flight, so it is followed again from its next segment in sequence.
	if (c->protocol == HTTP2 && !p->from_client && p->seq == from->next_seq)
		from->whole_seq = from->next_seq;
	enum order order = place(p, from);
	// What a client sends after its server has closed is a farewell, or a request that it will repeat.
	if (order == REPEATED || (p->from_client && c->halves[SERVER].closed))
		return;
	// Bytes that the server took in unseen may have been answered since.
	if (p->from_client && c->halves[SERVER].has_sent && after(c->acked_seq, p->seq))
		order = OUT_OF_ORDER;
	read_start(skb, p);
	if (p->from_client && !from->has_sent && order == IN_ORDER) {
		p->at = proxy_header(skb, p);
		if (p->at >= p->length)
			return;
		skip(p, p->at);
		read_start(skb, p);
	}
	if (p->from_client && !waiting(c))
		c->turn_seq = p->seq;
	p->cut_or_long = p->cut || p->length >= LONG_PACKET;
	if (order == OUT_OF_ORDER || !read_payload(skb, p, c, from))
		lose_track(p->from_client);

	c->speaker = p->from_client ? CLIENT : SERVER;
	from->has_sent = true;
	from->sent_at = p->now;
	from->was_cut = p->cut;
	from->was_cut_or_long = p->cut_or_long;
	if (!p->from_client && c->halves[CLIENT].has_sent)
		c->unconfirmed = false;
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
		return is_owed(c) || (p->rst && !c->unconfirmed);
	return is_owed(c) && waited >= (p->from_client && !p->rst ? GAVE_UP_AFTER : CHANGED_ITS_MIND);
}

static __always_inline void take_close(struct packet *p, struct connection *c, struct half *from)
{
	// A close that is not at the end of what was seen has overtaken some bytes, or is a stray one that TCP ignores.
	if (c->protocol != FORWARDED && c->phase != PHASE_SYN && p->seq + p->length - from->next_seq > 1)
		lose_track(p->from_client);
	if (c->pairing == PAIRED && c->protocol != FORWARDED) {
		close_held(p, c);
		if (!p->from_client && p->rst && c->speaker == NOBODY && !c->halves[CLIENT].closed)
			count_refusal(p, c->serving);
		else if (c->protocol == HTTP2 && !p->from_client && !c->halves[CLIENT].closed && !c->unconfirmed && !c->missed_frames)
			drop_streams();
		else if (c->protocol != HTTP2 && c->phase == PHASE_OPEN && waiting(c) && fails(p, c))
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
	c->unconfirmed = !p->syn;
	c->syn_seq = p->seq;
	bool from_client = serving != p->outgoing;
	c->halves[CLIENT].whole_seq = c->halves[CLIENT].next_seq = from_client ? p->seq : p->ack;
	c->halves[SERVER].whole_seq = c->halves[SERVER].next_seq = from_client ? p->ack : p->seq;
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
	} else if (!waiting(c)) {
		enqueue(c, p->now);
		c->owed = true;
	}
	from->whole_seq = from->next_seq = p->seq + 1;
}

// is_of_another reports whether the packet is of another connection with the same ports. It is either a new SYN,
// or a sign that the SYN which is still unanswered was a late copy.
static __always_inline bool is_of_another(struct packet *p, struct connection *c)
{
	if (p->syn)
		return !p->has_ack && p->seq != c->syn_seq;
	bool refuses = p->rst && p->has_ack && p->ack == c->syn_seq + 1;
	return c->phase == PHASE_SYN && !refuses && c->protocol != FORWARDED;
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
	} else if (c && is_of_another(p, c)) {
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
	bool missed = p->has_ack && !p->syn && c->phase != PHASE_SYN && c->protocol != FORWARDED &&
		      take_ack(p->from_client ? &c->halves[SERVER] : &c->halves[CLIENT], p->ack);
	if (!p->length && !p->syn && !p->fin && !p->rst && !missed)
		return 0;

	struct half *from = p->from_client ? &c->halves[CLIENT] : &c->halves[SERVER];
	read_clock(p);
	choose_series(p, c->serving);
	c->active = p->seconds;
	if (missed)
		lose_track(!p->from_client);
	if (c->protocol != FORWARDED) {
		if (p->syn)
			take_syn(p, c, from);
		else if (p->length && !p->rst)
			take_payload(skb, p, c, from);
	}
	if (p->fin || p->rst)
		take_close(p, c, from);
	__builtin_memset(p->start, 0, sizeof(p->start));
	__builtin_memset(p->frame, 0, sizeof(p->frame));
	return 0;
}
