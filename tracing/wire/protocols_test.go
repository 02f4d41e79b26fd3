package wire

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"trimtab/model"
	"trimtab/test/testenv"
)

func command(words ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	return text
}

var redis = []string{"redis-server", "--port", "8080", "--protected-mode", "no", "--save", ""}

func TestRedisCommandsThatPileUpAreEachTimed(t *testing.T) {
	for _, commands := range []int{10, 100} {
		t.Run(fmt.Sprint(commands), func(t *testing.T) {
			server, client := newTimedHosts(t)
			process, conn := server.start(redis...).Process, client.dial()
			check(process.Signal(syscall.SIGSTOP))
			testenv.Eventually(t, "Redis has stopped", func() error { return stopped(process.Pid) })
			began := time.Now()
			for range commands {
				must(io.WriteString(conn, command("INCR", "n")))
				time.Sleep(3 * time.Millisecond)
			}
			// The client's kernel may join commands in one packet, and they then count as one.
			time.Sleep(model.UnansweredAfter + work)
			waiting := server.served().Unanswered
			if n := waiting.Count(); n < commands/10 || n > commands {
				t.Errorf("%d of %d commands are unanswered", n, commands)
			}
			check(process.Signal(syscall.SIGCONT))
			must(conn.Read(make([]byte, 4096)))
			var want bounds
			for _, bin := range waiting {
				for range bin.Count {
					want.add(bin.Duration*95/100, time.Since(began))
				}
			}
			want.hold(t, server.serves(outcome{succeeded: waiting.Count()}).Succeeded)
		})
	}
}

func TestRedisReadsThatBlockAreNeitherSlowNorUnanswered(t *testing.T) {
	for _, blocking := range []string{
		command("BLPOP", "jobs", "1"), command("brpoplpush", "a", "b", "1"), "BLPOP jobs 1\r\n",
		command("XREAD", "BLOCK", "1000", "STREAMS", "log", "$"),
	} {
		t.Run(blocking, func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.start(redis...)
			conn := client.dial()
			must(io.WriteString(conn, blocking))
			time.Sleep(model.UnansweredAfter + work)
			if got := [...]outcome{outcomeOf(server.served()), outcomeOf(client.called())}; got[0] != got[1] || got[0] != (outcome{unpaired: model.UnpairedStream}) {
				t.Errorf("while it blocks, server and caller have %+v", got)
			}
			must(conn.Read(make([]byte, 4096)))
			must(io.WriteString(conn, command("GET", "key")))
			must(conn.Read(make([]byte, 4096)))
			server.serves(outcome{succeeded: 1, unpaired: model.UnpairedStream})
		})
	}
}

// A line is one write in a dialogue, made after a pause.
type line struct {
	byServer bool
	pause    time.Duration
	text     string
}

func ask(text string) line    { return line{false, 2 * work, text} }
func answer(text string) line { return line{true, work, text} }

// speak plays one side of a dialogue, and returns the client's view of each answer that followed a line of its own.
func speak(conn net.Conn, isServer bool, lines []line) (seen bounds) {
	var asked time.Time
	for i, l := range lines {
		if l.byServer == isServer {
			time.Sleep(l.pause)
			asked = time.Now()
			must(io.WriteString(conn, l.text))
			continue
		}
		must(io.ReadFull(conn, make([]byte, len(l.text))))
		if i > 0 && !lines[i-1].byServer {
			seen.add(l.pause, time.Since(asked))
		}
	}
	return seen
}

// The first bytes of each protocol's messages, as its specification gives them.
const (
	postgresStartup = "\x00\x00\x00\x10\x00\x03\x00\x00user\x00a\x00\x00"
	postgresQuery   = "Q\x00\x00\x00\x0dselect 1\x00"
	postgresReady   = "Z\x00\x00\x00\x05I"
	mysqlGreeting   = "\x05\x00\x00\x00\x0a8.0\x00"
	mysqlQuery      = "\x09\x00\x00\x00\x03select 1"
	mysqlClose      = "\x05\x00\x00\x00\x19\x01\x00\x00\x00"
	mysqlOK         = "\x03\x00\x00\x01\x00\x00\x00"
	thriftCall      = "\x00\x00\x00\x0d\x80\x01\x00\x01\x00\x00\x00\x01f\x00\x00\x00\x01"
	thriftOneway    = "\x00\x00\x00\x0d\x80\x01\x00\x04\x00\x00\x00\x01f\x00\x00\x00\x01"
)

