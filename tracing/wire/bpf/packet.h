// Reading a packet's headers, and the little of its payload that pairing needs.
#pragma once

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "tables.h"

// HTTP is read WINDOW bytes at a time. The window also holds the PREFIX bytes that follow, so that a path or frame header that begins in it is whole.
#define WINDOW 256
// MAX_WINDOWS bounds how many windows of one packet are read. Each head or chunk of HTTP/1 takes at least one.
#define MAX_WINDOWS 512
// A packet of LONG_PACKET bytes is taken for part of a longer message.
#define LONG_PACKET 1000

// A packet is the one that this CPU is looking at. Its payload is wiped before the filter returns.
// It lives in a table because the verifier is far quicker with values that it does not track.
struct packet {
	struct flow flow;
	struct series series;
	u32 now, seconds;
	u32 seq, ack;
	// The payload has length bytes from offset, and begins with start.
	u32 offset, length;
	u8 start[32] __attribute__((aligned(8)));
	// A segment is cut if it lacks the flag PSH, which TCP sets on the last one of each write.
	bool outgoing, syn, has_ack, fin, rst, cut, cut_or_long, from_client;

	// The parser of the packet's direction, while the packet is read.
	union {
		struct http1_parser http1;
		struct http2_parser http2;
	};
	// The window has filled bytes, and the parser has read those before at.
	u32 at, filled;
	u8 window[WINDOW + PREFIX + 16] __attribute__((aligned(8)));
	struct exclusion exclusion;
	struct connection blank;

	// What read_records and read_hello found in TLS.
	struct {
		u32 at, end;
		u16 first, other;
		u8 encrypted, leading, after_finished;
		bool finished, padded, whole, has_h2, has_http1, is_1_3, resumed, complete;
	} tls;

	// command_length is what the command at the start says of its own length, or zero.
	u32 command_length;
	// frame has the few bytes at hand of TLS, HTTP/2 or the PROXY protocol.
	u8 frame[32] __attribute__((aligned(8)));
};

TABLE(scratch, PERCPU_ARRAY, u32, struct packet, 1, 0);

static __always_inline struct packet *this_packet(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&scratch, &zero);
}

// TEXT4 and TEXT8 are a string's first bytes as a little-endian load gives them.
#define TEXT4(s) ((u32)(u8)s[0] | (u32)(u8)s[1] << 8 | (u32)(u8)s[2] << 16 | (u32)(u8)s[3] << 24)
#define TEXT8(s) ((u64)TEXT4(s) | (u64)TEXT4((&s[4])) << 32)

static __always_inline u32 load4(const u8 *at) { return *(const u32 *)at; }
static __always_inline u64 load8(const u8 *at) { return *(const u64 *)at; }
static __always_inline u32 big2(const u8 *at) { return at[0] << 8 | at[1]; }
static __always_inline u32 big4(const u8 *at) { return bpf_ntohl(load4(at)); }
static __always_inline bool is_digit(u8 c) { return (u8)(c - '0') < 10; }

// after compares sequence numbers or times, both of which wrap.
static __always_inline bool after(u32 a, u32 b) { return (s32)(a - b) > 0; }

// elapsed is zero where since is the later time, as when another CPU stamped it after this one read the clock.
static __always_inline u32 elapsed(u32 since, u32 now) { return now - since > HOUR ? 0 : now - since; }

// copy_payload copies up to size bytes from a place in the payload, and returns how many there were.
static __always_inline u32 copy_payload(struct __sk_buff *skb, struct packet *p, u32 from, void *to, u32 size)
{
	if (from >= p->length)
		return 0;
	u64 last = p->length - from - 1;
	barrier_var(last); // The verifier must see the bound on the register that is passed.
	if (last > size - 1)
		last = size - 1;
	barrier_var(last);
	return bpf_skb_load_bytes(skb, p->offset + from, to, last + 1) ? 0 : last + 1;
}

// wipe relies on the kernel zeroing the target of a read that fails, which is quicker than a loop.
static __always_inline void wipe(struct __sk_buff *skb, void *bytes, u32 size) { bpf_skb_load_bytes(skb, skb->len, bytes, size); }

// skip drops bytes from the front of the payload.
static __always_inline void skip(struct packet *p, u32 bytes)
{
	p->offset += bytes;
	p->seq += bytes;
	p->length -= bytes;
}

