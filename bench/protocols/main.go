// Protocols speaks HTTP, HTTPS, Redis, PostgreSQL and gRPC to unmodified servers,
// so that Trimtab's latencies can be set beside a client's own.
//
//	protocols load NAME=URL...   open-loop load on each server at once, summarized as JSON
//	protocols grpc               a cleartext gRPC server
//
// A URL's scheme is http, https, redis, postgres or grpc.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
)

// A command declares its flags, and returns what to run once they are parsed.
type command func(*flag.FlagSet) func(context.Context) error

func main() {
	commands := map[string]command{"load": loadCommand, "grpc": grpcCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: protocols load [flags] NAME=URL...\n       protocols grpc [flags]")
		os.Exit(2)
	}
	flags := flag.NewFlagSet("protocols "+os.Args[1], flag.ExitOnError)
	run := commands[os.Args[1]](flags)
	_ = flags.Parse(os.Args[2:]) // it exits on an error
	if err := run(context.Background()); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}
