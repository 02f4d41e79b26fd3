package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// holdings is what a daemon holds at one moment.
type holdings struct {
	metrics string
	// maps and programs are the eBPF objects that it has open, and entries the keys in those maps that are hash tables.
	maps, programs, entries, packetSockets int
	kernel                                 model.Bytes
	// trends and otherFiles are the sizes of the files in its state directory.
	trends, otherFiles model.Bytes
}

// soakGauges are what must not leak. One that accumulates is a record of the past, which grows up to a bound of its own.
var soakGauges = []struct {
	title       string
	read        func(*holdings) (float64, error)
	accumulates bool
}{
	{"Resident memory, MiB", metric("process_resident_memory_bytes", model.MiB), false},
	{"The collector's heap goal, MiB", metric("go_memstats_next_gc_bytes", model.MiB), false},
	{"Goroutines", metric("go_goroutines", 1), false},
	{"Threads", metric("go_threads", 1), false},
	{"Descriptors", metric("process_open_fds", 1), false},
	{"Packet sockets", func(h *holdings) (float64, error) { return float64(h.packetSockets), nil }, false},
	{"eBPF programs", func(h *holdings) (float64, error) { return float64(h.programs), nil }, false},
	{"eBPF maps", func(h *holdings) (float64, error) { return float64(h.maps), nil }, false},
	{"Entries in those maps", func(h *holdings) (float64, error) { return float64(h.entries), nil }, false},
	{"Kernel memory for eBPF, MiB", func(h *holdings) (float64, error) { return float64(h.kernel) / float64(model.MiB), nil }, false},
	{"Files of the trends, KiB", func(h *holdings) (float64, error) { return float64(h.trends / model.KiB), nil }, true},
	{"Other files in the state directory, KiB", func(h *holdings) (float64, error) { return float64(h.otherFiles / model.KiB), nil }, true},
}

func metric(name string, unit model.Bytes) func(*holdings) (float64, error) {
	return func(h *holdings) (float64, error) {
		_, rest, _ := strings.Cut(h.metrics, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, fmt.Errorf("read the metric %s: %w", name, err)
		}
		return value / float64(unit), nil
	}
}

// readGauges adds one reading to each gauge's series.
func readGauges(ctx context.Context, d *daemon, readings map[string]series) error {
	var h holdings
	if err := errors.Join(h.scrape(ctx, d.rig.client), h.readDescriptors(d.pid), h.readFiles(d.stateDir)); err != nil {
		return err
	}
	for _, gauge := range soakGauges {
		value, err := gauge.read(&h)
		if err != nil {
			return err
		}
		readings[gauge.title] = append(readings[gauge.title], value)
	}
	return nil
}

func (h *holdings) scrape(ctx context.Context, client *http.Client) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, soakAPI+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	h.metrics = string(page)
	return err
}

var bpfID = regexp.MustCompile(`(?m)^(map|prog)_id:\s+(\d+)$`)

// readDescriptors passes over a descriptor that is closed while it is being read.
func (h *holdings) readDescriptors(pid int) error {
	all, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return err
	}
	for _, fd := range all {
		var protocol [32]byte
		if n, err := unix.Getxattr(fmt.Sprintf("/proc/%d/fd/%s", pid, fd.Name()), "system.sockprotoname", protocol[:]); err == nil && unix.ByteSliceToString(protocol[:n]) == "PACKET" {
			h.packetSockets++
		}
		info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%s", pid, fd.Name()))
		switch object := bpfID.FindStringSubmatch(string(info)); {
		case object == nil:
		case object[1] == "prog":
			h.programs++
		default:
			id, _ := strconv.ParseUint(object[2], 10, 32) // the pattern admits only digits
			h.maps, h.entries = h.maps+1, h.entries+keysIn(ebpf.MapID(id))
		}
	}
	f, err := footprintOf(pid)
	h.kernel = f.BPF
	return err
}

// keysIn counts the keys of a hash table. An array always has all of its keys, so it counts as empty.
func keysIn(id ebpf.MapID) int {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return 0
	}
	defer m.Close()
	if m.Type() == ebpf.Array || m.Type() == ebpf.PerCPUArray {
		return 0
	}
	// The walk starts again if its last key is deleted, so it may give a key twice.
	seen := map[string]bool{}
	key, _ := m.NextKeyBytes(nil)
	for steps := m.MaxEntries(); key != nil && steps > 0; steps-- {
		seen[string(key)] = true
		key, _ = m.NextKeyBytes(key)
	}
	return len(seen)
}

func (h *holdings) readFiles(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // it has just been renamed or deleted
		case err != nil:
			return err
		case !info.Mode().IsRegular():
		case filepath.Base(filepath.Dir(path)) == "trends":
			h.trends += model.Bytes(info.Size())
		default:
			h.otherFiles += model.Bytes(info.Size())
		}
		return nil
	})
}
