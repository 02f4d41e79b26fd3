package notify

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/model/notice"
)

// secret has the form of a Gotify token.
const secret = "AS3cr3tS3cr3t99"

// server is a receiver on loopback, which keeps what it accepts.
type server struct {
	host string
	// status is its answer. Zero is success.
	status atomic.Int32

	mu      sync.Mutex
	bodies  []string
	headers []http.Header
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := s.status.Load(); status != 0 {
		w.Header().Set("Location", "/elsewhere")
		http.Error(w, `{"error":"no such token: `+r.URL.String()+`"}`, int(status))
		return
	}
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bodies, s.headers = append(s.bodies, string(body)), append(s.headers, r.Header)
	fmt.Fprint(w, "{}")
}

func (s *server) got() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.bodies)
}

func (s *server) webhook() string { return "generic+http://" + s.host + "/" + secret }

func serve(t *testing.T, start func(http.Handler) *httptest.Server) *server {
	s := new(server)
	running := start(s)
	t.Cleanup(running.Close)
	s.host = running.Listener.Addr().String()
	return s
}

// listen runs talk on each connection to a loopback port, and returns its address.
func listen(t *testing.T, talk func(*textproto.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				talk(textproto.NewConn(conn))
			}()
		}
	}()
	return listener.Addr().String()
}

// silent returns the address of a server that takes connections and never answers.
func silent(t *testing.T) string {
	return listen(t, func(*textproto.Conn) { <-t.Context().Done() })
}

