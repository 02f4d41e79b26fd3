package gateway

import (
	"bytes"
	"context"
	"encoding/hex"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"trimtab/model/route"
)

const (
	// dockerDNS is Docker's embedded DNS server, as a container on a user-defined network sees it.
	dockerDNS = "127.0.0.11"
	// lookupWithin is short, since Docker passes an address that it does not know on to servers that may never answer.
	lookupWithin = 300 * time.Millisecond
)

// HostVerifiers returns the verifiers that may work where this process runs. Neither needs root or Docker's socket.
func HostVerifiers() []Verifier {
	verifiers := []Verifier{byProcess(os.DirFS("/proc"))}
	if conf, _ := os.ReadFile("/etc/resolv.conf"); bytes.Contains(conf, []byte("nameserver "+dockerDNS)) {
		resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, dockerDNS+":53")
		}}
		verifiers = append(verifiers, byName(resolver.LookupAddr))
	}
	return verifiers
}

// byName is for a gateway in a container. Docker's DNS names the owner of an address as
// CONTAINER.NETWORK, on every node of an overlay, and with no need of a manager.
func byName(lookup func(context.Context, string) ([]string, error)) Verifier {
	return func(r route.Replica, addr netip.Addr) func(context.Context) route.Ownership {
		// Older engines know a container by its short id unless it was given a name.
		owns := func(name string) bool {
			return strings.HasPrefix(name, r.Name+".") || len(r.ID) >= 12 && strings.HasPrefix(name, r.ID[:12]+".")
		}
		return func(ctx context.Context) route.Ownership {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupWithin)
			defer cancel()
			switch names, _ := lookup(ctx, addr.String()); {
			case len(names) == 0:
				return route.Unanswered
			case slices.ContainsFunc(names, owns):
				return route.Owned
			default:
				return route.Lost
			}
		}
	}
}

// byProcess is for a gateway on the host. It finds a process in the container's cgroup whose network namespace has the address.
func byProcess(proc fs.FS) Verifier {
	return func(r route.Replica, addr netip.Addr) func(context.Context) route.Ownership {
		table, entry := "/net/fib_trie", "|-- "+addr.String()+" /32 host LOCAL"
		if addr.Is6() {
			table, entry = "/net/if_inet6", hex.EncodeToString(addr.AsSlice())
		}
		has := func(pid, file, text string) bool {
			data, _ := fs.ReadFile(proc, pid+file) // a process may end at any time
			return strings.Contains(strings.Join(strings.Fields(string(data)), " "), text)
		}
		owns := func(pid string) bool { return r.ID != "" && has(pid, "/cgroup", r.ID) && has(pid, table, entry) }
		var known string
		return func(context.Context) route.Ownership {
			if known != "" && owns(known) {
				return route.Owned
			}
			processes, err := fs.ReadDir(proc, ".")
			if err != nil {
				return route.Unanswered
			}
			for _, p := range processes {
				if pid := p.Name(); pid[0] >= '1' && pid[0] <= '9' && owns(pid) {
					known = pid
					return route.Owned
				}
			}
			return route.Lost
		}
	}
}
