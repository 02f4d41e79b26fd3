package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/internal/gossip"
)

// clientFlags adds the flags of a command that asks the daemon.
func (c *cli) clientFlags(command *cobra.Command, stateDirUse string) {
	c.formatFlag(command)
	c.daemonFlags(command, stateDirUse)
}

// daemonFlags say where the daemon is, and how to be let in.
func (c *cli) daemonFlags(command *cobra.Command, stateDirUse string) {
	flags := command.Flags()
	flags.Var(newOption(&c.addr, "address", api.DefaultAddr, daemonAddress), "addr", "the daemon's HOST:PORT, or https://HOST:PORT")
	c.tokenFlags(flags)
	c.stateDirFlag(command, stateDirUse)
}

func (c *cli) tokenFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.token, "token", "", "API `token`; other users can see a flag, so prefer TRIMTAB_TOKEN or --token-file")
	flags.StringVar(&c.tokenFile, "token-file", "", "`file` that holds the API token")
	flags.StringVar(&c.keyFile, "key-file", defaultKeyFile, "cluster key `file`, from which tokens follow")
	flags.StringVar(&c.authority, "tls-ca", "", "PEM `file` with the certificates to trust for an https address (default the system's)")
}

const forToken = "`directory` to take a token from, for a daemon on loopback"

func (c *cli) client() (client api.Client, err error) {
	// A worker runs only an agent, which passes calls on.
	if c.sources["addr"] == config.FromDefault && !listens(c.addr) && listens(api.DefaultAgentAddr) {
		c.addr = api.DefaultAgentAddr
	}
	client = api.Client{Addr: c.addr, Token: c.token, StateDir: c.stateDir()}
	if addr, secure := strings.CutPrefix(c.addr, https); secure {
		client.Addr = addr
		if client.TLS, err = clientTLS(c.authority); err != nil {
			return api.Client{}, fmt.Errorf("read --tls-ca: %w", err)
		}
	}
	// An agent saves no token files. As with those, a key that was not named here goes only to loopback.
	_, noTokens := os.Stat(filepath.Join(client.StateDir, api.AdminTokenFile))
	source, local := c.sources["key-file"], api.Loopback(client.Addr)
	if source == config.FromFlag || !local && source == config.FromEnvironment || local && (noTokens != nil || c.addr == api.DefaultAgentAddr) {
		if keys, err := gossip.ReadKeys(c.keyFile); err == nil {
			client.Derived = keys[0].Tokens()
		} else if source == config.FromFlag {
			return api.Client{}, err
		}
	}
	if c.tokenFile != "" && (c.token == "" || c.sources["token-file"] > c.sources["token"]) {
		if client.Token, err = api.ReadToken(c.tokenFile); err != nil {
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

// fetch makes one call to the daemon.
func fetch[Answer any](c *cli, call func(api.Client) (Answer, error)) (answer Answer, err error) {
	client, err := c.client()
	if err != nil {
		return answer, err
	}
	if answer, err = call(client); err != nil {
		return answer, c.withRemedy(err)
	}
	return answer, nil
}

// ask fetches an answer and prints it.
func ask[Answer any](c *cli, call func(api.Client) (Answer, error), write func(*page, Answer)) error {
	answer, err := fetch(c, call)
	if err != nil {
		return err
	}
	return report(c, answer, write)
}

// withSudo adds the usual remedy to a failure to reach the state directory.
func (c *cli) withSudo(err error) error {
	if !c.root && (errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) && c.dir == "") {
		return fmt.Errorf("%w; if the daemon runs as root, use sudo", err)
	}
	return err
}

// withRemedy adds what a user of the command line can do about a failed call.
func (c *cli) withRemedy(err error) error {
	refusal, refused := errors.AsType[*api.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("%w; use the name in its certificate, and give its issuer with --tls-ca", err)
	case errors.Is(err, api.ErrUnreachable) && c.sources["addr"] == config.FromDefault:
		return fmt.Errorf("%w; start one with `sudo systemctl start trimtab` or `sudo trimtab up`, or give its --addr", err)
	case errors.Is(err, api.ErrUnreachable):
		return fmt.Errorf("%w; check that it runs, and that --addr matches its --listen", err)
	case !refused || refusal.Status != http.StatusUnauthorized && refusal.Status != http.StatusForbidden:
		return err
	case api.Loopback(c.addr) && c.token == "" && c.tokenFile == "":
		return fmt.Errorf("%w; run this as the daemon's user (sudo) with its --state-dir, or give --token-file", err)
	}
	return fmt.Errorf("%w; give it with --token-file or TRIMTAB_TOKEN", err)
}
