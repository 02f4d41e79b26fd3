package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// patience bounds one command or request, on however busy a machine.
const patience = 90 * time.Second

// host is a private engine, with the binary and a state directory.
type host struct {
	*testbed.Engine
	t        *testing.T
	binary   string
	stateDir string
	client   *http.Client
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{Engine: testbed.New(t), t: t, stateDir: filepath.Join(t.TempDir(), "state")}
	h.client = h.HTTP()
	h.client.Timeout = patience
	t.Cleanup(h.client.CloseIdleConnections)
	var err error
	h.binary, err = testbed.BuildTrimtab(t.Context())
	h.must(err)
	return h
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) eventually(what string, check func() error) {
	h.t.Helper()
	testenv.Eventually(h.t, what, check)
}

func (h *host) docker(args ...string) string {
	h.t.Helper()
	out, err := h.Docker(h.t.Context(), args...)
	h.must(err)
	return out
}

// compose returns a function that runs the machine's Compose on the project shop.
func (h *host) compose() func(args ...string) {
	program := []string{"docker", "compose", "-p", "shop"}
	if h.Command(h.t.Context(), "docker", "compose", "version").Run() != nil {
		testenv.NeedProgram(h.t, "docker-compose")
		program = []string{"docker-compose", "-p", "shop"}
	}
	return func(args ...string) {
		h.t.Helper()
		cmd := h.Command(h.t.Context(), program[0], slices.Concat(program[1:], args)...)
		cmd.Env = append(cmd.Env, "COMPOSE_HTTP_TIMEOUT=300")
		r := h.finish(cmd)
		h.must(unless(r.status == 0, r))
	}
}

// result is how a command of the binary ended.
type result struct {
	stdout, stderr string
	status         int
}

func (r result) output() string { return r.stdout + r.stderr }

func (h *host) try(args ...string) result {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), patience)
	defer cancel()
	return h.finish(h.Command(ctx, h.binary, args...))
}

func (h *host) finish(cmd *exec.Cmd) result {
	h.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		h.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// trimtab runs a command that must succeed, and returns its standard output.
func (h *host) trimtab(args ...string) string {
	h.t.Helper()
	r := h.try(args...)
	if r.status != 0 {
		h.t.Fatalf("trimtab %s: %+v", strings.Join(args, " "), r)
	}
	return r.stdout
}

func (h *host) journalFile(c *container) string {
	return filepath.Join(h.stateDir, "journal", c.ID+".json")
}

func (h *host) journalIsEmpty() error {
	entries, err := os.ReadDir(filepath.Join(h.stateDir, "journal"))
	if len(entries) > 0 {
		return fmt.Errorf("the journal holds %v", entries)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// request returns the status and body of an answer from inside the engine's network.
func (h *host) request(method, url string, body io.Reader, header http.Header) (int, string, error) {
	req, err := http.NewRequestWithContext(h.t.Context(), method, url, body)
	if err != nil {
		return 0, "", err
	}
	req.Header = header
	if header == nil {
		req.Header = http.Header{"Content-Type": {"application/json"}}
	}
	resp, err := h.client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

func (h *host) get(url string) (string, error) {
	status, body, err := h.request(http.MethodGet, url, nil, nil)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("GET %s: %d: %s", url, status, body)
	}
	return body, err
}

// unless is the error of a check: nil if ok, or else what was seen instead.
func unless[T any](ok bool, seen T) error {
	if ok {
		return nil
	}
	return fmt.Errorf("saw %+v", seen)
}

func mentions(text string, words ...string) error {
	unwrapped := strings.Join(strings.Fields(text), " ")
	for _, word := range words {
		if !strings.Contains(text, word) && !strings.Contains(unwrapped, word) {
			return fmt.Errorf("no %q in %q", word, text)
		}
	}
	return nil
}
