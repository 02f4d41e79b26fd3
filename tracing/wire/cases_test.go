package wire

import (
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

// A step is one segment of a scripted connection, sent after a pause.
type step struct {
	byServer bool
	pause    time.Duration
	text     string
	// flags are ACK and PSH unless they are given.
	flags byte
}

// scripted returns a connection with these steps, which no network disturbs.
func scripted(steps []step) (events []event) {
	for _, s := range opening(40000) {
		events = append(events, event{0, s})
	}
	now, next := time.Duration(0), map[bool]uint32{false: first, true: first}
	for _, s := range steps {
		if now += s.pause; s.flags == 0 {
			s.flags = ack | psh
		}
		events = append(events, event{now, segment{ends: fromPort(40000), byServer: s.byServer, flags: s.flags, seq: next[s.byServer], ack: next[!s.byServer], text: s.text}})
		next[s.byServer] += uint32(len(s.text))
	}
	return events
}

func TestTheFinerPointsOfEachProtocol(t *testing.T) {
	t.Parallel()
	const ms, noContent = time.Millisecond, "HTTP/1.1 204 No Content\r\n\r\n"
	sends := func(pause time.Duration, text string) step { return step{pause: pause, text: text} }
	replies := func(pause time.Duration, text string) step { return step{byServer: true, pause: pause, text: text} }
	closes := step{byServer: true, pause: ms, flags: fin | ack}
	upload := "POST / HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n"
	certified := record(2000) + record(96) + record(69)
	p := newPlayer(t)
	for _, tc := range []struct {
		name      string
		steps     []step
		latencies []time.Duration
		unpaired  model.UnpairedReason
	}{
		{name: "the wait for 100 Continue counts, and the upload after it does not", latencies: []time.Duration{800 * ms}, steps: []step{
			sends(0, upload), replies(700*ms, "HTTP/1.1 100 Continue\r\n\r\n"), sends(stall, "{}"), replies(100*ms, noContent),
		}},
		{name: "100 Continue after the body adds nothing", latencies: []time.Duration{800 * ms}, steps: []step{
			sends(0, upload+"{}"), replies(700*ms, "HTTP/1.1 100 Continue\r\n\r\n"), replies(100*ms, noContent),
		}},
		{name: "an answer may come before the body", latencies: []time.Duration{10 * ms, 20 * ms}, steps: []step{
			sends(0, upload), replies(10*ms, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"), sends(ms, "{}"), sends(stall, get("")), replies(20*ms, noContent),
		}},
		{name: "an answer with no length lasts until the close", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, "GET / HTTP/1.0\r\n\r\n"), replies(10*ms, "HTTP/1.0 200 OK\r\n\r\n"), replies(ms, "HTTP/1.1 500 Decoy\r\n\r\n"), closes,
		}},
		{name: "a body too long to follow costs no later request", latencies: []time.Duration{10 * ms, 20 * ms}, steps: []step{
			sends(0, get("")), replies(10*ms, "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"), sends(stall, get("")), replies(20*ms, noContent),
		}},
		{name: "a pipelined HEAD has no body in its answer", latencies: []time.Duration{10 * ms, 30 * ms}, steps: []step{
			sends(0, "HEAD / HTTP/1.1\r\n\r\n"+get("")), replies(10*ms, "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n"), replies(20*ms, noContent),
		}},
		{name: "bare newlines end lines, and an empty one may precede a request", latencies: []time.Duration{10 * ms, 20 * ms}, steps: []step{
			sends(0, "GET / HTTP/1.1\nHost: test\n\n"), replies(10*ms, noContent), sends(ms, "\r\n"), sends(stall, get("")), replies(20*ms, noContent),
		}},
		{name: "too deep a pipeline is not timed", unpaired: model.UnpairedOutOfTurn, steps: []step{
			sends(0, strings.Repeat(get(""), 65)), replies(ms, strings.Repeat(noContent, 65)),
		}},
		{name: "a balancer's own check has no addresses", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, "PROXY UNKNOWN\r\n"), sends(stall, get("")), replies(10*ms, noContent),
		}},
		{name: "a request that crosses GOAWAY is sent again elsewhere", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, preface+getOn(1)), replies(10*ms, frame(headersFrame, endHeaders|endStream, 1, "\x88")+frame(goAwayFrame, 0, 0, big(1, 4)+big(0, 4))), sends(ms, getOn(3)), closes,
		}},
		{name: "a request lasts until its CONTINUATION", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, preface+frame(headersFrame, endStream, 1, "\x82")), sends(stall, frame(continuationFrame, endHeaders, 1, "more")),
			replies(10*ms, frame(headersFrame, endHeaders|endStream, 1, "\x88")),
		}},
		{name: "trailers open no stream", unpaired: model.UnpairedStream, steps: []step{
			sends(0, preface+frame(headersFrame, endHeaders, 1, "\x83")), replies(ms, frame(headersFrame, endHeaders, 1, "\x88")),
			sends(ms, frame(headersFrame, endHeaders|endStream, 1, "trailer")), replies(stall, frame(dataFrame, endStream, 1, "")),
		}},
		{name: "a client's certificate is no request", latencies: []time.Duration{11 * ms}, steps: []step{
			sends(0, tlsHello(1, offeredCiphers, 32, version13)), replies(ms, tlsHello(2, chosenCipher, 32, version13)+record(23)+record(900)+record(69)),
			{pause: ms, text: certified[:1448], flags: ack}, sends(0, certified[1448:]), replies(ms, record(250)+record(250)), sends(stall, record(300)), replies(10*ms, record(3000)),
		}},
		{name: "Redis may be told not to answer", unpaired: model.UnpairedStream, steps: []step{
			sends(0, command("client", "reply", "off")), sends(ms, command("INCR", "n")),
		}},
		{name: "a large command may stall after a pushed segment", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, command("SET", "key", filler(20000))[:14480]), sends(stall, filler(5000)+"\r\n"), replies(10*ms, "+OK\r\n"),
		}},
		{name: "a command's header may be cut behind a one-way call", latencies: []time.Duration{10 * ms}, steps: []step{
			{text: thriftOneway + thriftOneway + thriftOneway[:3], flags: ack}, {text: thriftOneway[3:] + thriftCall[:2], flags: ack}, {text: thriftCall[2:5], flags: ack},
			sends(stall, thriftCall[5:]), replies(10*ms, "reply"),
		}},
		{name: "a standby's reports in one segment are no request", latencies: []time.Duration{10 * ms}, steps: []step{
			sends(0, postgresStartup), replies(10*ms, postgresReady), sends(ms, postgres("d", "r")+postgres("d", "h")), replies(stall, postgres("d", "k")),
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := p.play(time.Minute, scripted(tc.steps))[port]
			if outcomeOf(*got) != (outcome{succeeded: len(tc.latencies), unpaired: tc.unpaired}) || !slices.Equal(binsOf(durationsOf(got.Succeeded)), binsOf(tc.latencies)) {
				t.Errorf("got %+v, want %v and the reason %q", *got, tc.latencies, tc.unpaired)
			}
		})
	}

	t.Run("a gap costs its own request and no other", func(t *testing.T) {
		for request, answer := range map[string]string{"POST / HTTP/1.1\r\nContent-Length: 60\r\n\r\n" + filler(60): noContent, command("SET", "key", filler(70)): "+OK\r\n", filler(99): "ok"} {
			exchange := []step{{pause: ms, text: request[:50], flags: ack}, sends(0, request[50:70]), sends(0, request[70:]), replies(10*ms, answer)}
			events := scripted(slices.Repeat(exchange, 3))
			second := events[3+len(exchange):]
			second[1], second[2] = second[2], second[1]
			if got := outcomeOf(*p.play(time.Minute, events)[port]); got != (outcome{succeeded: 2, unpaired: model.UnpairedLoss}) {
				t.Errorf("%.12q: got %+v", request, got)
			}
		}
	})
}
