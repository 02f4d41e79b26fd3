// Twin stands in for an application whose profile `trimtab analyze` has written.
//
//	twin serve --profile P SERVICE   plays one service
//	twin load --profile P            sends open-loop load, and summarizes it as JSON
//
// Anyone who can reach a service can keep it busy, so keep it on a private network.
package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/deploy/twin/play"
	"trimtab/internal/synthetic"
)

// A command declares its flags, and returns what to run once they are parsed.
type command func(*pflag.FlagSet) func(context.Context, *play.Application) error

func main() {
	commands := map[string]command{"serve": serveCommand, "load": loadCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: twin serve [flags] SERVICE\n       twin load [flags]")
		os.Exit(2)
	}
	flags := pflag.NewFlagSet("twin "+os.Args[1], pflag.ExitOnError)
	name := flags.String("profile", "socialnetwork", "socialnetwork, trainticket, or a `file` from trimtab analyze")
	addresses := flags.StringToString("address", nil, "`SERVICE=HOST:PORT` of a service that is not at its own name, on port "+play.Port)
	run := commands[os.Args[1]](flags)
	_ = flags.Parse(os.Args[2:]) // it exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	app, err := play.Open(*name)
	if err == nil {
		app.Addresses = *addresses
		err = run(ctx, app)
	}
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}

func serveCommand(flags *pflag.FlagSet) func(context.Context, *play.Application) error {
	listen := flags.String("listen", ":"+play.Port, "address to listen on")
	collector := flags.String("zipkin", "", "`URL` to report spans to, ending in /api/v2/spans")
	gateway := flags.String("gateway", "", "`HOST:PORT` of a gateway to make calls through")
	sampling := flags.Float64("sampling", 1, "share of the requests entering here that are traced")
	kib := flags.Uint16("payload-kib", 1, "size of each call and each answer")
	mib := flags.Uint16("memory-mib", 16, "live heap to hold")
	return func(ctx context.Context, app *play.Application) error {
		if flags.NArg() != 1 {
			return fmt.Errorf("name one service to play, of %q", app.Services())
		}
		handler, err := app.Handler(flags.Arg(0), play.Options{Spans: synthetic.Reporter(*collector), Sampling: *sampling, Bytes: int(*kib) << 10, Gateway: *gateway})
		if err != nil {
			return err
		}
		defer runtime.KeepAlive(slices.Repeat([]byte{1}, int(*mib)<<20))

		server := &http.Server{Addr: *listen, Handler: handler, ReadHeaderTimeout: time.Minute}
		return synthetic.Serve(ctx, server)
	}
}
