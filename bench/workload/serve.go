package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/openzipkin/zipkin-go"
	zipkinhttp "github.com/openzipkin/zipkin-go/middleware/http"
	"github.com/openzipkin/zipkin-go/reporter"

	"trimtab/internal/load"
	"trimtab/internal/synthetic"
)

// service answers with real work. Only its root path is traced: the other
// paths are controls, and their latency is not the service's.
type service struct {
	name    string
	demand  atomic.Pointer[demand]
	file    []byte
	table   *table
	callees []string
	spinner spinner
	ballast ballast
}

func serveCommand(flags *flag.FlagSet) func(context.Context) error {
	s := new(service)
	listen := flags.String("listen", ":8080", "address to listen on")
	collector := flags.String("zipkin", "", "`URL` to report spans to, ending in /api/v2/spans")
	flags.StringVar(&s.name, "name", "workload", "service name in spans")
	work := flags.Duration("work", 3*time.Millisecond, "CPU time that each request takes")
	hold := flags.Int("hold", 0, "`MiB` to take before it listens, as fast as the kernel allows")
	flags.Func("file", "`file` that /tune can make each request read from", func(path string) (err error) {
		s.file, err = mapFile(path)
		return err
	})
	flags.Func("table", "`file` that /tune can make each request read single blocks of", func(path string) (err error) {
		s.table, err = openTable(path)
		return err
	})
	flags.Func("call", "`URL` that each request fetches after its work; may be repeated", func(url string) error {
		s.callees = append(s.callees, url)
		return nil
	})
	return func(ctx context.Context) error {
		if err := s.ballast.resize(ctx, *hold, 0); err != nil {
			return err
		}
		s.demand.Store(&demand{work: *work})
		handler, err := s.handler(synthetic.Reporter(*collector))
		if err != nil {
			return err
		}
		server := &http.Server{Addr: *listen, Handler: handler, ReadHeaderTimeout: time.Minute}
		return synthetic.Serve(ctx, server)
	}
}

// handler routes the service's paths. With a nil reporter it makes no spans.
func (s *service) handler(spans reporter.Reporter) (http.Handler, error) {
	endpoint, err := zipkin.NewEndpoint(s.name, "")
	if err != nil {
		return nil, err
	}
	tracer, err := zipkin.NewTracer(spans, zipkin.WithLocalEndpoint(endpoint))
	if err != nil {
		return nil, err
	}
	transport, err := zipkinhttp.NewTransport(tracer, zipkinhttp.RoundTripper(&http.Transport{MaxIdleConnsPerHost: 1024}))
	if err != nil {
		return nil, err
	}
	call := load.Get(&http.Client{Transport: transport}, s.callees...)
	traced := zipkinhttp.NewServerMiddleware(tracer, zipkinhttp.SpanName("get /"))

	mux := http.NewServeMux()
	mux.Handle("GET /{$}", traced(failWith(http.StatusBadGateway, func(w http.ResponseWriter, r *http.Request) error {
		d := cmp.Or(s.demand.Load(), &demand{})
		if err := d.meet(r.Context()); err != nil {
			return err
		}
		for n := range s.callees {
			if err := call(r.Context(), n); err != nil {
				return err
			}
		}
		send(w, d.send)
		return nil
	})))
	mux.Handle("GET /tune", failWith(http.StatusBadRequest, s.tune))
	mux.Handle("GET /work", failWith(http.StatusBadRequest, work))
	mux.Handle("GET /work/", failWith(http.StatusBadRequest, work))
	mux.Handle("GET /spin", failWith(http.StatusBadRequest, s.spin))
	mux.Handle("GET /hold", failWith(http.StatusBadRequest, s.hold))
	mux.Handle("GET /bytes", failWith(http.StatusBadRequest, sendBytes))
	mux.Handle("POST /bytes", failWith(http.StatusBadRequest, dropBytes))
	mux.HandleFunc("POST /echo", s.echo)
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return mux, nil
}

func failWith(status int, handle func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := handle(w, r); err != nil {
			http.Error(w, err.Error(), status)
		}
	}
}

func work(_ http.ResponseWriter, r *http.Request) error {
	d, err := time.ParseDuration(r.FormValue("cpu"))
	if err != nil || d < 0 {
		return errors.New("cpu must be a time, such as 50ms")
	}
	synthetic.Burn(r.Context(), d)
	return nil
}

func (s *service) spin(_ http.ResponseWriter, r *http.Request) error {
	threads, err := count(r, "threads", maxThreads)
	if err != nil {
		return err
	}
	s.spinner.set(threads)
	return nil
}

func (s *service) hold(_ http.ResponseWriter, r *http.Request) error {
	const most = 1 << 20
	mib, err := count(r, "mib", most)
	if err != nil {
		return err
	}
	rate := 0
	if r.Form.Has("rate") {
		if rate, err = count(r, "rate", most); err != nil {
			return err
		}
	}
	return s.ballast.resize(r.Context(), mib, rate)
}

func sendBytes(w http.ResponseWriter, r *http.Request) error {
	n, err := count(r, "n", math.MaxInt)
	if err != nil {
		return err
	}
	send(w, n)
	return nil
}

var zeros [32 << 10]byte

func send(w http.ResponseWriter, n int) {
	w.Header().Set("Content-Length", strconv.Itoa(n))
	for ; n > 0; n -= len(zeros) {
		if _, err := w.Write(zeros[:min(n, len(zeros))]); err != nil {
			panic(http.ErrAbortHandler) // the client has gone, and the status is sent
		}
	}
}

func dropBytes(w http.ResponseWriter, r *http.Request) error {
	n, err := io.Copy(io.Discard, r.Body)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, n)
	return nil
}

func count(r *http.Request, name string, most int) (int, error) {
	n, err := strconv.Atoi(r.FormValue(name))
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%s must be a whole number from 0 to %d", name, most)
	}
	return n, nil
}
