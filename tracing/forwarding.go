package tracing

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"trimtab/model"
	"trimtab/tracing/internal/forward"
)

// Backends are where batches are passed on to, byte for byte and so in the
// protocol that they came in. An empty field forwards nothing.
type Backends struct {
	// Zipkin and OTLP are HTTP URLs; one with no path gets the protocol's own.
	// OTLP that came over gRPC goes on over HTTP.
	Zipkin, OTLP string
	// Jaeger is the HOST:PORT of a UDP listener.
	Jaeger string
}

// Forward starts passing batches on. It is called at most once. The function that it returns
// sends what is queued for up to 3 s, and counts and logs what is left.
func (r *Receiver) Forward(to Backends) (stop func(), err error) {
	zipkinURL, zipkinErr := backendURL(to.Zipkin, zipkinPath, "--zipkin-forward")
	otlpURL, otlpErr := backendURL(to.OTLP, otlpPath, "--otlp-forward")
	if err := errors.Join(zipkinErr, otlpErr); err != nil {
		return nil, err
	}
	if _, _, err := net.SplitHostPort(to.Jaeger); to.Jaeger != "" && err != nil {
		return nil, fmt.Errorf("forward spans: %w; give --jaeger-forward a HOST:PORT", err)
	}
	f := forward.Start(forward.Config{Zipkin: zipkinURL, OTLP: otlpURL, Jaeger: to.Jaeger, QueueBytes: r.forwardBytes, Log: r.log})
	r.forwarder.Store(f)
	return f.Stop, nil
}

// ForwardErrors returns one error for each backend whose batches were lately lost or refused.
func (r *Receiver) ForwardErrors() []error { return r.forwarder.Load().Errors() }

func backendURL(text, path, flag string) (none model.Optional[*url.URL], err error) {
	if text == "" {
		return none, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return none, fmt.Errorf("forward spans: give %s a URL such as http://HOST:PORT%s", flag, path)
	}
	if strings.Trim(u.Path, "/") == "" {
		u.Path = path
	}
	return model.Some(u), nil
}
