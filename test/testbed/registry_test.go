package testbed

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"trimtab/test/testenv"
)

// The name server and the registry are stand-ins on the engine's own loopback, and only count what they are asked.
func TestEnginesLookUpNoRegistry(t *testing.T) {
	t.Parallel()
	const local, named = "127.0.0.1:5000/app", "registry.invalid/app"
	ctx, node := t.Context(), NewLab(t, 1, 1).Nodes[0]
	lookups, requests := countLookups(t, node.Engine), countRequests(t, node.Engine)
	docker := func(args ...string) {
		t.Helper()
		if _, err := node.Docker(ctx, args...); err != nil {
			t.Fatal(err)
		}
	}

	for i, image := range []string{local, named} {
		service := fmt.Sprint("app", i)
		docker("tag", Image, image)
		docker("service", "create", "--detach", "--no-resolve-image", "--name", service, image, "idle")
		testenv.Eventually(t, "a task of "+image+" runs", func() error {
			tasks, err := node.lab.Tasks(ctx, service)
			if len(tasks) == 0 {
				return fmt.Errorf("none does: %w", err)
			}
			return nil
		})
	}
	if n := requests.Load(); n > 0 {
		t.Errorf("Swarm sent the registry %d requests for an image that the engine has", n)
	}

	// A test may name a missing image by mistake.
	for command, input := range map[string]string{
		"pull " + named + ":missing": "",
		"run " + named + ":missing":  "",
		"build -":                    "FROM " + named + ":missing",
		"service create --detach " + named + ":missing idle": "",
	} {
		_, err := node.docker(ctx, strings.NewReader(input), strings.Fields(command)...)
		if n := lookups.Swap(0); n > 0 {
			t.Errorf("docker %s made %d DNS queries, and ended with: %v", command, n, err)
		}
	}

	// The stand-ins do notice a client that asks.
	_, _ = node.Docker(ctx, "pull", local)
	_, _ = node.Shell(ctx, "getent --service=dns hosts registry.invalid")
	if requests.Load() == 0 || lookups.Load() == 0 {
		t.Errorf("a pull and a lookup on purpose counted as %d requests and %d queries", requests.Load(), lookups.Load())
	}
}

func countLookups(t *testing.T, e *Engine) *atomic.Int64 {
	conn, err := inNetwork(e, func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:53") })
	if err != nil {
		t.Fatal(err)
	}
	context.AfterFunc(t.Context(), func() { conn.Close() })
	var count atomic.Int64
	go func() {
		for message := make([]byte, 512); ; {
			n, from, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			count.Add(1)
			// These flags turn the query into the answer "no such name".
			message[2], message[3] = 0x81, 0x83
			_, _ = conn.WriteTo(message[:n], from)
		}
	}()
	return &count
}

func countRequests(t *testing.T, e *Engine) *atomic.Int64 {
	listener, err := inNetwork(e, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:5000") })
	if err != nil {
		t.Fatal(err)
	}
	var count atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count.Add(1)
		http.NotFound(w, r)
	})}
	context.AfterFunc(t.Context(), func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
	return &count
}
