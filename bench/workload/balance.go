package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"trimtab/internal/load"
)

// resolveEvery is well under the 2 s for which Swarm keeps a task running after it has taken its address out of DNS.
const resolveEvery = 500 * time.Millisecond

// balance returns a request that goes to each address of a URL's host in turn, as a proxy in front of a Swarm service with
// endpoint_mode dnsrr does. It follows DNS until ctx ends, and uses a new address once that answers on /healthz.
func balance(ctx context.Context, client *http.Client, address string) (load.Request, error) {
	target, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	var backends atomic.Pointer[[]string]
	backends.Store(new([]string))
	resolve := func() {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		hosts, err := net.DefaultResolver.LookupHost(ctx, target.Hostname())
		if err != nil {
			return // the last list stands
		}
		var ready []string
		for _, host := range slices.Sorted(slices.Values(hosts)) {
			base := "http://" + net.JoinHostPort(host, target.Port())
			if backend := base + target.RequestURI(); slices.Contains(*backends.Load(), backend) || load.Get(client, base+"/healthz")(ctx, 0) == nil {
				ready = append(ready, backend)
			}
		}
		backends.Store(&ready)
	}
	go func() {
		for load.Sleep(ctx, resolveEvery) == nil {
			resolve()
		}
	}()
	return func(ctx context.Context, n int) error {
		urls := *backends.Load()
		if len(urls) == 0 {
			return errors.New("no replica is ready")
		}
		return load.Get(client, urls...)(ctx, n)
	}, nil
}
