package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"trimtab/internal/synthetic"
)

// stageTime is what one stage took on the clock, and of a CPU.
type stageTime struct{ Wall, CPU time.Duration }

// stageCommand repeats a fixed amount of work. synthetic.Burn works for a fixed CPU time instead, and so hides what a cold cache costs.
func stageCommand(flags *flag.FlagSet) func(context.Context) error {
	kib := flags.Int("kib", 0, "size of the memory to read at random; 0 hashes instead")
	steps := flags.Int("steps", 100_000, "reads or hashes in a stage")
	length := flags.Duration("for", time.Second, "how long to repeat it")
	return func(ctx context.Context) error {
		if *kib < 0 || *kib > 1<<20 || *steps < 1 {
			return errors.New("want --kib from 0 to 1048576, and --steps from 1")
		}
		work := hashing()
		if *kib > 0 {
			work = chasing(*kib)
		}
		runtime.LockOSThread()
		work(*steps) // to fill the caches
		var times []stageTime
		for end := time.Now().Add(*length); time.Now().Before(end) && ctx.Err() == nil; {
			began, used := time.Now(), synthetic.ThreadTime()
			work(*steps)
			times = append(times, stageTime{time.Since(began), synthetic.ThreadTime() - used})
		}
		return json.NewEncoder(os.Stdout).Encode(times)
	}
}

func hashing() func(steps int) {
	var digest [sha256.Size]byte
	return func(steps int) {
		for range steps {
			digest = sha256.Sum256(digest[:])
		}
	}
}

// chasing follows pointers around a ring of cache lines in random order, so that no read can be prefetched.
func chasing(kib int) func(steps int) {
	type cacheLine struct {
		next int
		_    [56]byte
	}
	ring := make([]cacheLine, kib*1024/64)
	order, at := rand.Perm(len(ring)), 0
	for i, line := range order {
		ring[line].next = order[(i+1)%len(order)]
	}
	return func(steps int) {
		for range steps {
			at = ring[at].next
		}
	}
}
