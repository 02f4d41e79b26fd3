package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/load"
	"trimtab/internal/synthetic"
)

// pagesPerRequest is how much of its file a request reads.
const pagesPerRequest = 64

// demand is what each request takes. GET /tune replaces it.
type demand struct {
	work, sleep time.Duration
	// pages is the part of the file that requests read from at random.
	pages []byte
	// cached and direct count the blocks that it reads from table, through the page cache and past it.
	cached, direct int
	table          *table
	// send is the size of the answer.
	send int
}

func (d *demand) meet(ctx context.Context) error {
	synthetic.Burn(ctx, d.work)
	if len(d.pages) > 0 {
		var sum byte
		for range pagesPerRequest {
			sum += d.pages[rand.IntN(len(d.pages))]
		}
		runtime.KeepAlive(sum)
	}
	if d.cached+d.direct > 0 {
		if err := d.table.read(ctx, d.cached, d.direct); err != nil {
			return err
		}
	}
	if d.sleep > 0 {
		return load.Sleep(ctx, d.sleep)
	}
	return nil
}

// mapFile leaves a file's pages to the page cache, as a database does, so that a
// memory limit that is too low makes the service slow and does not kill it.
func mapFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
}

// tune takes work and sleep as times, read in MiB, cached and direct in blocks, and send in bytes. What it is not given is zero.
func (s *service) tune(_ http.ResponseWriter, r *http.Request) error {
	var d demand
	var errs []error
	for name, target := range map[string]*time.Duration{"work": &d.work, "sleep": &d.sleep} {
		if text := r.FormValue(name); text != "" {
			var err error
			if *target, err = time.ParseDuration(text); err != nil {
				errs = append(errs, fmt.Errorf("%s must be a time, such as 5ms", name))
			}
		}
	}
	optionalCount := func(name string, most int) (n int) {
		if r.Form.Has(name) {
			var err error
			n, err = count(r, name, most)
			errs = append(errs, err)
		}
		return n
	}
	mib := optionalCount("read", len(s.file)>>20)
	d.send = optionalCount("send", 1<<30)
	d.table, d.cached, d.direct = s.table, optionalCount("cached", s.table.mostReads()), optionalCount("direct", s.table.mostReads())
	if err := errors.Join(errs...); err != nil {
		return err
	}
	d.pages = s.file[:mib<<20]
	s.demand.Store(&d)
	return nil
}
