package decode

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"trimtab/model"
)

// Instrumentation often gives these kinds of system in place of a peer's name.
var (
	databaseKinds = []string{
		"cassandra", "clickhouse", "couchbase", "elasticsearch", "mariadb", "memcached", "mongo", "mongodb", "mssql", "mysql",
		"opensearch", "oracle", "postgres", "postgresql", "redis", "sql", "sqlserver", "valkey",
	}
	brokerKinds = []string{"activemq", "jms", "kafka", "nats", "rabbitmq"}
)

// peerOf names the other end of a call: by its service's name, or else by its host.
// The kind of system, such as redis, is the last resort, since two servers may share it.
func peerOf(kind model.SpanKind, t *Tags) string {
	name, database := t.First("service.peer.name", "peer.service"), t.First("db.system.name", "db.system", "db.type")
	lower := strings.ToLower(name)
	if slices.Contains(databaseKinds, lower) || name != "" && strings.EqualFold(name, database) {
		name, database = "", name
	}
	isBroker := slices.Contains(brokerKinds, lower) || strings.EqualFold(name, t.First("messaging.system"))
	calls := kind == model.KindClient || kind == model.KindProducer || kind == model.KindReceive ||
		database != "" && kind != model.KindServer && kind != model.KindConsumer
	switch {
	case !calls: // on a server's span, the host is the server itself or its client
		return cmp.Or(name, database)
	case name != "" && !isBroker:
		return name
	}

	host, port := peerAddress(t)
	isIP := IsAddress(host)
	switch {
	case database == "" && isIP:
		return cmp.Or(name, host)
	case database == "":
		return cmp.Or(host, name)
	case host == "":
		if schema := t.First("db.namespace", "db.name", "db.instance"); strings.Trim(schema, "0123456789") != "" {
			return database + "/" + schema
		}
		return database
	case !isIP && host != "localhost" && host != "host.docker.internal":
		return host
	case port == "" || strings.Count(host, ":") == 1:
		return database + "@" + host
	}
	return database + "@" + net.JoinHostPort(host, port)
}

// peerAddress prefers a host's name to its IP address, whichever tag holds it.
func peerAddress(t *Tags) (host, port string) {
	port = t.First("server.port", "net.peer.port", "peer.port", "network.peer.port", "net.sock.peer.port")
	for _, tag := range [...]string{
		"server.address", "net.peer.name", "peer.hostname", "net.sock.peer.name", "peer.address", "db.connection_string", "db.url",
		"url.full", "http.url", "http.host", "network.peer.address", "net.sock.peer.addr", "net.peer.ip", "peer.ipv4", "peer.ipv6",
	} {
		value := t.First(tag)
		if value == "" {
			continue
		}
		h, p := hostIn(tag, value)
		if h != "" && !IsAddress(h) {
			return h, cmp.Or(p, port)
		}
		if host == "" {
			host, port = h, cmp.Or(p, port)
		}
	}
	return host, port
}

// hostIn finds the host in a tag, and leaves out the passwords that may lie beside it.
func hostIn(tag, value string) (host, port string) {
	switch {
	case tag == "url.full" || tag == "http.url": // a port tells web servers on one host apart
		host, _ = splitURL(value)
		return host, ""
	case tag == "peer.ipv4":
		value = dottedIPv4(value)
	case strings.Contains(value, "="):
		value = hostSetting(value)
	}
	if _, rest, isURL := strings.Cut(value, "://"); isURL {
		value = rest
	}
	value = value[strings.LastIndex(value, "@")+1:]
	if end := strings.IndexAny(value, "/?;, "); end >= 0 {
		value = value[:end]
	}
	if host, port, err := net.SplitHostPort(value); err == nil {
		return host, port
	}
	return strings.Trim(value, "[]"), ""
}

// hostSetting takes the host from a connection string such as "Host=db;Password=x",
// or returns a URL as it is.
func hostSetting(settings string) string {
	if scheme, _, isURL := strings.Cut(settings, "://"); isURL && !strings.Contains(scheme, "=") {
		return settings
	}
	for setting := range strings.FieldsSeq(strings.ReplaceAll(settings, ";", " ")) {
		if key, value, _ := strings.Cut(setting, "="); slices.Contains([]string{"host", "server", "source"}, strings.ToLower(key)) {
			return strings.TrimPrefix(value, "tcp:")
		}
	}
	return ""
}

// dottedIPv4 turns a 32-bit number, which is how Jaeger's clients send an address, into the usual dotted form.
func dottedIPv4(value string) string {
	n, isNumber := wholeNumber(value)
	if !isNumber {
		return value
	}
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}).String()
}

// IsAddress reports whether a peer is known only by an IP address, with or without a port.
func IsAddress(peer string) bool {
	host, _, err := net.SplitHostPort(peer)
	if err != nil {
		host = strings.Trim(peer, "[]")
	}
	_, err = netip.ParseAddr(host)
	return err == nil
}
