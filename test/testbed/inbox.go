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
	"sync/atomic"
	"testing"
	"time"
)

// Inbox keeps the bodies of the notifications that it gets. Its zero value is ready to use.
type Inbox struct {
	// While Down is set, it refuses every message with a 503.
	Down atomic.Bool

	mu     sync.Mutex
	bodies []string
}

// Listen serves on the engine's loopback until stop is called, and returns the URL for --notify, to which any path may be added.
// One inbox may listen on several engines.
func (in *Inbox) Listen(e *Engine) (url string, stop func(), err error) {
	listener, err := inNetwork(e, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
	if err != nil {
		return "", nil, err
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(in.receive), ReadHeaderTimeout: time.Minute}}
	server.Start()
	return fmt.Sprintf("generic+http://%v/", listener.Addr()), server.Close, nil
}

// Open is Listen until the test ends.
func (in *Inbox) Open(t testing.TB, e *Engine) string {
	t.Helper()
	url, stop, err := in.Listen(e)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return url
}

func (in *Inbox) receive(w http.ResponseWriter, request *http.Request) {
	if in.Down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(request.Body) // one that is cut short fails the test
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bodies = append(in.bodies, string(body))
}

// All returns every message, in the order of arrival.
func (in *Inbox) All() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.bodies)
}

// Messages returns those that tell of an end, or else the others.
func (in *Inbox) Messages(ends bool) []string {
	return slices.DeleteFunc(in.All(), func(body string) bool { return strings.HasPrefix(body, "Ended") != ends })
}
