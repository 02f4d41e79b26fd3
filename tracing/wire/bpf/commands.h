// Redis, PostgreSQL, MySQL and Thrift pair by turns. Their first bytes are read only to tell
// a request from a message that gets no answer, or that waits on purpose.
#pragma once

#include "turns.h"

enum message { OTHER, REQUEST, NO_ANSWER, BLOCKS, SUBSCRIBES, TOO_SHORT };

// MAX_COMMANDS bounds the commands without an answer that are skipped in one packet.
#define MAX_COMMANDS 64

#define UPPER(word) ((word) & 0xdfdfdfdf)

// redis_command returns the first four letters of the command in "*2\r\n$3\r\nGET", or zero.
static __always_inline u32 redis_command(struct packet *p)
{
	const u8 *at = p->start;
	if (at[0] != '*' || !is_digit(at[1]))
		return 0;
	at += is_digit(at[2]) ? is_digit(at[3]) ? 4 : 3 : 2;
	if (at[0] != '\r' || at[2] != '$')
		return 0;
	return UPPER(load4(at + (is_digit(at[4]) ? 7 : 6)));
}

// redis_message also reads inline commands, which are the bare words.
static __always_inline enum message redis_message(struct packet *p, struct connection *c)
{
	u32 framed = redis_command(p), word = framed ?: waiting(c) ? 0 : UPPER(load4(p->start));
	if (word == TEXT4("BLPO") || word == TEXT4("BRPO") || word == TEXT4("BLMO") || word == TEXT4("BLMP") ||
	    word == TEXT4("BZPO") || word == TEXT4("BZMP") || word == TEXT4("XREA") || word == TEXT4("WAIT"))
		return BLOCKS;
	if (word == TEXT4("SUBS") || word == TEXT4("PSUB") || word == TEXT4("SSUB") || word == TEXT4("MONI") ||
	    word == TEXT4("REPL") || word == TEXT4("PSYN"))
		return framed || !c->halves[CLIENT].was_cut_or_long ? SUBSCRIBES : OTHER;
	if (framed == TEXT4("CLIE") && UPPER(load4(p->start + 20)) == TEXT4("REPL")) // CLIENT REPLY turns answers off.
		return SUBSCRIBES;
	return framed ? REQUEST : OTHER;
}

// Redis reads all the commands that wait and answers them together, so each is timed although they overlap.
static __noinline void redis_client(struct packet *p, struct connection *c)
{
	enum message message = redis_message(p, c);
	if (message == SUBSCRIBES) {
		stop_pairing(c, STREAM);
	} else if (waiting(c) && (message == OTHER || (message == REQUEST && c->halves[CLIENT].was_cut))) {
		extend_newest(c, p->now);
	} else {
		if (message == BLOCKS)
			count_unpaired(STREAM, 1);
		bool blocked = message == BLOCKS || (waiting(c) && c->newest & UNTIMED);
		c->owed = message == REQUEST || (waiting(c) && c->owed);
		enqueue(c, p->now | blocked);
	}
}

// begins_postgres knows the startup message and the requests for TLS and GSSAPI by their codes.
static __always_inline bool begins_postgres(struct packet *p)
{
	u32 major = big2(p->start + 4);
	return (big4(p->start) == p->length || (p->cut && big4(p->start) < UPLOAD)) && ((major == 3 && p->start[6] == 0) || major == 1234);
}

// has_command notes the length that a command states, and reports whether the packet can begin a command so long.
static __always_inline bool has_command(struct packet *p, u32 length)
{
	p->command_length = length;
	return length <= p->length || p->cut_or_long;
}

static __always_inline enum message postgres_message(struct packet *p)
{
	u8 type = p->start[0];
	u32 length = big4(p->start + 1);
	if (length < 4 || length >> 24 || !has_command(p, length + 1))
		return OTHER;
	if (type == 'Q' || type == 'P' || type == 'B')
		return REQUEST;
	return type == 'X' || type == 'd' ? NO_ANSWER : OTHER; // Terminate and CopyData
}

