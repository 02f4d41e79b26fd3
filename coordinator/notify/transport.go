package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
)

// maxAnswerBytes bounds what is read of a receiver's answer.
const maxAnswerBytes = 1 << 20

// transport makes the HTTP requests of one attempt. It gives them a deadline, which several services lack.
// It also keeps how they went, since some services flatten an error to text, and Telegram's takes a
// network error for success.
type transport struct {
	// ctx is here because shoutrrr's services take none.
	ctx     context.Context
	network http.RoundTripper
	// failure is that of the latest request. A service may have got past an earlier one by trying again.
	failure error
}

func newTransport(ctx context.Context, skipVerification bool) *transport {
	return &transport{ctx: ctx, network: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: skipVerification},
		// A handshake goes on after its request has ended, so it needs a limit of its own.
		TLSHandshakeTimeout: sendTimeout,
	}}
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.network.RoundTrip(request.WithContext(t.ctx))
	if t.failure = err; err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		t.failure = httpStatus(response.StatusCode)
	}
	// Discord's service would sleep and try again until after the deadline, which hides the status. The outbox does the retrying.
	if response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError {
		response.Body.Close()
		return nil, t.failure
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	return response, nil
}

var errOffline = errors.New("a URL is checked without the network")

// offline is a transport that sends nothing.
type offline struct{}

func (offline) RoundTrip(*http.Request) (*http.Response, error) { return nil, errOffline }

// newClient returns the standard client, since some services ignore any other kind. It follows no
// redirect, which would pass the URL on as the referrer, and usually turn the POST into an empty GET.
func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
