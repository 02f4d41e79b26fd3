package wire

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// choose returns a number from 0 to n-1. A seeded property and the fuzzer each supply one, and 0 is the plainest choice.
type choose func(n int) int

func oneOf[T any](c choose, options ...T) T { return options[c(len(options))] }

// sometimes is true one time in n.
func (c choose) sometimes(n int) bool { return c(n) == n-1 }

// size is that of a body: around the filter's window, a segment, or an offloaded packet.
func (c choose) size() int { return 1 + oneOf(c, 0, 200, 1400, 9000) + c(256) }

// A message is one write of a program.
type message struct {
	byServer bool
	text     string
	// The message ends the request asks, or begins the answer to the request answers. Requests count from 1.
	asks, answers int
}

// The ways in which a request ends.
type verdict int

const (
	succeeds verdict = iota
	fails
	// A handshake is no request, but the wait for it belongs to the next one.
	isHandshake
	// A request that blocks on purpose has no latency.
	blocks
)

// A dialogue is what two programs say in one protocol, written from its specification, with what each message means.
type dialogue struct {
	choose
	protocol string
	messages []message
	// verdicts is by request.
	verdicts map[int]verdict
	// overlaps is set if a request may be sent before the last one has its answer.
	overlaps bool
	// leastSegment is the shortest segment that a write may be cut into with no loss of requests.
	leastSegment int
	// lastRequest is one that the server may die with.
	lastRequest string
}

// dialogues has a writer for each protocol that the filter knows.
var dialogues = []struct {
	protocol     string
	leastSegment int
	write        func(*dialogue)
}{
	{"HTTP1", 1, (*dialogue).http1},
	{"HTTP1 pipelined", 1, (*dialogue).pipelinedHTTP1},
	{"HTTP2", 1, (*dialogue).http2},
	{"Redis", 32, (*dialogue).redis},
	{"PostgreSQL", 32, (*dialogue).postgres},
	{"MySQL", 32, (*dialogue).mysql},
	{"Thrift", 32, (*dialogue).thrift},
	{"TLS 1.2", 536, (*dialogue).tls12},
	{"TLS 1.3", 536, (*dialogue).tls13},
	{"unknown", 32, (*dialogue).unknown},
}

func newDialogue(c choose) *dialogue {
	kind := c(len(dialogues))
	d := &dialogue{choose: c, protocol: dialogues[kind].protocol, leastSegment: dialogues[kind].leastSegment, verdicts: map[int]verdict{}}
	dialogues[kind].write(d)
	return d
}

func (d *dialogue) clientSays(text string) { d.messages = append(d.messages, message{text: text}) }
func (d *dialogue) serverSays(text string) {
	d.messages = append(d.messages, message{byServer: true, text: text})
}

func (d *dialogue) ask(text string) (request int) {
	request = len(d.verdicts) + 1
	d.verdicts[request] = succeeds
	d.messages = append(d.messages, message{text: text, asks: request})
	return request
}

func (d *dialogue) answer(request int, v verdict, text string) {
	d.verdicts[request] = v
	d.messages = append(d.messages, message{byServer: true, text: text, answers: request})
}

func (d *dialogue) exchange(request, answer string) { d.answer(d.ask(request), succeeds, answer) }

func (d *dialogue) rounds() int { return 1 + d.choose(5) }

func filler(n int) string { return strings.Repeat("x", n) }

func big(n, bytes int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))[4-bytes:]) }

// httpBody returns the last header and all after it. The body may begin with a decoy, which looks like a message.
func (d *dialogue) httpBody(decoy string) (header, body string) {
	body = oneOf(d.choose, "", decoy) + filler(d.size())
	if !d.sometimes(3) {
		return fmt.Sprintf(oneOf(d.choose, "Content-Length: %d", "content-length:%d", "CONTENT-LENGTH: \t%d ")+"\r\n\r\n", len(body)), body
	}
	var chunks string
	for chunk := range slices.Chunk([]byte(body), 1+len(body)/(1+d.choose(4))) {
		chunks += fmt.Sprintf(oneOf(d.choose, "%x", "%X", "0%x;a=1")+"\r\n%s\r\n", len(chunk), chunk)
	}
	return "Transfer-Encoding: chunked\r\n\r\n", chunks + "0\r\n" + oneOf(d.choose, "", "Checksum: 1\r\n") + "\r\n"
}

func (d *dialogue) httpHeaders() string {
	return oneOf(d.choose, "", "Cookie: "+filler(1500)+"\r\n", "X-Forwarded-Protocol: HTTP/1.1\r\n", "Via: HTTP/1.1 500 proxy\r\n",
		"Referer: /text/event-stream\r\n", "Transfer-Id: 7\r\nContent-Type: application/octet-stream\r\nAccept: */*\r\n")
}

