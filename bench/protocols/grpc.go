package main

import (
	"context"
	"flag"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"trimtab/internal/load"
	"trimtab/internal/synthetic"
)

// grpcCommand serves grpc-go's own health service, with some work added to each call.
func grpcCommand(flags *flag.FlagSet) func(context.Context) error {
	listen := flags.String("listen", ":50051", "address to listen on")
	work := flags.Duration("work", 400*time.Microsecond, "CPU time that each call takes")
	return func(context.Context) error {
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, answer grpc.UnaryHandler) (any, error) {
			synthetic.Burn(ctx, *work)
			return answer(ctx, request)
		}))
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		return server.Serve(listener)
	}
}

// checkHealth makes every call on one connection, as gRPC clients do.
func checkHealth(address string) (load.Request, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	client := grpc_health_v1.NewHealthClient(conn)
	return func(ctx context.Context, _ int) error {
		_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		return err
	}, nil
}
