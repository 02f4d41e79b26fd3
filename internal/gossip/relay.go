package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"trimtab/internal/api"
)

const (
	// relayTimeout leaves a client, which waits 15 s, time for the fallback.
	relayTimeout = 10 * time.Second
	maxNonces    = 100_000
)

const relay Route[relayed, recorded] = "api"

// relayed is an API request that another member has let in.
type relayed struct {
	Method string `json:"method"`
	URI    string `json:"uri"`
	Body   []byte `json:"body"`
	// Encryption does not keep a recorded change from being sent again. These do.
	Epoch uint64 `json:"epoch"`
	Nonce uint64 `json:"nonce"`
}

// recorded is the answer to one, and the http.ResponseWriter that makes it.
type recorded struct {
	Status int    `json:"status"`
	Body   []byte `json:"body"`
}

func (*recorded) Header() http.Header      { return http.Header{} }
func (r *recorded) WriteHeader(status int) { r.Status = status }

func (r *recorded) Write(p []byte) (int, error) {
	r.Body = append(r.Body, p...)
	return len(p), nil
}

// Tokens returns the API's tokens, a set for each key.
func (m *Mesh) Tokens() (tokens []api.Tokens) {
	for _, key := range m.Keys() {
		tokens = append(tokens, key.Tokens())
	}
	return tokens
}

// Tokens returns the set that follows from a key.
func (k Key) Tokens() api.Tokens {
	return api.Tokens{Admin: k.derive("admin token"), Read: k.derive("read token"), Gateway: k.derive("gateway token")}
}

// Relay passes API requests on to the acting coordinator. If it cannot, a read goes
// to fallback, unless that is nil.
func (m *Mesh) Relay(fallback http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			api.Refuse(w, err)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), relayTimeout)
		defer cancel()
		var answer recorded
		acting, err := m.Acting()
		if err == nil {
			answer, err = relay.Call(ctx, m, acting, relayed{r.Method, r.URL.RequestURI(), body, acting.Epoch, rand.Uint64()})
		}
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(answer.Status)
			_, _ = w.Write(answer.Body) // it fails only if the client has left
		case fallback != nil && r.Method != http.MethodPost:
			fallback.ServeHTTP(w, r)
		default:
			api.Refuse(w, api.Unavailable(fmt.Errorf("reach the acting coordinator: %w", err)))
		}
	}
}

// ServeRelayed answers what Relay passes on, for as long as this member announces an epoch.
func (m *Mesh) ServeRelayed(handler http.Handler) {
	var mu sync.Mutex
	seen := map[uint64]bool{}
	fresh := func(nonce uint64) bool {
		mu.Lock()
		defer mu.Unlock()
		if len(seen) >= maxNonces {
			clear(seen)
		}
		repeated := seen[nonce]
		seen[nonce] = true
		return !repeated
	}
	relay.Serve(m, func(q relayed) (answer recorded, _ error) {
		if q.Epoch != m.epoch.Load() || q.Method == http.MethodPost && !fresh(q.Nonce) {
			return answer, errors.New("it no longer acts under that epoch; try again")
		}
		ctx, cancel := context.WithTimeout(context.Background(), relayTimeout)
		defer cancel()
		r, err := http.NewRequestWithContext(ctx, q.Method, q.URI, bytes.NewReader(q.Body))
		if err == nil {
			handler.ServeHTTP(&answer, r)
		}
		return answer, err
	})
}
