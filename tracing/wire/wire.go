// Package wire times requests from their packets. An eBPF socket filter in each network namespace
// pairs requests with answers and keeps histograms in the kernel, and a Monitor reads them.
//
// Packets show the wait in a socket's queue, which a program's own timing leaves out. They do not
// show what TLS hides, so some traffic is only counted, with the reason. The filter's source is in
// bpf, beginning at filter.c, and docs/latency.md says what it reads.
package wire

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

const (
	// DefaultMaxConnections is the usual bound on the connections that are followed in one namespace.
	DefaultMaxConnections = 8192
	// The table of connections has room for this many namespaces at their bound.
	fullNamespaces = 16
	// The bounds on one namespace's histograms. A port or peer that has had failures takes two.
	maxPorts = 128
	maxPeers = 128
)

// Monitor holds the kernel program and its tables. It is safe for concurrent use.
type Monitor struct {
	maxConnections int
	kernel         bpfObjects
	// jump holds the filter, for each tap's entry program to pass packets to.
	jump *ebpf.Map

	mu sync.Mutex
	// taps is by id. A closed tap keeps its id until Read has cleared the tables of it.
	taps   map[uint32]*Tap
	series map[bpfSeries]*series
	// The scratch space of Read.
	connections batch[bpfFlow, bpfConnection]
	histograms  batch[bpfSeries, bpfCounters]
}

// Open loads the program. Its error says what this process or kernel lacks.
// The monitor follows at most maxConnections in each namespace; zero is the default.
func Open(maxConnections int) (*Monitor, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, fmt.Errorf("read the packet filter: %w", err)
	}
	return open(spec, maxConnections)
}

func open(spec *ebpf.CollectionSpec, maxConnections int) (*Monitor, error) {
	m := &Monitor{maxConnections: cmp.Or(maxConnections, DefaultMaxConnections), taps: map[uint32]*Tap{}, series: map[bpfSeries]*series{}}
	switch err := m.load(spec); {
	case errors.Is(err, unix.EPERM):
		return nil, errors.New("this process may not load eBPF programs, which needs root with CAP_BPF and CAP_PERFMON or with CAP_SYS_ADMIN, and the bpf system call")
	case errors.Is(err, unix.ENOSYS), errors.Is(err, ebpf.ErrNotSupported):
		return nil, fmt.Errorf("this kernel cannot run the packet filter, which needs Linux 5.8 with eBPF: %w", err)
	case err != nil:
		return nil, fmt.Errorf("load the packet filter, which needs Linux 5.8 or later: %w", err)
	}
	return m, nil
}

func (m *Monitor) load(spec *ebpf.CollectionSpec) (err error) {
	// Kernels before 5.11 charge tables to this limit. If it cannot be lifted, loading says so.
	_ = rlimit.RemoveMemlock()
	entries := uint32(m.maxConnections * fullNamespaces)
	spec.Maps[bpfMapConnections].MaxEntries = entries
	spec.Maps[bpfMapStreams].MaxEntries = max(entries/uint32(bpfSizeHTTP2COST), 1)
	if err := spec.LoadAndAssign(&m.kernel, nil); err != nil {
		return err
	}
	m.jump, err = ebpf.NewMap(&ebpf.MapSpec{
		Name: "jump", Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: m.kernel.Filter}},
	})
	if err != nil {
		_ = m.kernel.Close()
	}
	return err
}

// Close closes every tap and unloads the program.
func (m *Monitor) Close() error {
	m.mu.Lock()
	taps := slices.Collect(maps.Values(m.taps))
	m.mu.Unlock()
	errs := make([]error, len(taps))
	var closing sync.WaitGroup
	for i, t := range taps {
		closing.Go(func() { errs[i] = t.Close() })
	}
	closing.Wait()
	return errors.Join(append(errs, m.jump.Close(), m.kernel.Close())...)
}

// batch reads a kernel table in parts, through buffers that it keeps.
type batch[K, V any] struct {
	keys   []K
	values []V
}

// each calls visit for every entry. The value is overwritten after visit returns.
func (b *batch[K, V]) each(table *ebpf.Map, visit func(K, *V)) error {
	if b.keys == nil {
		b.keys, b.values = make([]K, 128), make([]V, 128)
	}
	var cursor ebpf.MapBatchCursor
	for {
		n, err := table.BatchLookup(&cursor, b.keys, b.values, nil)
		for i := range n {
			visit(b.keys[i], &b.values[i])
		}
		if err != nil {
			return unlessMissing(err)
		}
	}
}

// unlessMissing drops the error for an entry that the filter has deleted meanwhile, and for a table's end.
func unlessMissing(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}
