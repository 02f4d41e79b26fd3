// Package connect builds the API client of a command. It finds the daemon's address and a
// token from the options, the cluster key or the state directory, and explains failed calls.
package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/internal/gossip"
)

// Options say where the daemon is, and which credentials to show it.
type Options struct {
	Addr, Token, TokenFile, KeyFile string
	// Authority is a PEM file of the certificates to trust. If it is empty, the system's are trusted.
	Authority string
	// Dir is the state directory that the user named, and DefaultDir is used if there is none.
	Dir, DefaultDir string
	// Root is set if the process runs as root.
	Root bool
	// Sources says where each option was set. A flag can send a secret further than the config file can.
	Sources config.Sources
}

// StateDir returns the state directory.
func (c *Options) StateDir() string { return cmp.Or(c.Dir, c.DefaultDir) }

// Client chooses the address and the token. It changes a default Addr to the agent's, if only an agent listens.
func (c *Options) Client() (client api.Client, err error) {
	// A Swarm worker runs only an agent, which relays calls to the coordinator.
	if c.Sources["addr"] == config.FromDefault && !listens(c.Addr) && listens(api.DefaultAgentAddr) {
		c.Addr = api.DefaultAgentAddr
	}
	client = api.Client{Addr: c.Addr, Token: c.Token, StateDir: c.StateDir()}
	if addr, secure := strings.CutPrefix(c.Addr, address.HTTPS); secure {
		client.Addr = addr
		if client.TLS, err = clientTLS(c.Authority); err != nil {
			return api.Client{}, fmt.Errorf("read --tls-ca: %w", err)
		}
	}
	// An agent saves no token files, so its tokens are derived from the cluster key. They are sent
	// beyond loopback only if a flag or a variable named the key file.
	_, noTokens := os.Stat(filepath.Join(client.StateDir, api.AdminTokenFile))
	source, local := c.Sources["key-file"], api.Loopback(client.Addr)
	if source == config.FromFlag || !local && source == config.FromEnvironment || local && (noTokens != nil || c.Addr == api.DefaultAgentAddr) {
		if keys, err := gossip.ReadKeys(c.KeyFile); err == nil {
			client.Derived = keys[0].Tokens()
		} else if source == config.FromFlag {
			return api.Client{}, err
		}
	}
	if c.TokenFile != "" && (c.Token == "" || c.Sources["token-file"] > c.Sources["token"]) {
		if client.Token, err = api.ReadToken(c.TokenFile); err != nil {
			return api.Client{}, fmt.Errorf("read --token-file: %w", err)
		}
	}
	return client, nil
}

func listens(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// Call makes one call to the daemon, and adds the remedy to its error.
func Call[Answer any](c *Options, call func(api.Client) (Answer, error)) (answer Answer, err error) {
	client, err := c.Client()
	if err != nil {
		return answer, err
	}
	if answer, err = call(client); err != nil {
		return answer, c.WithRemedy(err)
	}
	return answer, nil
}

// WithSudo adds the usual remedy to a failure to reach the state directory.
func (c *Options) WithSudo(err error) error {
	if !c.Root && (errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) && c.Dir == "") {
		return fmt.Errorf("%w; if the daemon runs as root, use sudo", err)
	}
	return err
}

// WithRemedy adds what a user of the command line can do about a failed call.
func (c *Options) WithRemedy(err error) error {
	refusal, refused := errors.AsType[*api.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("%w; use the name in its certificate, and give its issuer with --tls-ca", err)
	case errors.Is(err, api.ErrUnreachable) && c.Sources["addr"] == config.FromDefault:
		return fmt.Errorf("%w; start one with `sudo systemctl start trimtab` or `sudo trimtab up`, or give its --addr", err)
	case errors.Is(err, api.ErrUnreachable):
		return fmt.Errorf("%w; check that it runs, and that --addr matches its --listen", err)
	case !refused || refusal.Status != http.StatusUnauthorized && refusal.Status != http.StatusForbidden:
		return err
	case api.Loopback(c.Addr) && c.Token == "" && c.TokenFile == "":
		return fmt.Errorf("%w; run this as the daemon's user (sudo) with its --state-dir, or give --token-file", err)
	}
	return fmt.Errorf("%w; give it with --token-file or TRIMTAB_TOKEN", err)
}

// clientTLS trusts the certificates in a file, or with no file the system's.
func clientTLS(authority string) (*tls.Config, error) {
	if authority == "" {
		return new(tls.Config), nil
	}
	pem, err := os.ReadFile(authority)
	trusted := x509.NewCertPool()
	if err == nil && !trusted.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s holds no PEM certificate", authority)
	}
	return &tls.Config{RootCAs: trusted}, err
}