func (d *dialogue) httpRequest(method string) int {
	head := method + " /a HTTP/1.1\r\nHost: test\r\n" + d.httpHeaders()
	if method == "GET" || method == "HEAD" {
		return d.ask(head + "\r\n")
	}
	header, body := d.httpBody(get(""))
	d.clientSays(head + header)
	return d.ask(body)
}

func (d *dialogue) httpAnswer(request int, bodiless bool, decoy string) {
	status, v := oneOf(d.choose, 200, 503, 404, 204, 304), succeeds
	if status >= 500 {
		v = fails
	}
	header, body := d.httpBody(decoy)
	d.answer(request, v, fmt.Sprintf("HTTP/1.1 %d Reason\r\n%s%s", status, d.httpHeaders(), header))
	if !bodiless && status != 204 && status != 304 {
		d.serverSays(body)
	}
}

func (d *dialogue) http1() {
	methods := []string{"GET", "POST", "HEAD", "PUT"}
	for range d.rounds() {
		method := oneOf(d.choose, methods...)
		d.httpAnswer(d.httpRequest(method), method == "HEAD", "HTTP/1.1 500 Decoy\r\nContent-Length: 0\r\n\r\n")
		methods = append(methods, "PROPFIND") // A connection is known as HTTP by a usual method.
	}
	d.lastRequest = get("")
}

func (d *dialogue) pipelinedHTTP1() {
	d.overlaps = true
	d.overlap(func() int { return d.httpRequest(oneOf(d.choose, "GET", "POST")) }, func(waiting []int) int {
		d.httpAnswer(waiting[0], false, "a log: HTTP/1.1 500 Decoy\r\n\r\n")
		return 0
	})
	d.lastRequest = get("")
}

// overlap interleaves some requests with their answers. answer says which of the waiting ones it chose.
func (d *dialogue) overlap(ask func() int, answer func(waiting []int) int) {
	var waiting []int
	for left := 2 * d.rounds(); left > 0 || len(waiting) > 0; {
		if len(waiting) == 0 || left > 0 && !d.sometimes(2) {
			waiting, left = append(waiting, ask()), left-1
		} else {
			i := answer(waiting)
			waiting = slices.Delete(waiting, i, i+1)
		}
	}
}

// The types and flags of HTTP/2's frames.
const (
	dataFrame, headersFrame, resetFrame, settingsFrame, pingFrame, goAwayFrame, continuationFrame = 0, 1, 3, 4, 6, 7, 9
	endStream, endHeaders, padded                                                                 = 1, 4, 8
)

func frame(kind, flags byte, stream int, payload string) string {
	return big(len(payload), 3) + string([]byte{kind, flags}) + big(stream, 4) + payload
}

func (d *dialogue) http2() {
	d.overlaps = true
	d.clientSays(preface + frame(settingsFrame, 0, 0, ""))
	d.serverSays(frame(settingsFrame, 0, 0, "") + frame(settingsFrame, 1, 0, ""))
	next := oneOf(d.choose, 1, 505, 1<<25-5) // Places and tags in the filter's table wrap.
	streams := map[int]int{}
	d.overlap(func() int {
		id, headers := next, "\x83"+filler(d.choose(300))
		request := d.ask(oneOf(d.choose,
			frame(headersFrame, endHeaders|endStream, id, headers),
			frame(headersFrame, endHeaders, id, headers)+frame(dataFrame, endStream, id, filler(d.size())),
			frame(headersFrame, endStream, id, headers)+frame(continuationFrame, endHeaders, id, headers),
			frame(pingFrame, 0, 0, filler(8))+frame(headersFrame, endHeaders, id, headers)+frame(headersFrame, endHeaders|endStream, id, "trailer")))
		streams[request], next = id, next+2
		return request
	}, func(waiting []int) int {
		i := d.choose(len(waiting))
		request, id := waiting[i], streams[waiting[i]]
		body := frame(dataFrame, 0, id, filler(d.size())) + frame(headersFrame, endHeaders|endStream, id, "trailer")
		switch d.choose(5) {
		case 0:
			d.answer(request, succeeds, frame(headersFrame, endHeaders, id, "\x88")+body)
		case 1:
			d.answer(request, fails, frame(headersFrame, endHeaders|endStream, id, "\x8e"))
		case 2:
			d.answer(request, fails, frame(headersFrame, endHeaders, id, "\x48\x03503")+body)
		case 3:
			d.answer(request, fails, frame(resetFrame, 0, id, big(2, 4)))
		case 4:
			d.answer(request, succeeds, frame(headersFrame, endHeaders|endStream|padded, id, "\x8e\x88"+string(make([]byte, 0x8e))))
		}
		return i
	})
	if d.lastRequest = frame(headersFrame, endHeaders|endStream, next, "\x82"); d.sometimes(3) {
		// The client sends this request again on a new connection.
		d.clientSays(d.lastRequest)
		d.serverSays(frame(goAwayFrame, 0, 0, big(next-2, 4)+big(0, 4)))
		d.lastRequest = ""
	}
}