func TestDialogues(t *testing.T) {
	long := strings.Repeat("x", 5000)
	for _, tc := range []struct {
		name  string
		lines []line
		want  outcome
	}{
		{"an unknown protocol", []line{ask("one"), answer("1"), ask("two"), answer("2")}, outcome{succeeded: 2}},
		{"a greeting", []line{answer("220 hello"), ask("HELO"), answer("250")}, outcome{succeeded: 1}},
		{"a slow upload", []line{ask(long), ask(long), ask("end"), answer("ok")}, outcome{succeeded: 1}},
		{"a slow download", []line{ask("get"), answer(long), {true, 1100 * time.Millisecond, long}, ask("get"), answer("1")}, outcome{succeeded: 2}},
		{"PostgreSQL with a notification", []line{
			ask(postgresStartup), answer(postgresReady), {true, 1100 * time.Millisecond, "A\x00\x00\x00\x04"}, ask(postgresQuery), answer(postgresReady),
		}, outcome{succeeded: 2}},
		{"MySQL closing a statement", []line{answer(mysqlGreeting), ask(mysqlQuery), answer(mysqlOK), ask(mysqlClose), ask(mysqlQuery), answer(mysqlOK)}, outcome{succeeded: 2}},
		{"Thrift with one-way calls", []line{ask(thriftOneway), ask(thriftCall), answer("reply"), ask(thriftOneway)}, outcome{succeeded: 1}},
		{"one way", []line{ask("a"), ask("b"), ask("c"), ask("d"), ask("e")}, outcome{unpaired: model.UnpairedStream}},
		{"one message and no answer", []line{ask("log")}, outcome{}},
		{"two requests at a time", []line{ask("a"), {false, 10 * work, "b"}, {true, 0, "1"}}, outcome{unpaired: model.UnpairedOutOfTurn}},
		{"a heartbeat from the server", []line{answer("hi"), {true, 1100 * time.Millisecond, "ping"}, ask("pong"), answer("ping")}, outcome{unpaired: model.UnpairedStream}},
		{"MongoDB's monitor", []line{ask("\x14\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\xdd\x07\x00\x00\x00\x00\x01\x00"), answer("news")}, outcome{unpaired: model.UnpairedStream}},
		{"AMQP", []line{ask("AMQP\x00\x00\x09\x01"), answer("start")}, outcome{unpaired: model.UnpairedStream}},
		{"a subscription", []line{ask(command("SUBSCRIBE", "news")), answer("+OK\r\n")}, outcome{unpaired: model.UnpairedStream}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server, client := newTimedHosts(t)
			server.accept(func(conn net.Conn) {
				speak(conn, true, tc.lines)
				<-t.Context().Done()
			})
			seen := speak(client.dial(), false, tc.lines)
			time.Sleep(model.UnansweredAfter + work)
			if got := server.serves(tc.want); tc.want.succeeded > 0 {
				seen.hold(t, got.Succeeded)
			}
		})
	}
}

func TestAnUnknownProtocolIsUnansweredOnlyWhileItIsUnread(t *testing.T) {
	server, client := newTimedHosts(t)
	l := server.listen(port)
	must(io.WriteString(client.dial(), "a request, or a message that gets no answer"))
	server.serves(outcome{unanswered: 1})
	conn := must(l.Accept())
	defer conn.Close()
	must(conn.Read(make([]byte, 4096)))
	server.serves(outcome{})
}

