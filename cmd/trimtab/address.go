package main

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
	// off disables a listener.
	off = "off"
	// https begins the address of a daemon that speaks TLS.
	https = "https://"
)

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// hostPort reads HOST:PORT, or a port on loopback.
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

// daemonAddress also takes the URL that a browser shows.
func daemonAddress(text string) (string, error) {
	if rest, secure := strings.CutPrefix(text, https); secure {
		addr, err := hostPort(withPort(strings.TrimSuffix(rest, "/"), 443))
		return https + addr, err
	}
	addr, err := hostPort(strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/"))
	if strings.HasPrefix(addr, ":") {
		addr = "127.0.0.1" + addr
	}
	return addr, err
}

func listenAddress(text string) (string, error) {
	if strings.EqualFold(text, off) {
		return off, nil
	}
	addr, err := hostPort(text)
	if err != nil {
		return "", errors.New("want HOST:PORT, a port or off")
	}
	return addr, nil
}

// spanAddress keeps a bare port as it is: the agent knows which addresses it stands for.
func spanAddress(text string) (string, error) {
	if isPort(text) {
		return text, nil
	}
	return listenAddress(text)
}

// gossipAddress takes a bare port for every interface, since loopback would reach no other host.
func gossipAddress(text string) (string, error) {
	if isPort(text) {
		text = ":" + text
	}
	addr, err := hostPort(text)
	if err != nil || strings.HasSuffix(addr, ":0") {
		return "", errors.New("want HOST:PORT or a port, such as 10.0.0.5:7383")
	}
	return addr, nil
}

func seedAddress(text string) (string, error) {
	addr, err := hostPort(withPort(text, gossip.CoordinatorPort))
	if err != nil {
		return "", errors.New("want HOST or HOST:PORT, such as 10.0.0.5:7383")
	}
	return addr, nil
}

// withPort completes a bare host.
func withPort(text string, port int) string {
	if _, _, err := net.SplitHostPort(text); err != nil && !isPort(text) {
		return net.JoinHostPort(strings.Trim(text, "[]"), strconv.Itoa(port))
	}
	return text
}

// backendURL takes nothing for no backend, as does backendAddress.
func backendURL(text string) (string, error) {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("want a URL such as http://HOST:PORT")
	}
	return text, nil
}

func backendAddress(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return hostPort(text)
}

func coordinatorAddress(text string) (string, error) {
	if strings.HasPrefix(text, https) {
		return daemonAddress(text)
	}
	return daemonAddress(withPort(strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/"), int(netip.MustParseAddrPort(api.DefaultAddr).Port())))
}

// network takes a bare address for itself alone.
func network(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("want addresses or networks, such as 172.18.0.2 or 10.0.0.0/8")
	}
	return prefix.Masked(), nil
}
