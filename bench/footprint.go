package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"trimtab/model"
)

// footprint is the memory that a process costs its host.
type footprint struct {
	PeakRSS model.Bytes `json:"peak_rss"`
	// BPF is what the kernel holds for the eBPF maps and programs that the process has open.
	BPF model.Bytes `json:"bpf"`
}

func (f footprint) total() model.Bytes { return f.PeakRSS + f.BPF }

var (
	bpfObject = regexp.MustCompile(`(?m)^(map|prog)_id:\s+\d+$`)
	bpfBytes  = regexp.MustCompile(`(?m)^memlock:\s+(\d+)$`)
)

func footprintOf(pid int) (f footprint, err error) {
	if f.PeakRSS, err = peakResident(pid); err != nil {
		return f, err
	}
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	counted := map[string]bool{}
	for _, file := range files {
		info, _ := os.ReadFile(file) // a descriptor that has been closed holds nothing
		object, size := string(bpfObject.Find(info)), bpfBytes.FindSubmatch(info)
		if size == nil || counted[object] {
			continue
		}
		counted[object] = true
		n, _ := strconv.ParseInt(string(size[1]), 10, 64) // the pattern admits only digits
		f.BPF += model.Bytes(n)
	}
	return f, err
}