func (d *dialogue) redis() {
	for range d.rounds() {
		switch d.choose(3) {
		case 0:
			d.exchange(command("SET", "key", filler(d.size())), "+OK\r\n")
		case 1:
			n := 1 + d.choose(100)
			d.exchange(strings.Repeat(command("GET", "0123456789ab"), n), strings.Repeat("$-1\r\n", n))
		case 2:
			d.answer(d.ask(command("BLPOP", filler(d.size()), "0")), blocks, "*-1\r\n")
		}
	}
	d.lastRequest = command("PING")
}

func postgres(kind, body string) string { return kind + big(len(body)+4, 4) + body }

func (d *dialogue) postgres() {
	d.exchange(postgres("", "\x00\x03\x00\x00user\x00"+filler(1+d.choose(63))+"\x00\x00"), postgres("R", big(0, 4))+postgresReady)
	for range d.rounds() {
		if d.sometimes(3) { // A standby reports its position.
			d.clientSays(strings.Repeat(postgres("d", "r"+filler(33)), 1+d.choose(2)))
		}
		query := filler(d.size()) + "\x00"
		d.exchange(oneOf(d.choose, postgres("Q", query), postgres("P", query)+postgres("B", "")+postgres("E", "")+postgres("S", "")), postgres("D", filler(d.size()))+postgresReady)
	}
	d.lastRequest = postgresQuery
}

func mysql(number byte, body string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(number)<<24|uint32(len(body)))) + body
}

func (d *dialogue) mysql() {
	d.serverSays(mysql(0, "\x0a8.0\x00"+filler(70)))
	d.exchange(mysql(1, filler(90)), mysql(2, "\x00\x00\x00"))
	for range d.rounds() {
		for range d.choose(3) {
			d.clientSays(oneOf(d.choose, mysqlClose, mysql(0, "\x18"+filler(d.size()))))
		}
		d.exchange(mysql(0, oneOf(d.choose, "\x03", "\x17")+filler(d.size())), mysql(1, filler(d.size())))
	}
	d.lastRequest = mysqlQuery
}

func (d *dialogue) thrift() {
	framed := func(kind string) string {
		body := "\x80\x01\x00" + kind + filler(d.size())
		return big(len(body), 4) + body
	}
	for range d.rounds() {
		for range d.choose(3) {
			d.clientSays(framed("\x04"))
		}
		d.exchange(framed("\x01"), framed("\x02"))
	}
	d.lastRequest = thriftCall
}

func clearRecord(kind byte, body string) string {
	return string([]byte{kind, 3, 3}) + big(len(body), 2) + body
}

// tlsHello has a key share of some bytes before its other extensions.
func tlsHello(kind byte, ciphers string, share int, extensions string) string {
	extensions = big(51, 2) + big(share, 2) + filler(share) + extensions
	body := "\x03\x03" + filler(32) + "\x00" + ciphers + big(len(extensions), 2) + extensions
	return clearRecord(22, string([]byte{kind})+big(len(body), 3)+body)
}

const (
	offeredCiphers, chosenCipher = "\x00\x02\x13\x02\x01\x00", "\x13\x02\x00"
	version13                    = "\x00\x2b\x00\x02\x03\x04"
)

func (d *dialogue) sealedExchanges() {
	for range d.rounds() {
		d.exchange(record(200+d.size()), record(100+d.size())+record(300))
	}
}

func (d *dialogue) tls12() {
	finished := clearRecord(20, "\x01") + clearRecord(22, filler(40))
	d.answer(d.ask(tlsHello(1, offeredCiphers, oneOf(d.choose, 32, 1216), "")), isHandshake, tlsHello(2, chosenCipher, 0, "")+clearRecord(22, filler(d.size())))
	d.answer(d.ask(clearRecord(22, filler(37))+finished), isHandshake, clearRecord(22, filler(200))+finished)
	d.sealedExchanges()
}

// tls13 is as OpenSSL speaks it, with two tickets.
func (d *dialogue) tls13() {
	share := oneOf(d.choose, 32, 1120)
	d.answer(d.ask(tlsHello(1, offeredCiphers, share, version13)), isHandshake, tlsHello(2, chosenCipher, share, version13)+record(23)+record(500+d.size())+record(96)+record(69))
	d.clientSays(clearRecord(20, "\x01") + record(69))
	d.serverSays(record(250) + record(250))
	d.sealedExchanges()
}

func (d *dialogue) unknown() {
	for range d.rounds() {
		d.exchange(filler(d.size()), filler(d.size()))
	}
}
