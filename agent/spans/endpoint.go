package spans

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// endpoint is the set of sockets for one span protocol. Unless it is given an address, it listens on loopback and on
// Docker's bridges, which containers can reach and the rest of the network cannot.
type endpoint struct {
	flag, setting string
	port          uint16
	serve         func(address string) (io.Closer, error)

	followsBridges bool
	listeners      map[string]io.Closer
	// refused holds the addresses that were taken. They are not tried again, because the program that has one may be
	// restarting, and would come back to find its port gone.
	refused map[string]error
}

func (e *endpoint) off() bool { return strings.EqualFold(e.setting, "off") }

func (e *endpoint) open() error {
	e.listeners, e.refused = map[string]io.Closer{}, map[string]error{}
	address := e.setting
	port, notPort := strconv.ParseUint(e.setting, 10, 16)
	switch {
	case e.off():
		return nil
	case notPort == nil:
		e.port = uint16(port)
		fallthrough
	case e.setting == "":
		e.followsBridges, address = true, netip.AddrPortFrom(loopback, e.port).String()
	}
	e.listen(address)
	if e.setting != "" {
		return e.err()
	}
	return nil
}

func (e *endpoint) follow(bridges []netip.Addr) {
	if !e.followsBridges {
		return
	}
	wanted := []string{netip.AddrPortFrom(loopback, e.port).String()}
	for _, bridge := range bridges {
		wanted = append(wanted, netip.AddrPortFrom(bridge, e.port).String())
	}
	maps.DeleteFunc(e.refused, func(address string, _ error) bool { return !slices.Contains(wanted, address) })
	for address, listener := range e.listeners {
		if !slices.Contains(wanted, address) {
			_ = listener.Close()
			delete(e.listeners, address)
		}
	}
	for _, address := range wanted {
		if e.listeners[address] == nil && e.refused[address] == nil {
			e.listen(address)
		}
	}
}

func (e *endpoint) listen(address string) {
	switch listener, err := e.serve(address); {
	case err == nil:
		e.listeners[address] = listener
	case e.followsBridges && errors.Is(err, syscall.EADDRNOTAVAIL): // the host has no address on an isolated network
	default:
		e.refused[address] = err
	}
}

func (e *endpoint) err() error {
	if len(e.refused) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(e.refused)))
	return fmt.Errorf("cannot take spans: %w; give %s another port or address, or off", e.refused[first], e.flag)
}

func (e *endpoint) close() {
	for _, listener := range e.listeners {
		_ = listener.Close()
	}
}

// serveHTTP speaks HTTP/1.1, and HTTP/2 without TLS as gRPC does.
func serveHTTP(handler http.Handler, log *slog.Logger) func(string) (io.Closer, error) {
	// A connection's window holds those of all its streams, so that a batch
	// that waits for its turn cannot starve one that is being read.
	const streams, window = 4, 64 << 10
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return func(address string) (io.Closer, error) {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return nil, err
		}
		server := &http.Server{
			Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
			ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute,
			IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10, Protocols: &protocols,
			ConnState: newConnectionLimit(maxConnections, log).track,
			HTTP2: &http.HTTP2Config{
				MaxConcurrentStreams: streams, MaxReadFrameSize: 16 << 10,
				MaxReceiveBufferPerStream: window, MaxReceiveBufferPerConnection: streams * window,
			},
		}
		go func() { _ = server.Serve(listener) }() // ends with Close
		return closerFunc(func() error {
			defer listener.Close() // in case Serve has yet to take it over
			return server.Close()
		}), nil
	}
}

func serveUDP(serve func(net.PacketConn) error, log *slog.Logger) func(string) (io.Closer, error) {
	return func(address string) (io.Closer, error) {
		conn, err := net.ListenPacket("udp", address)
		if err != nil {
			return nil, err
		}
		go func() {
			if err := serve(conn); err != nil {
				log.Error("a span listener has stopped; restart trimtab to open it again", "error", err)
			}
		}()
		return conn, nil
	}
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
