package gossip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf16"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testenv"
)

func keyFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// open joins the seeds, from a free port on loopback.
func open(t *testing.T, role Role, node, keyFile string, seeds ...*Mesh) *Mesh {
	t.Helper()
	loopback := netip.MustParseAddrPort("127.0.0.1:0")
	var addrs []string
	for _, seed := range seeds {
		addrs = append(addrs, seed.Self().Addr.String())
	}
	m, err := Open(Config{
		Role: role, Node: node, KeyFile: keyFile, Listen: loopback, Advertise: loopback.Addr(),
		Seeds: func(context.Context) []string { return addrs }, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

// act makes a coordinator answer each report with its epoch, and counts the copies that it gets.
func act(m *Mesh, epoch uint64) *atomic.Int64 {
	var copies atomic.Int64
	Exchange.Serve(m, func(model.Report) (model.Policy, error) { return model.Policy{Epoch: epoch}, nil })
	Copy.Serve(m, func(model.Report) (struct{}, error) { copies.Add(1); return struct{}{}, nil })
	m.Announce(epoch)
	return &copies
}

func getsPolicyOf(t *testing.T, u *Uplink, epoch uint64) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		policy, err := u.Exchange(ctx, model.Report{Spans: make([]model.Span, 5000)})
		if err == nil && policy.Epoch != epoch {
			err = fmt.Errorf("got epoch %d", policy.Epoch)
		}
		return err
	}
}

func TestTheHighestEpochGetsReportsAndTheRestCopies(t *testing.T) {
	key := keyFile(t, NewKey())
	old := open(t, Coordinator, "one", key)
	oldCopies := act(old, 5)
	uplink := NewUplink(open(t, Agent, "one", key, old))
	testenv.Eventually(t, "the agent reaches the first", getsPolicyOf(t, uplink, 5))
	act(open(t, Coordinator, "two", key, old), 6)
	testenv.Eventually(t, "the first gets only copies", func() error {
		if err := getsPolicyOf(t, uplink, 6)(); err != nil || oldCopies.Load() > 0 {
			return err
		}
		return errors.New("it has none")
	})
}

func TestAnEpochWhoseUpdateWasDroppedIsGossipedAgain(t *testing.T) {
	key := keyFile(t, NewKey())
	coordinator := open(t, Coordinator, "one", key)
	agent := open(t, Agent, "two", key, coordinator)
	coordinator.epoch.Store(5)
	testenv.Eventually(t, "the agent knows who acts", func() error {
		_, err := agent.Acting()
		return err
	})
}

func TestNoReportIsLostWhileKeysRotate(t *testing.T) {
	old, fresh := NewKey()+"\n", NewKey()+"\n"
	files := []string{keyFile(t, old), keyFile(t, old)}
	coordinator := open(t, Coordinator, "one", files[0])
	act(coordinator, 1)
	agent := open(t, Agent, "two", files[1], coordinator)
	exchange := getsPolicyOf(t, NewUplink(agent), 1)
	testenv.Eventually(t, "the agent has joined", exchange)
	for _, text := range []string{old + fresh, fresh + old, "half a ke", fresh} {
		for i, m := range []*Mesh{coordinator, agent} {
			if err := os.WriteFile(files[i], []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			want, bad := ReadKeys(files[i])
			testenv.Eventually(t, "the file is read", func() error {
				if err := exchange(); err != nil {
					t.Fatal(err)
				}
				if bad != nil && len(m.Problems()) > 0 || fmt.Sprint(m.Keys()) == fmt.Sprint(want) {
					return nil
				}
				return errors.New("it is not")
			})
		}
	}

	stranger := open(t, Agent, "three", keyFile(t, old), coordinator)
	testenv.Eventually(t, "the old key is refused", func() error {
		if _, err := stranger.Acting(); !errors.Is(err, errWrongKey) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	if agents := coordinator.Members(Agent); len(agents) != 1 {
		t.Errorf("the agents are %v", agents)
	}
}

func TestTwoOfOneNameAreReported(t *testing.T) {
	key := keyFile(t, NewKey())
	first := open(t, Coordinator, "twin", key)
	second := open(t, Coordinator, "twin", key, first)
	testenv.Eventually(t, "the second knows", func() error {
		if got := fmt.Sprint(second.Problems()); !strings.Contains(got, "--node-name") {
			return errors.New(got)
		}
		return nil
	})
}

func TestARelayedChangeIsMadeOnce(t *testing.T) {
	key := keyFile(t, NewKey())
	coordinator := open(t, Coordinator, "one", key)
	var calls atomic.Int64
	coordinator.ServeRelayed(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		api.Reply(w, http.StatusTeapot, r.URL.Query().Get("service"))
	}))
	agent := open(t, Agent, "two", key, coordinator)
	post := func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		agent.Relay(http.NotFoundHandler())(w, httptest.NewRequest(http.MethodPost, api.PathPin+"?service=web", nil))
		return w
	}
	if w := post(); w.Code != http.StatusServiceUnavailable {
		t.Errorf("with none acting: %d %s", w.Code, w.Body)
	}
	coordinator.Announce(7)
	testenv.Eventually(t, "the agent knows who acts", func() error { _, err := agent.Acting(); return err })
	if w := post(); w.Code != http.StatusTeapot || w.Body.String() != "\"web\"\n" {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	for _, epoch := range []uint64{7, 7, 6} {
		_, _ = relay.Call(t.Context(), agent, coordinator.Self(), relayed{Method: http.MethodPost, URI: "/", Epoch: epoch, Nonce: epoch})
	}
	if calls.Load() != 2 {
		t.Errorf("%d calls got through, want all but the repeated and the stale one", calls.Load())
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key := NewKey()
	want, _ := ReadKeys(keyFile(t, key))
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(key + "\r\n")) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for _, text := range []string{"\ufeff" + key + "\r\n", "# ours\n\n  " + key + " # June\n" + key, `"` + key + `"`, strings.TrimRight(key, "="), wide} {
		if got, err := ReadKeys(keyFile(t, text)); err != nil || len(got) != 1 || got[0] != want[0] {
			t.Errorf("%q: %v", text, err)
		}
	}
	for text, cause := range map[string]string{"": "holds 0 keys", "\n" + key[:30]: "key:2: not a cluster key", strings.Repeat("#", 1<<17): "64 KiB"} {
		if _, err := ReadKeys(keyFile(t, text)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), key[:10]) {
			t.Errorf("%.40q: got %v, want %q", text, err, cause)
		}
	}
}

// Scripts hold these tokens, so they must follow from a key in the same way in every release.
func TestTokensAreStable(t *testing.T) {
	if got, want := (Key{1}).Tokens(), (api.Tokens{Admin: "CSQ7Y72RGRII22Z37WPXGPDJMBWQOFVN", Read: "THE43EMPZYNJQ5OAUDJQ2L4BWU7WXXXW", Gateway: "5QXQBH6UVOGOESBRGVF3Q7DIXEAI3Z3E"}); got != want {
		t.Errorf("got %+v", got)
	}
}