// skip_rest drops as much of the rest of a message as the packet has.
static __always_inline void skip_rest(struct packet *p, u32 *rest)
{
	u32 bytes = *rest < p->length ? *rest : p->length;
	skip(p, bytes);
	*rest -= bytes;
}

// fill_window copies the front of the payload for the parsers of HTTP. Those are global functions, which the verifier checks only once.
// A global function that took the skb itself would need a kernel with BTF.
static __always_inline void fill_window(struct __sk_buff *skb, struct packet *p) { p->filled = copy_payload(skb, p, 0, p->window, WINDOW + PREFIX); }
static __always_inline void wipe_window(struct __sk_buff *skb, struct packet *p) { wipe(skb, p->window, WINDOW + PREFIX); }

static __always_inline void read_start(struct __sk_buff *skb, struct packet *p)
{
	__builtin_memset(p->start, 0, sizeof(p->start));
	copy_payload(skb, p, 0, p->start, sizeof(p->start));
}

// read_ip returns the offset of the TCP header, or zero if there is none.
static __always_inline u32 read_ip(struct __sk_buff *skb, u32 *source, u32 *target, u32 *total)
{
	// A packet that offloading has grown past 64 KiB states no length.
	*total = skb->len;
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip;
		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)) || ip.protocol != IPPROTO_TCP || ip.ihl < 5 || ip.frag_off & bpf_htons(0x1fff))
			return 0;
		source[0] = source[1] = target[0] = target[1] = 0;
		source[2] = target[2] = bpf_htonl(0xffff);
		source[3] = ip.saddr;
		target[3] = ip.daddr;
		if (ip.tot_len)
			*total = bpf_ntohs(ip.tot_len);
		return ip.ihl * 4;
	}
	struct {
		struct ipv6hdr ip;
		struct ipv6_opt_hdr option;
	} h;
	if (skb->protocol != bpf_htons(ETH_P_IPV6) || bpf_skb_load_bytes(skb, 0, &h, sizeof(h)))
		return 0;
	for (int i = 0; i < 4; i++) {
		source[i] = h.ip.saddr.in6_u.u6_addr32[i];
		target[i] = h.ip.daddr.in6_u.u6_addr32[i];
	}
	if (h.ip.payload_len)
		*total = sizeof(h.ip) + bpf_ntohs(h.ip.payload_len);
	if (h.ip.nexthdr == IPPROTO_TCP)
		return sizeof(h.ip);
	bool has_option = h.ip.nexthdr == IPPROTO_HOPOPTS || h.ip.nexthdr == IPPROTO_DSTOPTS;
	return has_option && h.option.nexthdr == IPPROTO_TCP ? sizeof(h.ip) + 8 * (h.option.hdrlen + 1) : 0;
}

// read_headers reports whether the packet is TCP to or from this interface.
static __always_inline bool read_headers(struct __sk_buff *skb, struct packet *p)
{
	bool outgoing = skb->pkt_type == PACKET_OUTGOING;
	if (!outgoing && skb->pkt_type != PACKET_HOST)
		return false;
	struct flow *f = &p->flow;
	struct tcphdr tcp;
	u32 total, at = outgoing ? read_ip(skb, f->local, f->remote, &total) : read_ip(skb, f->remote, f->local, &total);
	if (!at || bpf_skb_load_bytes(skb, at, &tcp, sizeof(tcp)) || tcp.doff < 5 || total > skb->len || at + tcp.doff * 4 > total)
		return false;
	f->tap = skb->cb[0]; // The agent's entry program for this namespace put it there.
	f->local_port = bpf_ntohs(outgoing ? tcp.source : tcp.dest);
	f->remote_port = bpf_ntohs(outgoing ? tcp.dest : tcp.source);
	p->outgoing = outgoing;
	p->seq = bpf_ntohl(tcp.seq);
	p->ack = bpf_ntohl(tcp.ack_seq);
	p->syn = tcp.syn;
	p->has_ack = tcp.ack;
	p->fin = tcp.fin;
	p->rst = tcp.rst;
	p->cut = !tcp.psh && !tcp.fin;
	p->offset = at + tcp.doff * 4;
	p->length = total - p->offset;
	return true;
}

static __always_inline void read_clock(struct packet *p)
{
	u64 nanoseconds = bpf_ktime_get_ns();
	p->now = nanoseconds / 1000 & ~UNTIMED;
	p->seconds = nanoseconds / 1000000000;
}