func TestOlderConnectionsAreJoinedOnlyInKnownProtocols(t *testing.T) {
	for _, tc := range []struct {
		name, request, answer string
		want                  outcome
	}{
		{"HTTP", get(""), "HTTP/1.1 204 No Content\r\n\r\n", outcome{succeeded: 2}},
		{"Redis", command("GET", "key"), "$-1\r\n", outcome{succeeded: 2}},
		{"PostgreSQL", postgresQuery, postgresReady, outcome{succeeded: 2}},
		{"MySQL", mysqlQuery, mysqlOK, outcome{succeeded: 2}},
		{"Thrift", thriftCall, "reply", outcome{succeeded: 2}},
		{"TLS", "\x17\x03\x03\x00\x03abc", "\x17\x03\x03\x00\x01a", outcome{unpaired: model.UnpairedPreexisting}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server, client := newHosts(t)
			lines, attached := []line{answer(tc.answer), ask(tc.request), answer(tc.answer), ask(tc.request), answer(tc.answer)}, make(chan struct{})
			server.accept(func(conn net.Conn) {
				must(io.ReadFull(conn, make([]byte, len(tc.request))))
				<-attached
				speak(conn, true, lines)
			})
			conn := client.dial()
			must(io.WriteString(conn, tc.request))
			server.attach(Settings{})
			client.attach(Settings{})
			close(attached)
			seen := speak(conn, false, lines)
			if got := server.serves(tc.want); tc.want.succeeded > 0 {
				seen.hold(t, got.Succeeded)
				seen.hold(t, client.called(address).Succeeded)
			}
		})
	}
}

// health checks slowly, and its watches send their first message late.
type health struct {
	grpc_health_v1.UnimplementedHealthServer
}

func (health) Check(ctx context.Context, r *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if r.GetService() == "hang" {
		<-time.After(time.Minute)
	}
	time.Sleep(work)
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, ctx.Err()
}

func (health) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc.ServerStreamingServer[grpc_health_v1.HealthCheckResponse]) error {
	for _, pause := range []time.Duration{3 * model.UnansweredAfter, 10 * work, 10 * work} {
		time.Sleep(pause)
		check(stream.Send(&grpc_health_v1.HealthCheckResponse{}))
	}
	return nil
}

func dialGRPC(server, client *host) grpc_health_v1.HealthClient {
	s, l := grpc.NewServer(), server.listen(port)
	grpc_health_v1.RegisterHealthServer(s, health{})
	go func() { _ = s.Serve(l) }()
	server.t.Cleanup(s.Stop)
	conn := must(grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, to string) (net.Conn, error) { return client.dialContext(ctx, "tcp", to) })))
	client.t.Cleanup(func() { check(conn.Close()) })
	return grpc_health_v1.NewHealthClient(conn)
}

func TestGRPCCallsAreTimedBesideAStream(t *testing.T) {
	for _, older := range []bool{false, true} {
		t.Run(fmt.Sprint("older than the tap: ", older), func(t *testing.T) {
			server, client := newHosts(t)
			service := dialGRPC(server, client)
			call := func() { must(service.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})) }
			if older {
				call()
				time.Sleep(10 * work) // A ping follows the answer.
			}
			server.attach(Settings{})
			var want bounds
			want.time(work, call)
			watch := must(service.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{}))
			time.Sleep(model.UnansweredAfter + work)
			if got := server.served().Unanswered; len(got) > 0 {
				t.Errorf("a quiet stream is unanswered: %v", got)
			}
			for _, err := watch.Recv(); err == nil; _, err = watch.Recv() {
				want.time(work, call)
			}
			want.hold(t, server.serves(outcome{succeeded: 4, unpaired: model.UnpairedStream}).Succeeded)
		})
	}
}

func TestGRPCCallsThatKeepTimingOutFail(t *testing.T) {
	server, client := newTimedHosts(t)
	service := dialGRPC(server, client)
	testenv.Eventually(t, "cancelled calls count", func() error {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(3*work, cancel).Stop()
		_, _ = service.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "hang"})
		if got := outcomeOf(server.served()); got.failed < 2 || got.succeeded > 0 {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

const preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

// getOn is a whole request on an HTTP/2 stream.
func getOn(stream byte) string { return string([]byte{0, 0, 1, 1, 5, 0, 0, 0, stream, 0x82}) }

func TestAnHTTP2ServerThatFreezesAndDiesFails(t *testing.T) {
	for _, read := range []int{0, len(preface + getOn(1))} {
		t.Run(fmt.Sprint("after reading ", read), func(t *testing.T) {
			server, client := newTimedHosts(t)
			l, conn := server.listen(port), client.dial()
			must(io.WriteString(conn, preface+getOn(1)))
			accepted := must(l.Accept())
			must(io.ReadFull(accepted, make([]byte, read)))
			time.Sleep(model.UnansweredAfter + work)
			server.served()
			must(io.WriteString(conn, getOn(3)+getOn(5)))
			server.serves(outcome{unanswered: 3})
			check(accepted.Close())
			server.serves(outcome{refused: 3})
		})
	}
}
