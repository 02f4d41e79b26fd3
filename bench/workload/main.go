// Workload is the program inside the containers of Trimtab's tests, demo and
// benchmarks. It uses real CPU, memory and bandwidth on request.
//
//	workload serve   an HTTP service that works, calls others and reports spans
//	workload spin    a batch job
//	workload lookup  an HTTP service that reads from disk
//	workload scan    a batch job that reads or writes a disk flat out
//	workload idle    a container that does next to nothing
//	workload stage   a fixed amount of work, repeated and timed
//	workload load    open-loop load, summarized as JSON
//	workload mix     the same for several services, each at a rate of its own
//	workload probe   one request, as for a health check
//	workload proxy   a bare reverse proxy, to set beside the gateway
//
// Anyone who can reach a service can make it use all that its limits allow, so
// keep it on a private network.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"trimtab/internal/load"
	"trimtab/internal/synthetic"
)

// A command declares its flags, and returns what to run once they are parsed.
type command func(*flag.FlagSet) func(context.Context) error

func main() {
	commands := map[string]command{"serve": serveCommand, "spin": spinCommand, "idle": idleCommand, "load": loadCommand, "probe": probeCommand, "proxy": proxyCommand,
		"mix": mixCommand, "lookup": lookupCommand, "scan": scanCommand, "stage": stageCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: workload serve|spin|idle|load|mix|probe|proxy|lookup|scan|stage [flags]")
		os.Exit(2)
	}
	flags := flag.NewFlagSet("workload "+os.Args[1], flag.ExitOnError)
	run := commands[os.Args[1]](flags)
	if err := flags.Parse(os.Args[2:]); err != nil || flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q\n", flags.Name(), flags.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}

func spinCommand(flags *flag.FlagSet) func(context.Context) error {
	threads := flags.Int("threads", runtime.NumCPU(), "number of busy threads")
	return func(ctx context.Context) error {
		if *threads < 0 || *threads > maxThreads {
			return fmt.Errorf("--threads must be from 0 to %d", maxThreads)
		}
		new(spinner).set(*threads)
		<-ctx.Done()
		return nil
	}
}

func probeCommand(flags *flag.FlagSet) func(context.Context) error {
	url := flags.String("url", "http://127.0.0.1:8080/healthz", "`URL` to fetch")
	only := flags.String("only-on", "", "fail unless the container has this host `name`")
	return func(ctx context.Context) error {
		if name, _ := os.Hostname(); *only != "" && name != *only {
			return fmt.Errorf("this is %s, and not %s", name, *only)
		}
		return load.Get(http.DefaultClient, *url)(ctx, 0)
	}
}

func idleCommand(flags *flag.FlagSet) func(context.Context) error {
	every := flags.Duration("every", 0, "wake this often for a little work; 0 never wakes")
	work := flags.Duration("work", 50*time.Microsecond, "CPU time to burn on each waking")
	return func(ctx context.Context) error {
		wake := time.Tick(*every) // nil, and so never ready, for 0
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-wake:
				synthetic.Burn(ctx, *work)
			}
		}
	}
}
