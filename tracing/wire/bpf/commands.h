// Redis, PostgreSQL, MySQL and Thrift pair by turns. Their first bytes are read only to tell
// a request from a message that gets no answer, or that waits on purpose.
#pragma once

#include "turns.h"

enum message { OTHER, REQUEST, NO_ANSWER, BLOCKS, SUBSCRIBES };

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
		return framed || !c->halves[CLIENT].was_long ? SUBSCRIBES : OTHER;
	return framed ? REQUEST : OTHER;
}

// Redis reads all the commands that wait and answers them together, so each is timed although they overlap.
static __noinline void redis_client(struct packet *p, struct connection *c)
{
	enum message message = redis_message(p, c);
	if (message == SUBSCRIBES) {
		stop_pairing(c, STREAM);
	} else if (message == OTHER && waiting(c)) {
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
	return big4(p->start) == p->length && ((major == 3 && p->start[6] == 0) || major == 1234);
}

static __always_inline enum message postgres_message(struct packet *p)
{
	u8 type = p->start[0];
	u32 length = big4(p->start + 1);
	if (length < 4 || length >> 24)
		return OTHER;
	if (type == 'Q' || type == 'P' || type == 'B')
		return length < p->length || p->length >= LONG_PACKET ? REQUEST : OTHER;
	return (type == 'X' || type == 'd') && length + 1 == p->length ? NO_ANSWER : OTHER; // Terminate and CopyData
}

static __always_inline bool is_whole_mysql_packet(struct packet *p) { return load4(p->start) + 4 == p->length; }
static __always_inline bool is_mysql_greeting(struct packet *p) { return is_whole_mysql_packet(p) && p->start[4] == 10; }

static __always_inline enum message mysql_message(struct packet *p)
{
	if (!is_whole_mysql_packet(p))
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

static __noinline void command_client(struct packet *p, struct connection *c)
{
	enum message message = OTHER;
	if (c->protocol == POSTGRES)
		message = postgres_message(p);
	else if (c->protocol == MYSQL)
		message = mysql_message(p);
	else if (c->protocol == THRIFT)
		message = thrift_message(p);

	if (message == SUBSCRIBES)
		stop_pairing(c, STREAM);
	else if (message == REQUEST || (message == OTHER && (waiting(c) || !c->halves[CLIENT].was_long || c->speaker == SERVER)))
		client_turn(p, c, message == REQUEST);
}
