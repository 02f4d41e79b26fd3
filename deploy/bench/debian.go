package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"

	"trimtab/internal/load"
	"trimtab/internal/testbed"
)

// debian is nginx, a Python application and Redis, as the machine has them.
// Only the application sends spans, so nginx is sized with no latency to go by.
type debian struct{ front *testbed.Container }

func (*debian) Services() []string { return []string{"redis", "shop", "nginx"} }

func (*debian) entry() string { return "shop" }

func (*debian) RatePerCore() float64 { return 300 }

func (d *debian) start(ctx context.Context, r *rig, flagsOf func(string) []string) (containers []*testbed.Container, err error) {
	site, err := filepath.Abs("deploy/bench/debian")
	if err != nil {
		return nil, err
	}
	// Each looks up the one before it.
	for i, command := range [][]string{
		{"/usr/bin/redis-server", "--protected-mode", "no", "--save", ""},
		{"/usr/bin/python3", "-I", "-S", "/site/shop.py", collector},
		{"/usr/sbin/nginx", "-e", "stderr", "-c", "/site/nginx.conf"},
	} {
		name := d.Services()[i]
		if d.front, err = r.RunProgram(ctx, name, append(flagsOf(name), "--volume="+site+":/site:ro"), command[0], command[1:]...); err != nil {
			return nil, fmt.Errorf("%w; this needs Debian's redis-server, python3 and nginx-light", err)
		}
		containers = append(containers, d.front)
	}
	return containers, nil
}

func (d *debian) warm(ctx context.Context, client *http.Client, send func() error) error {
	if err := await(ctx, "the shop answers", func() error { return d.Mix(client, 0)(ctx, 0) }); err != nil {
		return err
	}
	return send()
}

// Mix asks for pages of 20 to 200 products.
func (d *debian) Mix(client *http.Client, seed uint64) load.Request {
	return func(ctx context.Context, n int) error {
		random := rand.New(rand.NewPCG(seed, uint64(n)))
		return load.Get(client, fmt.Sprintf("%s/products?shelf=%d&count=%d", address(d.front), random.IntN(10), 20+random.IntN(181)))(ctx, 0)
	}
}