// The first packet of a command or greeting has 24 bits of length, and the sequence number 0.
static __always_inline bool begins_mysql(struct packet *p) { return !p->start[3] && load4(p->start) && has_command(p, load4(p->start) + 4); }
static __always_inline bool is_mysql_greeting(struct packet *p) { return begins_mysql(p) && p->command_length >= p->length && p->start[4] == 10; }

static __always_inline enum message mysql_message(struct packet *p)
{
	if (!begins_mysql(p))
		return OTHER;
	switch (p->start[4]) {
	case 0x03: // COM_QUERY
	case 0x16: // COM_STMT_PREPARE
	case 0x17: // COM_STMT_EXECUTE
		return REQUEST;
	case 0x01: // COM_QUIT
	case 0x18: // COM_STMT_SEND_LONG_DATA
	case 0x19: // COM_STMT_CLOSE
		return NO_ANSWER;
	case 0x12: // COM_BINLOG_DUMP
	case 0x1e: // COM_BINLOG_DUMP_GTID
		return SUBSCRIBES;
	}
	return OTHER;
}

// thrift_message knows the binary protocol, framed or not, and the compact one in a frame.
static __always_inline enum message thrift_message(struct packet *p)
{
	bool framed = p->start[0] == 0;
	p->command_length = framed ? big4(p->start) + 4 : 0;
	u32 word = framed ? big4(p->start + 4) : big4(p->start);
	if (word == 0x80010001 || (framed && word >> 16 == 0x8221))
		return REQUEST;
	return word == 0x80010004 || (framed && word >> 16 == 0x8281) ? NO_ANSWER : OTHER;
}

// awaits_mongodb_news knows the OP_MSG by which a driver watches its server, from the flag exhaustAllowed.
static __always_inline bool awaits_mongodb_news(struct packet *p)
{
	return load4(p->start) == p->length && load4(p->start + 12) == 2013 && load4(p->start + 16) & 1 << 16;
}

// read_command returns the kind of the packet's first command. If that gets no answer, it is dropped from the packet.
__noinline int read_command(u32 protocol)
{
	struct packet *p = this_packet();
	if (!p)
		return OTHER;
	if (p->cut && p->length < sizeof(u64))
		return TOO_SHORT;
	enum message message = protocol == POSTGRES ? postgres_message(p) : protocol == MYSQL ? mysql_message(p) : thrift_message(p);
	if (message != NO_ANSWER)
		return message;
	if (p->command_length)
		skip_rest(p, &p->command_length);
	else
		skip(p, p->length);
	return NO_ANSWER;
}

// resume_command moves to the start of the next command, which may lie in the last packet.
static __always_inline void resume_command(struct __sk_buff *skb, struct packet *p, struct command_parser *m)
{
	skip_rest(p, &m->rest);
	skip(p, -m->length);
	read_start(skb, p);
	*(u64 *)p->start = m->start | (load8(p->start) & ~0ULL << 8 * m->length % 64);
	m->start = m->length = 0;
}

static __noinline void command_client(struct __sk_buff *skb, struct packet *p, struct connection *c)
{
	struct command_parser *m = &c->halves[CLIENT].command;
	bool continues = c->halves[CLIENT].was_cut_or_long && c->speaker == CLIENT;
	if (m->rest || m->length) {
		resume_command(skb, p, m);
		continues = false;
	}
	enum message message = c->protocol == OPAQUE || (continues && waiting(c)) ? OTHER : NO_ANSWER;
#pragma nounroll
	for (int i = 0; i < MAX_COMMANDS && message == NO_ANSWER && p->length; i++) {
		message = read_command(c->protocol);
		m->rest = 0;
		if (message == NO_ANSWER) {
			m->rest = p->command_length;
			read_start(skb, p);
		}
	}

	if (message == TOO_SHORT)
		*m = (struct command_parser){.length = p->length, .start = load8(p->start)};
	else if (message == SUBSCRIBES)
		stop_pairing(c, STREAM);
	else if (message == REQUEST || (message == OTHER && (waiting(c) || !continues)))
		client_turn(p, c, message == REQUEST);
}
