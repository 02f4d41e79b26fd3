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
	"trimtab/model/fair"
)

const (
	// relayTimeout is under the 15 s that a client waits, which leaves time for the fallback to answer.
	relayTimeout = 10 * time.Second
	maxNonces    = 100_000
)

const relay Route[relayed, recorded] = "api"

// relayed is an API request that another member has authorized and passed on.
type relayed struct {
	Method string `json:"method"`
	URI    string `json:"uri"`
	Body   []byte `json:"body"`
	// Epoch and Nonce keep a captured request from being replayed, which encryption alone does not.
	Epoch uint64 `json:"epoch"`
	Nonce uint64 `json:"nonce"`
}

// recorded is the answer to a relayed request, and the http.ResponseWriter that records it.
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
	seen := fair.Recent[uint64, bool]{Size: maxNonces}
	fresh := func(nonce uint64) bool {
		mu.Lock()
		defer mu.Unlock()
		_, repeated := seen.Get(nonce)
		seen.Put(nonce, true)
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
