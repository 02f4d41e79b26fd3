// Package address parses the network addresses that flags take. Each function returns
// the address in full, or an error that shows the form that it wants.
package address

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
)

const (
	// Off disables a listener.
	Off = "off"
	// HTTPS begins the address of a daemon that speaks TLS.
	HTTPS = "https://"
)

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// hostPort reads HOST:PORT, or a bare port, which means that port on loopback.
func hostPort(text string) (string, error) {
	if isPort(text) {
		return net.JoinHostPort("127.0.0.1", text), nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil || !isPort(port) || strings.ContainsAny(host, "/@?# ") {
		return "", errors.New("want HOST:PORT or a port, such as 127.0.0.1:7380")
	}
	return text, nil
}

// Daemon reads the address of a daemon to call. It also takes the URL that a browser shows.
func Daemon(text string) (string, error) {
	if rest, secure := strings.CutPrefix(text, HTTPS); secure {
		addr, err := hostPort(WithPort(strings.TrimSuffix(rest, "/"), 443))
		return HTTPS + addr, err
	}
	addr, err := hostPort(strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/"))
	if strings.HasPrefix(addr, ":") {
		addr = "127.0.0.1" + addr
	}
	return addr, err
}

// Listen reads an address to listen on, or Off.
func Listen(text string) (string, error) {
	if strings.EqualFold(text, Off) {
		return Off, nil
	}
	addr, err := hostPort(text)
	if err != nil {
		return "", errors.New("want HOST:PORT, a port or off")
	}
	return addr, nil
}

// Spans is like Listen, but keeps a bare port as it is. The agent opens that on loopback and Docker's bridges.
func Spans(text string) (string, error) {
	if isPort(text) {
		return text, nil
	}
	return Listen(text)
}

// Gossip reads an address to gossip on. A bare port means every interface, since loopback would reach no other host.
func Gossip(text string) (string, error) {
	if isPort(text) {
		text = ":" + text
	}
	addr, err := hostPort(text)
	if err != nil || strings.HasSuffix(addr, ":0") {
		return "", errors.New("want HOST:PORT or a port, such as 10.0.0.5:7383")
	}
	return addr, nil
}

// Seed reads a coordinator's gossip address, whose port may be left out.
func Seed(text string) (string, error) {
	addr, err := hostPort(WithPort(text, gossip.CoordinatorPort))
	if err != nil {
		return "", errors.New("want HOST or HOST:PORT, such as 10.0.0.5:7383")
	}
	return addr, nil
}

// WithPort adds a port to a host that has none.
func WithPort(text string, port int) string {
	if _, _, err := net.SplitHostPort(text); err != nil && !isPort(text) {
		return net.JoinHostPort(strings.Trim(text, "[]"), strconv.Itoa(port))
	}
	return text
}

// BackendURL reads a tracing backend's HTTP URL. Empty text means no backend.
func BackendURL(text string) (string, error) {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("want a URL such as http://HOST:PORT")
	}
	return text, nil
}

// Backend reads a tracing backend's HOST:PORT. Empty text means no backend.
func Backend(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return hostPort(text)
}

// Coordinator is like Daemon, but the port may be left out.
func Coordinator(text string) (string, error) {
	if strings.HasPrefix(text, HTTPS) {
		return Daemon(text)
	}
	return Daemon(WithPort(strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/"), int(netip.MustParseAddrPort(api.DefaultAddr).Port())))
}

// Network reads a CIDR prefix, or one IP address as a network that holds only that address.
func Network(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("want addresses or networks, such as 172.18.0.2 or 10.0.0.0/8")
	}
	return prefix.Masked(), nil
}
