package main

import (
	"context"
	"math"
	"sync"

	"trimtab/internal/synthetic"
)

const maxThreads = 1024

// spinner keeps a number of threads busy.
type spinner struct {
	mu    sync.Mutex
	stops []context.CancelFunc
}

func (s *spinner) set(threads int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.stops) < threads {
		ctx, stop := context.WithCancel(context.Background())
		s.stops = append(s.stops, stop)
		go synthetic.Burn(ctx, math.MaxInt64)
	}
	for _, stop := range s.stops[threads:] {
		stop()
	}
	s.stops = s.stops[:threads]
}