func receivers(t *testing.T, urls ...string) []Receiver {
	t.Helper()
	all, err := Parse(urls)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

var hello = notice.Message{Title: "the title", Body: "shop_api is slow"}

func send(ctx context.Context, t *testing.T, url string) error {
	t.Helper()
	return receivers(t, url)[0].send(ctx, hello, func() {})
}

func TestServicesGetTheMessageAsText(t *testing.T) {
	for _, c := range []struct{ url, want string }{
		{"generic+http://HOST/hook", "^shop_api is slow$"},
		{"generic://HOST/hook?disabletls=yes&template=json", `^{"message":"shop_api is slow","title":"the title"}$`},
		{"ntfy://HOST/topic?scheme=http&tags=a,b&Markdown=yes", "^shop_api is slow$ text/plain; charset=utf-8 the title"},
		{"ntfy://HOST/topic?scheme=http&title=mine", "text/plain; charset=utf-8 mine"},
		{"gotify://HOST/" + secret + "?disabletls=yes", `"title": "the title"`},
		// Signal has no title, and refuses a message that comes with one.
		{"signal://HOST/+15550100/+15550101?disabletls=yes", `"message":"shop_api is slow"`},
	} {
		s := serve(t, httptest.NewServer)
		if err := send(t.Context(), t, strings.Replace(c.url, "HOST", s.host, 1)); err != nil || len(s.got()) != 1 {
			t.Fatalf("%s: %v, after %q", c.url, err, s.got())
		}
		if got := fmt.Sprintf("^%s$ %s %s", s.bodies[0], s.headers[0].Get("Content-Type"), s.headers[0].Get("Title")); !strings.Contains(got, c.want) {
			t.Errorf("%s got %s", c.url, got)
		}
	}
}

func TestMailIsPlainText(t *testing.T) {
	mails := make(chan string, 2)
	host := listen(t, func(c *textproto.Conn) {
		for reply := "220 ready"; c.PrintfLine("%s", reply) == nil; {
			switch line, err := c.ReadLine(); {
			case err != nil:
				return
			case strings.Contains(line, "nobody"):
				reply = "550 no such user: " + line
			case line == "QUIT":
				reply = "221 bye"
			case line == "DATA":
				_ = c.PrintfLine("354 go on")
				data, _ := c.ReadDotBytes()
				mails <- string(data)
				fallthrough
			default:
				reply = "250 ok"
			}
		}
	})
	if err := send(t.Context(), t, "smtp://"+host+"/?from=t@example.org&to=ann@example.org,bo@example.org&usehtml=yes"); err != nil || len(mails) != 2 {
		t.Fatalf("%v, after %d mails", err, len(mails))
	}
	got, err := mail.ReadMessage(strings.NewReader(<-mails))
	if err != nil || got.Header.Get("Subject") != hello.Title || !strings.HasPrefix(got.Header.Get("Content-Type"), "text/plain") {
		t.Errorf("got %+v, %v", got, err)
	}
	if err := send(t.Context(), t, "smtp://"+host+"/?from=t@example.org&to=nobody@example.org"); fmt.Sprint(err) != "it answered SMTP 550" {
		t.Errorf("a refused recipient gave %v", err)
	}
}

func TestFailuresNameTheCauseAndNothingOfTheURL(t *testing.T) {
	plain, secure, refusing, moved := serve(t, httptest.NewServer), serve(t, httptest.NewTLSServer), serve(t, httptest.NewServer), serve(t, httptest.NewServer)
	refusing.status.Store(http.StatusUnauthorized)
	moved.status.Store(http.StatusMovedPermanently)
	for url, want := range map[string]string{
		refusing.webhook(): "it answered HTTP 401 Unauthorized",
		moved.webhook():    "it answered HTTP 301 Moved Permanently",
		"ntfy://" + refusing.host + "/" + secret + "?scheme=http":                "it answered HTTP 401 Unauthorized",
		"matrix://ann:" + secret + "@" + refusing.host + "/?disabletls=yes":      "it answered HTTP 401 Unauthorized",
		"generic+http://127.0.0.1:1/" + secret:                                   "connection refused",
		"smtp://ann:" + secret + "@127.0.0.1:1/?from=a@b.example&to=c@d.example": "connection refused",
		"gotify://" + plain.host + "/" + secret:                                  "it does not speak TLS",
		"gotify://" + plain.host + "/x" + secret + "?disabletls=yes":             "the service did not accept the URL's credentials or options, or gave an unexpected answer",
		"gotify://" + secure.host + "/" + secret:                                 "its certificate is not trusted, has expired or is for another host",
		"gotify://" + secure.host + "/" + secret + "?insecureskipverify=yes":     "<nil>",
	} {
		if got := fmt.Sprint(send(t.Context(), t, url)); got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
	for _, url := range []string{"generic+http://" + silent(t), "smtp://" + silent(t) + "/?from=a@b.example&to=c@d.example"} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if got := fmt.Sprint(send(ctx, t, url)); got != "it did not answer in time" {
			t.Errorf("%s: got %q", url, got)
		}
		cancel()
	}
}

func TestParseContactsNobodyAndQuotesNothing(t *testing.T) {
	var connections atomic.Int32
	host := listen(t, func(*textproto.Conn) { connections.Add(1) })
	for url, want := range map[string]string{
		secret:                                              "is malformed",
		secret + ":x@" + host:                               "is malformed",
		"ntfy://ann:" + secret + "%zz@" + host:              "is malformed",
		"ntfy://ann:1#" + secret + "@" + host:               "is malformed",
		"ntfy://" + host + "/a?tags=%" + secret:             "has malformed options",
		secret + "://" + host:                               "names no known service; want one of bark, discord,",
		"logger://":                                         "names no known service",
		"https://" + host + "/" + secret:                    "begin it with generic+https://",
		"ntfy://" + host + "/a?" + secret + "=1":            "has an option that ntfy does not take",
		"ntfy://" + host + "/a?priority=" + secret:          "the form that shoutrrr wants for ntfy",
		"ntfy+" + secret + "://" + host + "/a":              "the form that shoutrrr wants for ntfy",
		"generic+http://" + host + "/?disabletls=" + secret: "the form that shoutrrr wants for generic",
		"generic+http://" + host + "/first":                 "repeats URL 1",
	} {
		_, err := Parse([]string{"generic+http://" + host + "/first", url})
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "URL 2 of --notify ") || !strings.Contains(got, want) || strings.Contains(strings.ToLower(got), strings.ToLower(secret)) {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
	for _, scheme := range schemes() {
		for _, rest := range []string{"://", "://" + host, "://" + secret + "@" + host + "/" + secret, "://ann:" + secret + "@" + host + "/a/b?disabletls=yes"} {
			got, err := Parse([]string{scheme + rest})
			if printed := fmt.Sprintf("%v %+v %#v %v", got, got, got, err); strings.Contains(printed, secret) || strings.Contains(printed, host) {
				t.Errorf("%s%s prints as %s", scheme, rest, printed)
			}
		}
	}
	if n := connections.Load(); n != 0 {
		t.Errorf("checking URLs made %d connections", n)
	}
}

func TestSplit(t *testing.T) {
	for text, want := range map[string][]string{
		" ":                                    {},
		"smtp://h/?to=a@x,b@x":                 {"smtp://h/?to=a@x,b@x"},
		"ntfy://h/a?tags=x,y,generic+http://h": {"ntfy://h/a?tags=x,y", "generic+http://h"},
		"ntfy://h/a, slak://b\n\thooks/c\r\n":  {"ntfy://h/a", "slak://b", "hooks/c"},
	} {
		if got := Split(text); !slices.Equal(got, want) {
			t.Errorf("%q: got %q", text, got)
		}
	}
}
