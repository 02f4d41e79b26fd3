package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

// An upload comes in slow parts, so that its answer has begun long before it ends.
const uploadParts, partBytes, partGap = 5, 20_000, 20 * time.Millisecond

// routed are the services behind the gateways. Each answers for the host NAME.example.
// Neither claims "*", which would rightly take the other's requests until that one first runs.
var routed = []string{"web", "roamer"}

// wrongAnswer is a success that should not have been one. A request that fails openly breaks no rule.
type wrongAnswer struct{ rule, detail string }

func (w wrongAnswer) Error() string { return w.rule + ": " + w.detail }

// echo uploads a body for a service, which must be the one to send it back.
func echo(ctx context.Context, client *http.Client, gateway, service string) error {
	sent := make([]byte, uploadParts*partBytes)
	for i := range sent {
		sent[i] = byte(rand.Uint32())
	}
	body, upload := io.Pipe()
	defer body.Close()
	go func() {
		var err error
		for rest := sent; len(rest) > 0 && err == nil; rest = rest[partBytes:] {
			if _, err = upload.Write(rest[:partBytes]); err == nil {
				err = load.Sleep(ctx, partGap)
			}
		}
		upload.CloseWithError(err)
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, gateway+"echo", body)
	if err != nil {
		return err
	}
	request.Host = service + ".example"
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answers %s %s", response.Status, response.Header.Get("X-Trimtab-Refusal"))
	}
	if got := response.Header.Get("X-Service"); got != service {
		return wrongAnswer{"wrong service", fmt.Sprintf("%q answered a request for %s", got, service)}
	}
	got, err := io.ReadAll(response.Body)
	if err == nil && !bytes.Equal(got, sent) {
		return wrongAnswer{"body changed", fmt.Sprintf("%s got %d bytes with a clean end, which are not the %d that were sent", service, len(got), len(sent))}
	}
	return err
}

// checkedEcho sends one upload through a node's gateway.
func (c *campaign) checkedEcho(ctx context.Context, n *testbed.Node, service string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	err := echo(ctx, c.client, gatewayURL(n), service)
	if wrong, is := errors.AsType[wrongAnswer](err); is {
		c.checker.violate(wrong.rule, "the gateway on "+n.Hostname, wrong.detail)
	} else if err == nil {
		c.echoed.Add(1)
	}
	return err
}

func (c *campaign) sendUploads(ctx context.Context, n *testbed.Node) {
	for i := 0; load.Sleep(ctx, 300*time.Millisecond) == nil; i++ {
		_ = c.checkedEcho(ctx, n, routed[i%len(routed)]) // the faults fail many
	}
}

// forHost asks for one host, whatever address a request goes to.
type forHost struct {
	host string
	next http.RoundTripper
}

func (f forHost) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Host = f.host
	return f.next.RoundTrip(r)
}

func (c *campaign) sendLoad(ctx context.Context, n *testbed.Node) {
	requests := load.Plan{Curve: load.Curve{5, 5, 5, 5, 5, 5, 5, 30, 30, 5}, Timeout: time.Second, MaxInFlight: 20}
	web := &http.Client{Transport: forHost{"web.example", c.client.Transport}}
	for ; ctx.Err() == nil; requests.Seed++ {
		result, _ := requests.Run(ctx, load.Get(web, gatewayURL(n))) // it fails only as the campaign ends
		c.requests.Add(int64(result.Requests))
		c.served.Add(int64(result.Requests - result.Misses()))
	}
}

// gatewaysServe asks for web, which has a task on every node.
func (c *campaign) gatewaysServe(ctx context.Context) error {
	for _, n := range c.Nodes {
		if err := c.checkedEcho(ctx, n, "web"); err != nil {
			return fmt.Errorf("the gateway on %s: %w", n.Hostname, err)
		}
	}
	return nil
}

func gatewayURL(n *testbed.Node) string { return "http://" + n.IP + gatewayPort + "/" }
