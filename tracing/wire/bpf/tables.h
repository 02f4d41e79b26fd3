// The tables that the filter shares with the agent. They hold addresses, ports, times and counts.
// Of the payload they keep only the first bytes of a message, while the rest of its header is still to come.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;

// Times are microseconds of the monotonic clock, in 32 bits. Only differences mean anything.
#define MILLISECOND 1000
#define SECOND 1000000
#define HOUR (3600U * SECOND)

enum size {
	// QUEUE is how many waiting requests a connection keeps the times of.
	QUEUE = 16,
	// STREAMS is how many HTTP/2 streams a connection times at once.
	STREAMS = 256,
	// An HTTP/2 connection also has a table of streams, and is charged as HTTP2_COST others.
	HTTP2_COST = 16,
	// A histogram has 16 bins for each power of two.
	BINS = 464,
	PREFIX = 122,
};

// A tap is one network namespace. The agent resets the three allowances each second.
struct tap {
	s32 connections_left, ports_left, peers_left;
	bool only_ports, has_exclusions;
};

// A flow is a TCP connection as its namespace sees it. IPv4 addresses are mapped into IPv6.
struct flow {
	u32 tap;
	u16 local_port, remote_port;
	u32 local[4], remote[4];
};

enum phase { PHASE_SYN, PHASE_SYN_ACKED, PHASE_OPEN };
enum side { CLIENT, SERVER, NOBODY };
enum protocol { OPAQUE, HTTP1, HTTP2, REDIS, POSTGRES, MYSQL, THRIFT, FORWARDED };
enum pairing { PAIRED, STREAM, HTTP2_TLS, OUT_OF_TURN, PREEXISTING, OVER_LIMIT, LOSS, PAIRINGS };

struct http1_parser {
	// rest is how many bytes of a body or chunk are still to be skipped, and number the length that is being read.
	u32 rest, number;
	// began_at is the time of the message's first byte.
	u32 began_at;
	u16 status;
	u8 state, part;
	// The line has matched so many letters of a word.
	u8 word, matched;
	// bodiless is set for the method HEAD, whose answer has no body.
	bool chunked, has_length, event_stream, excluded, bodiless;
};

struct http2_parser {
	// rest is how many bytes of the frame are still to come, and began_at the time of its first.
	u32 rest, began_at;
	// frame has the first length bytes of a frame's header, and of a server's status or code after it.
	u8 frame[16] __attribute__((aligned(8)));
	u8 length;
	// lost is set while it is not known where a frame begins.
	bool lost;
};

struct command_parser {
	// rest is how many bytes are still to come of a command or TLS record that gets no answer.
	u32 rest;
	// start has the first length bytes of the command after it, where a segment ended too soon to tell its kind.
	u32 length;
	u64 start;
};

// A half is one direction of a connection.
struct half {
	// next_seq follows the highest byte seen. If whole_seq is lower, a gap begins there.
	u32 whole_seq, next_seq;
	union {
		struct http1_parser http1;
		struct http2_parser http2;
		struct command_parser command;
	};
	// These describe its latest segment with a payload. One that is cut or long may be part of a longer message.
	u32 sent_at;
	bool was_cut, was_cut_or_long;
	bool has_sent, closed;
};

// The low bit of a time in the queue marks a request that is not to be timed.
#define UNTIMED 1

struct connection {
	struct half halves[2];
	// Bit n of bodiless is set if HTTP/1 request n is a HEAD.
	u64 bodiless;
	// The requests from head to tail wait for answers. Past QUEUE of them, only the count and newest move.
	u32 queue[QUEUE];
	u32 head, tail, newest;
	// carried is the wait for the TCP and TLS handshakes or for "100 Continue", which belongs to the next request.
	u32 carried;
	// The client's SYN had syn_seq, its present turn began at turn_seq, and the server's kernel has taken in all before acked_seq.
	u32 syn_seq, turn_seq, acked_seq;
	// active is the time of the latest packet that mattered, in seconds.
	u32 active;
	// last_stream is the highest HTTP/2 stream that the client has opened.
	u32 last_stream;
	// cancelled_at is when an HTTP/2 client first cancelled a request since the last answer, or zero.
	u32 cancelled_at;
	// held_at and held_length describe a TLS record that is either a session ticket or an answer.
	u32 held_at;
	u16 held_length;
	// first_length and turn_length are the sizes of the first packets of the first turn and of the present one.
	u16 first_length, turn_length;
	u8 phase, protocol, pairing, speaker, tls, alpn;
	// messages counts the short packets of the present turn, and pushes those that the server sent unasked.
	u8 messages, pushes;
	// serving is set if the namespace is the server, and owed if the protocol promises the waiting requests an answer.
	bool serving, owed;
	// unconfirmed is set until the server answers on a connection whose SYN was not seen. It may have closed long ago.
	bool unconfirmed;
	// missed_frames is set if the filter may have missed that an HTTP/2 client cancelled a request.
	bool missed_frames;
	// padded is set if the client pads its TLS records.
	bool padded;
};

struct stream {
	u32 asked_at, answered_at;
	// tag is the part of the stream's id that its place in the table does not give.
	u16 tag;
	u8 state, messages;
};

struct stream_table {
	struct stream slots[STREAMS];
};

// A series is the requests to one local port, or the calls to one peer, with one outcome.
struct series {
	u32 tap;
	u16 port;
	bool call, failed;
	u32 peer[4];
};

// The counters of a series only rise.
struct counters {
	u32 refused;
	u32 unpaired[PAIRINGS];
	u32 bins[BINS];
};

struct exclusion {
	u32 bits;
	u32 tap;
	u16 port;
	u8 path[PREFIX];
};

#define TABLE(name, kind, key_type, value_type, entries, flags) \
	struct {                                                \
		__uint(type, BPF_MAP_TYPE_##kind);              \
		__type(key, key_type);                          \
		__type(value, value_type);                      \
		__uint(max_entries, entries);                   \
		__uint(map_flags, flags);                       \
	} name SEC(".maps")

// The agent sets the sizes of the tables of connections and of streams when it loads the program.
TABLE(taps, ARRAY, u32, struct tap, 4096, 0);
TABLE(connections, HASH, struct flow, struct connection, 1, BPF_F_NO_PREALLOC);
TABLE(streams, HASH, struct flow, struct stream_table, 1, BPF_F_NO_PREALLOC);
TABLE(histograms, HASH, struct series, struct counters, 32768, BPF_F_NO_PREALLOC);
TABLE(exclusions, LPM_TRIE, struct exclusion, u8, 65536, BPF_F_NO_PREALLOC);

// New entries are copied from zeros, since they are too large for the stack.
static const u8 zeros[sizeof(struct stream_table)];

// These make the compiler describe the enums, so that the Go code gets their values.
const enum size *size_values __attribute__((unused));
const enum phase *phase_values __attribute__((unused));
const enum protocol *protocol_values __attribute__((unused));
const enum pairing *pairing_values __attribute__((unused));
