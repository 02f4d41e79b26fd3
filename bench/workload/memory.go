package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/load"
)

// catchUp is the most lost time that a ramp makes up for. Without a bound, a
// ramp that had stalled would go on far faster than the rate asked for.
const catchUp = 5 * time.Millisecond

// ballast is touched anonymous memory. It is outside the Go heap, so the
// collector neither doubles it nor delays its release.
type ballast struct {
	mu        sync.Mutex
	mebibytes [][]byte
}

// resize frees down to mib at once, or grows to it at rate MiB/s. A rate of
// zero is as fast as the kernel allows.
func (b *ballast) resize(ctx context.Context, mib, rate int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for last := len(b.mebibytes) - 1; last >= mib; last-- {
		if err := unix.Munmap(b.mebibytes[last]); err != nil {
			return fmt.Errorf("free memory: %w", err)
		}
		b.mebibytes = b.mebibytes[:last]
	}

	var interval time.Duration
	if rate > 0 {
		interval = time.Second / time.Duration(rate)
	}
	for due := time.Now(); len(b.mebibytes) < mib; {
		block, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return fmt.Errorf("map memory beyond %d MiB: %w", len(b.mebibytes), err)
		}
		for i := 0; i < len(block); i += os.Getpagesize() {
			block[i] = 1
		}
		b.mebibytes = append(b.mebibytes, block)

		if due = due.Add(interval); time.Since(due) > catchUp {
			due = time.Now().Add(-catchUp)
		}
		if err := load.Sleep(ctx, time.Until(due)); err != nil {
			return err
		}
	}
	return nil
}
