package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	// reader serves from the disk, under an SLO that no disk can meet. scanner is batch work on the same file, and gets a number after its name.
	reader, scanner = "reader", "scanner"
	readerPort      = ":8083"
	// scanFor bounds the load on the machine's disk, which is only read.
	scanFor = 12 * time.Second
)

// startReaders puts a file on the machine's disk, since the engines keep theirs in memory.
func (c *campaign) startReaders(ctx context.Context) error {
	dir, err := testbed.DiskDir()
	if err != nil {
		return err
	}
	file := filepath.Join(dir, "data")
	c.volume, c.cleanUps = " --volume="+file+":/data:ro ", append(c.cleanUps, func() { os.RemoveAll(dir) })
	err = testbed.ColdFile(file, 32*model.MiB)
	for _, n := range c.Nodes {
		if err == nil {
			_, err = n.Run(ctx, reader, strings.Fields(declaring(usualMemory)+c.volume+"--restart=always -l trimtab.enable=true -l trimtab.slo=1ms"),
				"lookup", "--reads=64", "--listen", readerPort)
		}
	}
	return err
}

// scan runs batch work on the disk while reader gets requests, so that Trimtab caps it. The scanner then idles until the next review.
func (c *campaign) scan(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	found := c.checker.running(n, reader)
	if len(found) == 0 || !c.holdOff("scan", c.Nodes[0], scanFor, nil) {
		return errBusy
	}
	name := fmt.Sprint(scanner, dice.Uint32())
	c.visitors[n] = append(c.visitors[n], name) // one that failed may have started all the same
	// A scan needs its container, so it waits longer for Docker than other faults do.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), scanFor)
	defer cancel()
	_, err := n.Run(ctx, name, strings.Fields(declaring(usualMemory)+c.volume+"--network=none -l trimtab.enable=true -l trimtab.class=batch"),
		"scan", "--threads=2", "--block=1024", fmt.Sprint("--for=", scanFor))
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), scanFor)
		defer cancel()
		client := n.HTTP()
		defer client.CloseIdleConnections()
		for load.Sleep(ctx, 100*time.Millisecond) == nil {
			_ = load.Get(client, "http://"+found[0].IP+readerPort+"/")(ctx, 0) // the faults fail some
		}
	})
	return err
}

// diskCap returns a container's I/O limits, or "" if it has none or has gone.
func (s *subject) diskCap() string {
	text, _ := s.DiskLimits()
	if _, there := s.kernel(); !there {
		return ""
	}
	return strings.TrimSpace(text)
}

// readDiskCap allows a cap only on batch work.
func (c *checker) readDiskCap(n *testbed.Node, s subject) {
	switch limits := s.diskCap(); {
	case limits == "":
	case s.service == scanner:
		c.capped.Add(1)
	default:
		c.violate("disk cap on a service", s.Name+" on "+n.Hostname, limits)
	}
}

// capsLifted demands that no cap outlasts its scan.
func (c *campaign) capsLifted(context.Context) error {
	for _, n := range c.Nodes {
		for _, s := range c.checker.running(n, scanner) {
			if limits := s.diskCap(); limits != "" {
				return fmt.Errorf("%s on %s has the limits %q", s.Name, n.Hostname, limits)
			}
		}
	}
	return nil
}
