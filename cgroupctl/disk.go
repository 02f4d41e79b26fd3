package cgroupctl

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"trimtab/model"
)

// maxIOProcesses bounds the processes of one container whose /proc/PID/io is read.
const maxIOProcesses = 128

// Disks reads the counters of the host's whole block devices. Partitions are left out, since cgroups
// neither count nor limit them.
func (h *Host) Disks() (map[model.Device]model.DeviceSample, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	table, err := h.reader.readIfPresent(h.diskstats)
	if err != nil {
		return nil, fmt.Errorf("sample the host's disks: %w", err)
	}
	disks := parseDiskstats(table)
	maps.DeleteFunc(disks, func(device model.Device, _ model.DeviceSample) bool {
		return exists("/sys/dev/block/"+string(device), "partition")
	})
	return disks, nil
}

// parseDiskstats leaves out the devices that have never been used.
func parseDiskstats(table []byte) map[model.Device]model.DeviceSample {
	const reads, readTime, writes, writeTime, busyTime = 3, 6, 7, 10, 12
	disks := map[model.Device]model.DeviceSample{}
	for line := range bytes.Lines(table) {
		f := bytes.Fields(line)
		if len(f) <= busyTime {
			continue
		}
		if operations := column(f[reads], 0) + column(f[writes], 0); operations > 0 {
			disks[model.Device(string(f[0])+":"+string(f[1]))] = model.DeviceSample{
				Operations: operations,
				Waited:     time.Duration(column(f[readTime], 0)+column(f[writeTime], 0)) * time.Millisecond,
				Busy:       time.Duration(column(f[busyTime], 0)) * time.Millisecond,
			}
		}
	}
	return disks
}

// Disk reads the group's disk counters. With processes set, it also reads those of
// each process on v1, which costs several times as much as the rest.
func (g *Group) Disk(processes bool) (model.DiskSample, error) {
	s, err := g.readDisk(processes)
	if err != nil {
		return model.DiskSample{}, fmt.Errorf("sample the disk traffic of %.12s: %w", g.name, err)
	}
	return s, nil
}

func (g *Group) readDisk(processes bool) (model.DiskSample, error) {
	s, sample := &g.sampler, model.DiskSample{Time: time.Now(), Devices: map[model.Device]model.IO{}}
	text, err := s.readIfPresent(s.ioBytes)
	if err != nil {
		return sample, err
	}
	if s.v2 {
		sample.Devices = parseKeyedIO(string(text), "rbytes", "wbytes", "rios", "wios")
	} else {
		eachBlkioCount(text, sample.Devices, func(io *model.IO, read, written int64) {
			io.ReadBytes, io.WriteBytes = io.ReadBytes+model.Bytes(read), io.WriteBytes+model.Bytes(written)
		})
	}
	if !s.v2 && len(sample.Devices) > 0 {
		if text, err = s.readIfPresent(s.ioOperations); err != nil {
			return sample, err
		}
		eachBlkioCount(text, sample.Devices, func(io *model.IO, read, written int64) {
			io.Reads, io.Writes = io.Reads+read, io.Writes+written
		})
	}
	if processes && !s.v2 {
		sample.Processes = g.processIO()
	}
	sample.Stall, err = s.stall(s.ioStall)
	return sample, err
}

// eachBlkioCount reads v1's lines such as "254:0 Read 4096", and has add put each into its device's total.
func eachBlkioCount(text []byte, devices map[model.Device]model.IO, add func(io *model.IO, read, written int64)) {
	for line := range bytes.Lines(text) {
		device, count, _ := bytes.Cut(line, []byte(" "))
		if read, written := field(count, "Read"), field(count, "Write"); read+written > 0 {
			io := devices[model.Device(device)]
			add(&io, read, written)
			devices[model.Device(device)] = io
		}
	}
}

