package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	callTimeout    = 15 * time.Second
	maxAnswerBytes = 64 << 20
	maxTokenBytes  = 1024
)

// ErrUnreachable is wrapped by a call that got no answer.
var ErrUnreachable = errors.New("no daemon answers")

// Client calls a daemon.
type Client struct {
	// Addr is the daemon's HOST:PORT.
	Addr string
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Token is sent with every call.
	Token string
	// Derived are the tokens of a cluster's key, for use if Token is empty.
	Derived Tokens
	// StateDir supplies a token if the two above do not. That token is this host's
	// secret, so it goes only to a loopback address.
	StateDir string
}

// Status asks for the present state.
func (c Client) Status(ctx context.Context) (Status, error) {
	return get[Status](ctx, c, PathStatus, nil)
}

// Explain asks for the verdict on a service.
func (c Client) Explain(ctx context.Context, service string) (Explanation, error) {
	return get[Explanation](ctx, c, PathExplain, url.Values{"service": {service}})
}

// History asks for past actions.
func (c Client) History(ctx context.Context, q HistoryQuery) (History, error) {
	query := url.Values{"service": {q.Service}, "since": {q.Since.String()}, "limit": {strconv.Itoa(q.Limit)}}
	return get[History](ctx, c, PathHistory, query)
}

func get[Answer any](ctx context.Context, c Client, path string, query url.Values) (Answer, error) {
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	return call[Answer](ctx, c, http.MethodGet, path, nil)
}

func post[Answer, Request any](ctx context.Context, c Client, path string, request Request) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	return call[Answer](ctx, c, http.MethodPost, path, body)
}

func call[Answer any](ctx context.Context, c Client, method, path string, body []byte) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.roundTrip(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()

	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode != http.StatusOK {
		refusal := &Error{Status: response.StatusCode}
		if decoder.Decode(refusal) != nil || refusal.Message == "" {
			return answer, fmt.Errorf("%s answered HTTP %d, and not as Trimtab would; check --addr", c.Addr, response.StatusCode)
		}
		return answer, refusal
	}
	if err := decoder.Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the answer from %s: %w; check that --addr is Trimtab's", c.Addr, err)
	}
	return answer, nil
}

func (c Client) roundTrip(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.Addr+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.TLS != nil {
		request.URL.Scheme = "https"
	}
	request.Header.Set("Content-Type", "application/json")
	if token := c.TokenFor(method, path); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A bare transport uses no proxy and follows no redirect, so a token goes
	// only where it was addressed.
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: c.TLS}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, c.Addr, innermost(err))
	}
	return response, nil
}

// innermost drops the layers of a network error that only repeat the address.
func innermost(err error) error {
	if syscall, ok := errors.AsType[*os.SyscallError](err); ok {
		return syscall.Err
	}
	return err
}

// TokenFor picks the weakest token that will do.
func (c Client) TokenFor(method, path string) string {
	file, derived := AdminTokenFile, c.Derived.Admin
	if method == http.MethodGet || path == PathFirst {
		file, derived = ReadTokenFile, c.Derived.Read
	} else if path == PathGateway {
		file, derived = GatewayTokenFile, c.Derived.Gateway
	}
	if given := cmp.Or(c.Token, derived); given != "" || c.StateDir == "" || !Loopback(c.Addr) {
		return given
	}
	// If the call needs the token that cannot be read, the daemon will say so.
	token, _ := ReadToken(filepath.Join(c.StateDir, file))
	return token
}

// ReadToken returns the token in a file.
func ReadToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxTokenBytes+1))
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(data))
	if token == "" || len(data) > maxTokenBytes || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s holds no token: want one word of at most %d ASCII characters", path, maxTokenBytes)
	}
	return token, nil
}

// Loopback reports whether HOST or HOST:PORT names this machine's loopback. It
// asks no resolver, since others control the answers.
func Loopback(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		host = strings.Trim(addr, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
