// Package daemon wires up and supervises the long-running processes: `trimtab up`, the agent,
// the coordinator and the gateway. It owns what they share: signals, config reloads, the log,
// the API's listeners and systemd's watchdog.
//
// Start at Run, in supervisor.go. Each role's wiring is in roles.go.
package daemon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/coordinator/gateway"
	"trimtab/coordinator/notify"
	"trimtab/internal/address"
	"trimtab/internal/connect"
	"trimtab/internal/gossip"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/scaler"
)

// Role is which daemon to run.
type Role int

// The roles, one for each command.
const (
	Up Role = iota
	Agent
	Coordinator
	Gateway
)

// Options are a daemon's config. Each role reads only its own part.
type Options struct {
	Role Role
	// Agent also holds what every role needs: the node's name, the state directory and the dry-run switch.
	Agent    agent.Config
	Learning profile.Limits
	Scaler   scaler.Config
	Member   coordinator.MemberConfig
	Gateway  GatewayOptions
	// MaxTrendBytes is as in coordinator.Config.
	MaxTrendBytes model.Bytes
	// Conn says where each option was set, and how a gateway reaches its coordinators.
	Conn *connect.Options

	LogLevel, LogFormat string

	// Listen and TLSListen are the API's addresses, or address.Off.
	Listen, TLSListen string
	TLSCert, TLSKey   string
	tls               *tls.Config

	KeyFile, GossipListen string
	Join                  []string

	// NotifyURLs are secrets, which Load turns into receivers.
	NotifyURLs []string
	receivers  []notify.Receiver
}

// GatewayOptions are those of a gateway, on its own or inside `trimtab up`.
type GatewayOptions struct {
	gateway.Config
	// Listen is address.Off, or empty for a role that has no gateway.
	Listen    string
	Cert, Key string
	// Turns is what a class's weight counts: "requests" or "cost".
	Turns        string
	Coordinators []string
}

// ErrGatewayOff refuses a gateway that has no address to listen on.
var ErrGatewayOff = errors.New("with --gateway-listen off there is nothing to run")

// Load reads the certificates, and finds the faults that no single option shows. Call it before Run.
func (o *Options) Load() (err error) {
	if o.receivers, err = notify.Parse(o.NotifyURLs); err != nil {
		return err
	}
	if o.TLSListen != address.Off {
		if o.TLSCert == "" {
			return errors.New("--tls-listen needs --tls-cert")
		}
		if o.tls, err = serverTLS(o.TLSCert, o.TLSKey); err != nil {
			return fmt.Errorf("read --tls-cert and --tls-key: %w", err)
		}
	}
	if o.Role == Gateway && o.Gateway.Listen == address.Off {
		return ErrGatewayOff
	}
	return o.Gateway.load()
}

func (g *GatewayOptions) load() (err error) {
	switch {
	case g.Listen == address.Off || g.Listen == "":
		return nil
	case g.Cert != "" || g.Key != "":
		if g.TLS, err = serverTLS(g.Cert, g.Key); err != nil {
			return fmt.Errorf("read --gateway-cert and --gateway-key: %w", err)
		}
	}
	return g.Rules.Check(g.Classes)
}

func serverTLS(cert, key string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
	return &tls.Config{Certificates: []tls.Certificate{pair}}, err
}

// checkKey reads the cluster key. It runs before anything else, since a missing key is a new user's first error.
func (o *Options) checkKey() error {
	_, err := gossip.ReadKeys(o.KeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; make one with `trimtab keygen`, put the same file on every host, and name it with --key-file", err)
	}
	return err
}

func (o *Options) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(o.LogLevel)) // the flag takes only slog's names
	if o.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}
