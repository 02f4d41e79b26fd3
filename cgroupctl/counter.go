package cgroupctl

import (
	"bytes"
	"errors"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// counter is a statistics file that is kept open, because opening one costs
// ten times as much as reading it. The zero counter is a file that is absent.
type counter struct {
	fd   int
	path string
}

func (d *dir) counter(name string) (counter, error) {
	fd, err := d.open(name, unix.O_RDONLY)
	if err != nil {
		return counter{}, err
	}
	return counter{fd, d.path + "/" + name}, nil
}

func (c counter) present() bool { return c.path != "" }

func (c *counter) close() {
	if c.present() {
		unix.Close(c.fd)
		*c = counter{}
	}
}

// The kernel hands out a table a page at a time, in whole rows. A read that
// leaves room for another row has therefore reached the end.
const (
	tablePage  = 4096
	longestRow = 512
)

// reader reads counters into one reused buffer.
type reader struct{ buffer []byte }

// read returns a counter's text, which is valid until the next read.
func (r *reader) read(c counter) ([]byte, error) {
	if !c.present() {
		return nil, fs.ErrClosed
	}
	if r.buffer == nil {
		r.buffer = make([]byte, tablePage)
	}
	n, err := readStart(c.fd, r.buffer)
	size := n
	for err == nil && n > tablePage-longestRow {
		if len(r.buffer)-size < tablePage {
			r.buffer = append(r.buffer, make([]byte, len(r.buffer))...)
		}
		n, err = unix.Pread(c.fd, r.buffer[size:], int64(size))
		size += n
	}
	if errors.Is(err, unix.ENODEV) {
		err = ErrGone
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: c.path, Err: err}
	}
	return r.buffer[:size], nil
}

// readStart is pread at offset 0, as a raw system call. These files never wait for I/O, and an ordinary call would wake
// the Go runtime's monitor thread.
func readStart(fd int, buffer []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// column returns the nth run of digits in text, from 0, or 0 if there is none.
func column(text []byte, nth int) int64 {
	var value int64
	inNumber := false
	for _, b := range text {
		switch {
		case '0' <= b && b <= '9':
			value, inNumber = value*10+int64(b-'0'), true
		case inNumber && nth == 0:
			return value
		case inNumber:
			value, inNumber, nth = 0, false, nth-1
		}
	}
	if nth > 0 {
		return 0
	}
	return value
}

// lookup returns the number on the line whose first word is key.
func lookup(text []byte, key string) (int64, bool) {
	for line := range bytes.Lines(text) {
		if len(line) > len(key) && line[len(key)] == ' ' && string(line[:len(key)]) == key {
			return column(line[len(key):], 0), true
		}
	}
	return 0, false
}

// field sums the numbers of the given keys; one that is missing counts as 0.
func field(text []byte, keys ...string) (sum int64) {
	for _, key := range keys {
		n, _ := lookup(text, key)
		sum += n
	}
	return sum
}
