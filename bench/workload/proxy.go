package main

import (
	"context"
	"flag"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"trimtab/internal/synthetic"
)

// proxyCommand is the standard library's proxy, given only enough idle connections.
func proxyCommand(flags *flag.FlagSet) func(context.Context) error {
	listen := flags.String("listen", ":8080", "address to listen on")
	to := flags.String("to", "", "`HOST:PORT` to pass requests to")
	return func(ctx context.Context) error {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *to})
		proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
		return synthetic.Serve(ctx, &http.Server{Addr: *listen, Handler: proxy, ReadHeaderTimeout: time.Minute})
	}
}
