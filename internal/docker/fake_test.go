package docker

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
)

// fakeEngine does what a real one cannot be made to: drop events, hang on one
// container, and come back as another version.
type fakeEngine struct {
	server *httptest.Server
	events chan events.Message

	mu          sync.Mutex
	version     string
	containers  map[string]*fakeContainer
	lists       int
	inspections int
}

type fakeContainer struct {
	pid          int
	hangs, fails bool
}

// newFakeEngine points DOCKER_HOST at an engine with containers c00, c01 and so on.
func newFakeEngine(t *testing.T, containers int) *fakeEngine {
	f := &fakeEngine{version: "1.41", containers: map[string]*fakeContainer{}, events: make(chan events.Message, 1)}
	for i := range containers {
		f.containers[fmt.Sprintf("c%02d", i)] = &fakeContainer{pid: 100}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) {
		f.locked(func() { w.Header().Set("Api-Version", f.version) })
	})
	for path, handle := range map[string]http.HandlerFunc{
		"events": f.stream, "containers/json": f.list, "containers/{id}/json": f.inspect, "containers/{id}/stats": f.stats,
		"networks": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") },
	} {
		mux.HandleFunc("GET /{version}/"+path, func(w http.ResponseWriter, r *http.Request) {
			var supported bool
			f.locked(func() { supported = r.PathValue("version") == "v"+f.version })
			if !supported {
				http.Error(w, "unsupported client version", http.StatusBadRequest)
				return
			}
			handle(w, r)
		})
	}
	f.server = &httptest.Server{Listener: listenAsDocker(t), Config: &http.Server{Handler: mux}}
	f.server.Start()
	t.Cleanup(f.server.Close)
	return f
}

func listenAsDocker(t *testing.T) *net.UnixListener {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	t.Setenv("DOCKER_HOST", "unix://"+socket)
	return listener
}

// connect returns an Engine that retries quickly and relists as given.
func (f *fakeEngine) connect(t *testing.T, relist time.Duration) *Engine {
	e := connect(t)
	e.intervals = intervals{call: time.Hour, slow: 20 * time.Millisecond, relist: relist, firstRetry: time.Millisecond, lastRetry: 20 * time.Millisecond}
	return e
}

func (f *fakeEngine) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeEngine) emit(action events.Action, id string) {
	f.events <- events.Message{Type: events.ContainerEventType, Action: action, Actor: events.Actor{ID: id}}
}

func (f *fakeEngine) stream(w http.ResponseWriter, r *http.Request) {
	for http.NewResponseController(w).Flush() == nil {
		select {
		case m := <-f.events:
			_ = json.NewEncoder(w).Encode(m)
		case <-r.Context().Done():
			return
		}
	}
}

func (f *fakeEngine) list(w http.ResponseWriter, _ *http.Request) {
	var listed []container.Summary
	f.locked(func() {
		f.lists++
		for id := range f.containers {
			listed = append(listed, container.Summary{ID: id, State: container.StateRunning})
		}
	})
	_ = json.NewEncoder(w).Encode(listed)
}

func (f *fakeEngine) inspect(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	var c fakeContainer
	f.locked(func() {
		if f.inspections++; f.containers[id] != nil {
			c = *f.containers[id]
		}
	})
	switch {
	case c.hangs:
		<-r.Context().Done()
	case c.fails:
		http.Error(w, "layer does not exist", http.StatusInternalServerError)
	case c.pid == 0:
		http.Error(w, "no such container", http.StatusNotFound)
	default:
		fmt.Fprintf(w, `{"Id":%q,"Name":"/%[1]s","State":{"Running":true,"Pid":%d},"Config":{},"HostConfig":{}}`, id, c.pid)
	}
}

// stats sends one sample, and then nothing.
func (f *fakeEngine) stats(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, `{"read":"2001-01-01T00:00:00Z","cpu_stats":{"cpu_usage":{"total_usage":1}}}`)
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}
