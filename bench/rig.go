package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	// patience is far longer than anything should take to start or stop.
	patience = 2 * time.Minute
	// enable is the docker run flag that opts a container in.
	enable = "--label=trimtab.enable=true"
)

// rig is a private engine, and the binary under test.
type rig struct {
	*testbed.Engine
	client  *http.Client
	trimtab string
}

// withRig lends use a new engine, and then removes it with all that runs on it.
func withRig(ctx context.Context, use func(*rig) error) error {
	trimtab, err := testbed.Build(ctx, "trimtab/cmd/trimtab")
	if err != nil {
		return err
	}
	engine, err := testbed.StartEngine(ctx)
	if err != nil {
		return err
	}
	r := &rig{Engine: engine, client: engine.HTTP(), trimtab: trimtab}
	if err = engine.LoadImage(ctx); err == nil {
		err = use(r)
	}
	r.client.CloseIdleConnections()
	return errors.Join(err, engine.Close())
}

// serve starts a workload service, and waits until it answers.
func (r *rig) serve(ctx context.Context, name string, dockerFlags []string, serveFlags ...string) (*testbed.Container, error) {
	c, err := r.Run(ctx, name, dockerFlags, append([]string{"serve"}, serveFlags...)...)
	if err != nil {
		return nil, err
	}
	return c, await(ctx, name+" answers", func() error { return r.get(ctx, c, "/healthz") })
}

// withDisk adds to withRig a network on which services can report spans, and a
// directory on a disk for their files.
func withDisk(ctx context.Context, use func(r *rig, dir string) error) error {
	dir, err := testbed.DiskDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return withRig(ctx, func(r *rig) error {
		if _, err := r.Docker(ctx, "network", "create", "--subnet=10.7.0.0/24", "traced"); err != nil {
			return err
		}
		return use(r, dir)
	})
}

// serveFile starts a traced service under withDisk, with a cold file to read from.
func (r *rig) serveFile(ctx context.Context, name, dir string, size model.Bytes, dockerFlags []string, serveFlags ...string) (*testbed.Container, error) {
	file := filepath.Join(dir, name)
	if err := testbed.ColdFile(file, size); err != nil {
		return nil, err
	}
	return r.serve(ctx, name, slices.Concat(dockerFlags, []string{"--network=traced", "--volume=" + file + ":/data:ro"}),
		slices.Concat(serveFlags, []string{"--name=" + name, "--file=/data", "--zipkin=http://10.7.0.1:9411/api/v2/spans"})...)
}

// limitFlags leave a container no swap.
func limitFlags(cpu model.Cores, memory model.Bytes) []string {
	return []string{fmt.Sprint("--cpus=", cpu), fmt.Sprintf("--memory=%d", memory), fmt.Sprintf("--memory-swap=%d", memory)}
}

func (r *rig) get(ctx context.Context, c *testbed.Container, path string) error {
	return load.Get(r.client, address(c)+path)(ctx, 0)
}

func address(c *testbed.Container) string { return "http://" + c.IP + ":8080" }

func (r *rig) remove(ctx context.Context, names ...string) error {
	_, err := r.Docker(ctx, append([]string{"rm", "--force"}, names...)...)
	return err
}

// inParallel calls start for each of from..to-1, a few at a time.
func inParallel(from, to int, start func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := from; i < to; i++ {
		group.Go(func() error { return start(i) })
	}
	return group.Wait()
}

// await polls until check returns nil.
func await(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for err := check(); err != nil; err = check() {
		if load.Sleep(ctx, 50*time.Millisecond) != nil {
			return fmt.Errorf("wait until %s: %w", what, err)
		}
	}
	return nil
}
