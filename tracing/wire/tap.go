package wire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// MaxPrefix is the length, in bytes, of the longest path prefix that an Exclusion can hold.
const MaxPrefix = 120

// Tap is the filter in one network namespace. It keeps the namespace alive until it is closed.
type Tap struct {
	monitor   *Monitor
	id        uint32
	namespace *namespace

	// The monitor's lock guards the rest.
	closed     bool
	settings   Settings
	exclusions []bpfExclusion
	// used is what the last Read found in the tables.
	used usage
	// reads holds how far the server has read each connection whose requests may need no answer.
	reads map[bpfFlow]readPosition
}

// usage counts a namespace's entries in the kernel's tables.
type usage struct{ connections, ports, peers int }

// Settings narrow what a tap times.
type Settings struct {
	// OnlyPorts limits timing to the requests that are served on Ports, and leaves calls out.
	// It is for a namespace that the host or several containers use.
	OnlyPorts bool
	Ports     []uint16
	Exclude   []Exclusion
}

// Exclusion leaves out the HTTP/1 requests whose path starts with Prefix. Port is 0 unless OnlyPorts is set.
type Exclusion struct {
	Port   uint16
	Prefix string
}

// Attach starts timing in the network namespace of a process.
func (m *Monitor) Attach(pid int, s Settings) (*Tap, error) {
	ns, err := openNamespace(pid)
	if err != nil {
		return nil, err
	}
	t := &Tap{monitor: m, namespace: ns}
	if err := m.register(t); err != nil {
		return nil, errors.Join(err, ns.close())
	}
	if err := t.start(s); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (m *Monitor) register(t *Tap) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for t.id = range m.kernel.Taps.MaxEntries() {
		if m.taps[t.id] == nil {
			m.taps[t.id] = t
			return nil
		}
	}
	return fmt.Errorf("packets are timed in at most %d network namespaces", m.kernel.Taps.MaxEntries())
}

func (t *Tap) start(s Settings) error {
	if err := t.Configure(s); err != nil {
		return err
	}
	// A socket filter cannot ask which namespace it is in. So each tap has an entry program
	// that writes the tap's id into the packet's control block, and jumps to the one filter.
	const controlBlock = 48 // the offset of cb in struct __sk_buff
	entry, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "trimtab_tap", Type: ebpf.SocketFilter, License: "Apache-2.0",
		Instructions: asm.Instructions{
			asm.Mov.Imm(asm.R2, int32(t.id)),
			asm.StoreMem(asm.R1, controlBlock, asm.R2, asm.Word),
			asm.LoadMapPtr(asm.R2, t.monitor.jump.FD()),
			asm.Mov.Imm(asm.R3, 0),
			asm.FnTailCall.Call(),
			asm.Mov.Imm(asm.R0, 0),
			asm.Return(),
		},
	})
	if err != nil {
		return fmt.Errorf("load a namespace's packet filter: %w", err)
	}
	return t.namespace.filter(entry)
}

// Configure replaces the tap's settings.
func (t *Tap) Configure(s Settings) error {
	ports := s.Ports
	if !s.OnlyPorts {
		// The filter needs these only to tell which end of an older connection is the server, and can guess.
		ports, _ = t.namespace.listeningPorts()
	}
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.closed {
		return errors.New("the tap is closed")
	}
	t.settings = Settings{OnlyPorts: s.OnlyPorts, Ports: slices.Clone(s.Ports)}
	if err := errors.Join(t.exclude(s.Exclude), t.serve(ports), t.publishAllowance()); err != nil {
		return fmt.Errorf("configure the packet filter: %w", err)
	}
	return nil
}

// ListeningPorts returns the TCP ports on which the namespace listens, other than on loopback.
func (t *Tap) ListeningPorts() ([]uint16, error) { return t.namespace.listeningPorts() }

// serve makes an empty series for each port, by which the filter knows that the port is served.
func (t *Tap) serve(ports []uint16) error {
	for _, port := range ports[:min(len(ports), maxPorts)] {
		err := t.monitor.kernel.Histograms.Update(bpfSeries{Tap: t.id, Port: port}, &bpfCounters{}, ebpf.UpdateNoExist)
		if err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
			return err
		}
	}
	return nil
}

// covers reports whether the settings let a port's requests, or calls, be reported.
func (t *Tap) covers(key bpfSeries) bool {
	return !t.closed && (!t.settings.OnlyPorts || !key.Call && slices.Contains(t.settings.Ports, key.Port))
}

func (t *Tap) exclude(wanted []Exclusion) error {
	table, before := t.monitor.kernel.Exclusions, t.exclusions
	var errs []error
	t.exclusions = nil
	for _, e := range wanted {
		key := bpfExclusion{Tap: t.id, Port: e.Port}
		key.Bits = uint32(8 * (4 + 2 + copy(key.Path[:MaxPrefix], e.Prefix))) // the tap, the port and the path
		t.exclusions = append(t.exclusions, key)
		errs = append(errs, table.Put(key, uint8(1)))
	}
	for _, key := range before {
		if !slices.Contains(t.exclusions, key) {
			errs = append(errs, unlessMissing(table.Delete(key)))
		}
	}
	return errors.Join(errs...)
}

// publishAllowance tells the filter how many more entries the namespace may make.
func (t *Tap) publishAllowance() error {
	return t.monitor.kernel.Taps.Put(t.id, bpfTap{
		ConnectionsLeft: int32(t.monitor.maxConnections - t.used.connections),
		PortsLeft:       int32(maxPorts - t.used.ports),
		PeersLeft:       int32(maxPeers - t.used.peers),
		OnlyPorts:       t.settings.OnlyPorts,
		HasExclusions:   len(t.exclusions) > 0,
	})
}

// Close ends the timing. It waits for the kernel for some 20 ms.
func (t *Tap) Close() error {
	err := t.namespace.close()
	t.monitor.mu.Lock()
	defer t.monitor.mu.Unlock()
	t.closed = true
	return errors.Join(err, t.exclude(nil))
}