// parseKeyedIO reads v2's lines such as "254:0 rbps=4096 wbps=max", given the keys of IO's fields. "max" reads as zero.
func parseKeyedIO(text, readBytes, writeBytes, reads, writes string) map[model.Device]model.IO {
	devices := map[model.Device]model.IO{}
	for line := range strings.Lines(text) {
		var device model.Device
		var io model.IO
		for word := range strings.FieldsSeq(line) {
			key, value, keyed := strings.Cut(word, "=")
			switch n, _ := strconv.ParseInt(value, 10, 64); {
			case !keyed: // some kernels put a device with no counts on the line of the next
				device = model.Device(word)
			case key == readBytes:
				io.ReadBytes = model.Bytes(n)
			case key == writeBytes:
				io.WriteBytes = model.Bytes(n)
			case key == reads:
				io.Reads = n
			case key == writes:
				io.Writes = n
			}
		}
		if io != (model.IO{}) {
			devices[device] = io
		}
	}
	return devices
}

// processIO sums /proc/PID/io. The sum survives a process's exit, since its parent inherits its counts.
func (g *Group) processIO() (total model.Optional[model.IO]) {
	list, _ := g.dir(cpuacct).read("cgroup.procs") // with no list the total stays unknown
	pids := strings.Fields(list)
	for _, pid := range pids[:min(len(pids), maxIOProcesses)] {
		if text, err := os.ReadFile("/proc/" + pid + "/io"); err == nil {
			io := model.IO{ReadBytes: model.Bytes(field(text, "read_bytes:")), WriteBytes: model.Bytes(field(text, "write_bytes:"))}
			total = model.Some(total.Or(model.IO{}).Plus(io))
		}
	}
	return total
}

// throttleFiles names cgroup v1's files of I/O limits, in the order of throttleValues.
func throttleFiles() [4]string {
	const prefix = "blkio.throttle."
	return [4]string{prefix + "read_bps_device", prefix + "write_bps_device", prefix + "read_iops_device", prefix + "write_iops_device"}
}

func throttleValues(l model.IO) [4]int64 {
	return [4]int64{int64(l.ReadBytes), int64(l.WriteBytes), l.Reads, l.Writes}
}

func (g *Group) readDiskLimits() (model.DiskLimits, error) {
	if g.host.v2 {
		text, err := g.dir(blkio).read("io.max")
		return model.NewDiskLimits(parseKeyedIO(text, "rbps", "wbps", "riops", "wiops")), err
	}
	limits := map[model.Device]model.IO{}
	for i, name := range throttleFiles() {
		text, err := g.dir(blkio).read(name)
		if err != nil {
			return "", err
		}
		for line := range strings.Lines(text) {
			device, value, _ := strings.Cut(line, " ")
			v := throttleValues(limits[model.Device(device)])
			v[i] = column([]byte(value), 0)
			limits[model.Device(device)] = model.IO{ReadBytes: model.Bytes(v[0]), WriteBytes: model.Bytes(v[1]), Reads: v[2], Writes: v[3]}
		}
	}
	return model.NewDiskLimits(limits), nil
}

// writeDiskLimits sets the I/O limits, and lifts those of any device that the new limits leave out. It skips a device
// that has been removed.
func (g *Group) writeDiskLimits(to model.DiskLimits) error {
	found, err := g.readDiskLimits()
	if err != nil {
		return err
	}
	have, want := found.ByDevice(), to.ByDevice()
	devices := slices.AppendSeq(slices.Collect(maps.Keys(have)), maps.Keys(want))
	slices.Sort(devices)
	for _, device := range slices.Compact(devices) {
		// The kernel answers ENODEV both for a missing device and for a cgroup that is gone.
		if have[device] != want[device] && exists("/sys/dev/block", string(device)) {
			err = cmp.Or(err, g.writeDeviceLimit(device, throttleValues(have[device]), throttleValues(want[device])))
		}
	}
	return err
}

func (g *Group) writeDeviceLimit(device model.Device, from, to [4]int64) error {
	if g.host.v2 {
		line := string(device)
		for i, key := range []string{"rbps", "wbps", "riops", "wiops"} {
			value := "max"
			if to[i] > 0 {
				value = strconv.FormatInt(to[i], 10)
			}
			line += " " + key + "=" + value
		}
		return g.dir(blkio).write("io.max", line)
	}
	for i, name := range throttleFiles() {
		if from[i] == to[i] {
			continue
		}
		if err := g.dir(blkio).write(name, fmt.Sprintf("%s %d", device, to[i])); err != nil {
			return err
		}
	}
	return nil
}
