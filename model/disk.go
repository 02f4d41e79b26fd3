package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Device names a whole block device by its numbers, as in "254:0".
type Device string

// IO is an amount of disk traffic, or a rate of it per second. As a limit, a zero field is unlimited.
type IO struct {
	ReadBytes  Bytes `json:"read_bytes"`
	WriteBytes Bytes `json:"write_bytes"`
	// The operations are zero where the kernel counts only bytes.
	Reads  int64 `json:"reads"`
	Writes int64 `json:"writes"`
}

// Combine applies f to each field of io and the same field of other.
func (io IO) Combine(other IO, f func(a, b int64) int64) IO {
	return IO{
		Bytes(f(int64(io.ReadBytes), int64(other.ReadBytes))), Bytes(f(int64(io.WriteBytes), int64(other.WriteBytes))),
		f(io.Reads, other.Reads), f(io.Writes, other.Writes),
	}
}

// Plus adds two amounts.
func (io IO) Plus(other IO) IO { return io.Combine(other, func(a, b int64) int64 { return a + b }) }

// Bytes counts both directions.
func (io IO) Bytes() Bytes { return io.ReadBytes + io.WriteBytes }

// Load estimates the work that traffic gives a disk: its bytes, plus 32 KiB for each operation.
func (io IO) Load() Bytes { return io.Bytes() + Bytes(io.Reads+io.Writes)*32*KiB }

// Reaches reports whether any field of a rate is at 70% of the limit or more, and so is probably held back by it.
func (io IO) Reaches(limit IO) bool {
	return IO{} != io.Combine(limit, func(rate, most int64) int64 {
		if most > 0 && float64(rate) >= 0.7*float64(most) {
			return 1
		}
		return 0
	})
}

// DiskLimits holds a container's I/O limits, a line for each device, as in
// "254:0 rbps=1048576 wbps=0 riops=0 wiops=0". It is canonical text, so that Limits can be compared.
type DiskLimits string

const diskLimitLine = "%s rbps=%d wbps=%d riops=%d wiops=%d\n"

// NewDiskLimits returns the canonical text of these limits. It leaves out the devices that have none.
func NewDiskLimits(byDevice map[Device]IO) DiskLimits {
	var text strings.Builder
	for _, device := range slices.Sorted(maps.Keys(byDevice)) {
		if l := byDevice[device]; l != (IO{}) {
			fmt.Fprintf(&text, diskLimitLine, device, l.ReadBytes, l.WriteBytes, l.Reads, l.Writes)
		}
	}
	return DiskLimits(text.String())
}

// ByDevice returns the limits in a map that the caller may change.
func (d DiskLimits) ByDevice() map[Device]IO {
	byDevice := map[Device]IO{}
	for line := range strings.Lines(string(d)) {
		var device Device
		var l IO
		if _, err := fmt.Sscanf(line, diskLimitLine, &device, &l.ReadBytes, &l.WriteBytes, &l.Reads, &l.Writes); err == nil {
			byDevice[device] = l
		}
	}
	return byDevice
}

// String reads like "read 40 MiB/s, 900 writes/s on 254:0".
func (d DiskLimits) String() string {
	if d == "" {
		return "unlimited"
	}
	var devices []string
	byDevice := d.ByDevice()
	for _, device := range slices.Sorted(maps.Keys(byDevice)) {
		var parts []string
		l := byDevice[device]
		if l.ReadBytes > 0 && l.ReadBytes == l.WriteBytes {
			parts, l.ReadBytes, l.WriteBytes = append(parts, l.ReadBytes.String()+"/s each way"), 0, 0
		}
		if l.ReadBytes > 0 {
			parts = append(parts, fmt.Sprintf("read %v/s", l.ReadBytes))
		}
		if l.WriteBytes > 0 {
			parts = append(parts, fmt.Sprintf("write %v/s", l.WriteBytes))
		}
		if l.Reads > 0 {
			parts = append(parts, fmt.Sprintf("%d reads/s", l.Reads))
		}
		if l.Writes > 0 {
			parts = append(parts, fmt.Sprintf("%d writes/s", l.Writes))
		}
		devices = append(devices, fmt.Sprintf("%s on %s", strings.Join(parts, ", "), device))
	}
	return strings.Join(devices, " and ")
}

// DiskSample is one reading of a container's disk counters, which run from its start.
type DiskSample struct {
	Time    time.Time
	Devices map[Device]IO
	// Processes is what its processes read and wrote, on whichever device. It is read only on cgroup v1,
	// whose own counters miss buffered writes, and on newer kernels everything until the device's first limit.
	Processes Optional[IO]
	// Stall is the time for which some task waited for I/O.
	Stall Optional[time.Duration]
}

// DeviceSample is one reading of a device's counters, which run from boot.
type DeviceSample struct {
	Operations int64
	// Waited is summed over the operations. Busy is the time for which any was in flight.
	Waited, Busy time.Duration
}

// DiskUse is what a container did with disks in the last second.
type DiskUse struct {
	// Wait is the share of the time for which some task waited for I/O.
	Wait Optional[float64] `json:"wait"`
	// Devices holds the rate on each device that it used.
	Devices map[Device]IO `json:"devices,omitempty"`
}

// Total sums the rates on all devices.
func (u DiskUse) Total() (sum IO) {
	for _, rate := range u.Devices {
		sum = sum.Plus(rate)
	}
	return sum
}

// AtLimit reports whether the traffic on some device is held back by the container's own limit there.
func (u DiskUse) AtLimit(limits DiskLimits) bool {
	if limits == "" {
		return false
	}
	for device, limit := range limits.ByDevice() {
		if u.Devices[device].Reaches(limit) {
			return true
		}
	}
	return false
}
