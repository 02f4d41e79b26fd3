package testbed

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Inbox keeps the bodies of the notifications that it gets. Its zero value is ready to use.
type Inbox struct {
	mu     sync.Mutex
	bodies []string
}

// Open listens on the engine's loopback until the test ends, and returns the URL for --notify.
// One inbox may be open on several engines.
func (in *Inbox) Open(t testing.TB, e *Engine) string {
	t.Helper()
	listener, err := inNetwork(e, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(in.receive), ReadHeaderTimeout: time.Minute}}
	server.Start()
	t.Cleanup(server.Close)
	return fmt.Sprintf("generic+http://%v/", listener.Addr())
}

func (in *Inbox) receive(_ http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body) // one that is cut short fails the test
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bodies = append(in.bodies, string(body))
}

// Messages returns those that tell of an end, or else the others.
func (in *Inbox) Messages(ends bool) []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(in.bodies), func(body string) bool { return strings.HasPrefix(body, "Ended") != ends })
}
