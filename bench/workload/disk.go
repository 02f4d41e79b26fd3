package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"trimtab/internal/synthetic"
)

// directFile bypasses the page cache, so that every read and write reaches the disk.
type directFile struct {
	*os.File
	blockSize, blocks int64
}

func openDirect(path string, mode int, blockSize int64) (directFile, error) {
	file, err := os.OpenFile(path, mode|unix.O_DIRECT, 0)
	if err != nil {
		return directFile{}, err
	}
	info, err := file.Stat()
	if err == nil && (blockSize <= 0 || info.Size() < blockSize) {
		err = errors.New("the file must hold at least one block")
	}
	if err != nil {
		return directFile{}, errors.Join(err, file.Close())
	}
	return directFile{file, blockSize, info.Size() / blockSize}, nil
}

// buffer is aligned to a page, as direct I/O requires.
func (f directFile) buffer() ([]byte, error) {
	return unix.Mmap(-1, 0, int(f.blockSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func (f directFile) randomOffset() int64 { return mathrand.Int64N(f.blocks) * f.blockSize }

// lookupCommand is a service whose time goes on its disk, like a database with a cold cache.
func lookupCommand(flags *flag.FlagSet) func(context.Context) error {
	listen := flags.String("listen", ":8080", "address to listen on")
	path := flags.String("file", "/data", "`file` to read from")
	reads := flags.Int("reads", 4, "direct reads of 4 KiB that each request makes")
	return func(ctx context.Context) error {
		file, err := openDirect(*path, os.O_RDONLY, 4<<10)
		if err != nil {
			return err
		}
		defer file.Close()
		buffer, err := file.buffer() // requests share it, since nothing looks at what they read
		if err != nil {
			return err
		}
		mux := http.NewServeMux()
		mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
		mux.Handle("GET /{$}", failWith(http.StatusInternalServerError, func(http.ResponseWriter, *http.Request) error {
			for range *reads {
				if _, err := file.ReadAt(buffer, file.randomOffset()); err != nil {
					return err
				}
			}
			return nil
		}))
		return synthetic.Serve(ctx, &http.Server{Addr: *listen, Handler: mux, ReadHeaderTimeout: time.Minute})
	}
}

// scanCommand is a batch job that keeps a disk as busy as it can. It never makes its file larger.
func scanCommand(flags *flag.FlagSet) func(context.Context) error {
	path := flags.String("file", "/data", "`file` to read or overwrite")
	write := flags.Bool("write", false, "write instead of reading")
	threads := flags.Int("threads", 8, "operations in flight")
	kib := flags.Int64("block", 4096, "`KiB` in each operation")
	length := flags.Duration("for", time.Minute, "stay idle after working this long")
	return func(ctx context.Context) error {
		mode, transfer := os.O_RDONLY, (*os.File).ReadAt
		if *write {
			mode, transfer = os.O_WRONLY, (*os.File).WriteAt
		}
		file, err := openDirect(*path, mode, *kib<<10)
		if err != nil {
			return err
		}
		defer file.Close()
		end := time.Now().Add(*length)
		var workers errgroup.Group
		for range min(*threads, maxThreads) {
			workers.Go(func() error {
				buffer, err := file.buffer()
				rand.Read(buffer) // some disks skip blocks of zeros
				for err == nil && ctx.Err() == nil && time.Now().Before(end) {
					_, err = transfer(file.File, buffer, file.randomOffset())
				}
				return err
			})
		}
		if err := workers.Wait(); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
}
