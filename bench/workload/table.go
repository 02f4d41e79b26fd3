package main

import (
	"context"
	"os"
)

const tableBlock = 4 << 10

// table is a file that requests read random blocks of, as a database does. The kernel reads nothing ahead for them.
type table struct {
	cached *os.File
	direct directFile
	// Requests share the buffer, since nothing looks at what they read.
	buffer []byte
}

func openTable(path string) (t *table, err error) {
	t = new(table)
	if t.direct, err = openDirect(path, os.O_RDONLY, tableBlock); err != nil {
		return nil, err
	}
	if t.buffer, err = t.direct.buffer(); err != nil {
		return nil, err
	}
	t.cached, err = os.Open(path)
	return t, err
}

// mostReads bounds the blocks that one request reads in each way. It is zero for a service with no table.
func (t *table) mostReads() int {
	if t == nil {
		return 0
	}
	return 1 << 16
}

func (t *table) read(ctx context.Context, cached, direct int) (err error) {
	for n := 0; n < cached+direct && err == nil && ctx.Err() == nil; n++ {
		from := t.cached
		if n >= cached {
			from = t.direct.File
		}
		_, err = from.ReadAt(t.buffer, t.direct.randomOffset())
	}
	return err
}
