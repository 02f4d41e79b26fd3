package cgroupctl

import (
	"slices"
	"strings"
)

// setting is the content of a cgroup file that Trimtab never changes, but that
// systemd resets to its own idea whenever it applies a scope's properties.
// `docker run --blkio-weight`, for example, does not reach systemd.
type setting struct {
	dir        *dir
	name, text string
}

// settingFiles lists such files by controller. A default comes before the file
// of weights by device, since writing the default clears those. systemd leaves
// throttles by device alone, unless it set them itself.
func (h *Host) settingFiles() map[controller][]string {
	if h.v2 {
		return map[controller][]string{unified: {
			"io.weight", "io.bfq.weight", "pids.max", "cpuset.mems",
			"memory.min", "memory.low", "memory.high", "memory.oom.group", "memory.zswap.max", "memory.zswap.writeback",
		}}
	}
	return map[controller][]string{
		blkio:   {"blkio.weight", "blkio.weight_device", "blkio.bfq.weight", "blkio.bfq.weight_device"},
		devices: {deviceList},
		pids:    {"pids.max"},
	}
}

const deviceList = "devices.list"

// readSettings leaves out the files that this kernel lacks.
func (g *Group) readSettings() (settings []setting) {
	for c, names := range g.host.settingFiles() {
		for _, name := range names {
			if text, err := g.dirs[c].read(name); err == nil {
				settings = append(settings, setting{g.dirs[c], name, text})
			}
		}
	}
	return settings
}

// putBack writes the lines that the file has lost. The kernel takes one line a write.
func (s setting) putBack() {
	target := s.name
	if target == deviceList {
		target = "devices.allow"
	}
	for line := range strings.SplitSeq(s.text, "\n") {
		// The file is read each time, since writing one line can clear the next.
		if now, err := s.dir.read(s.name); err == nil && now != s.text && !slices.Contains(strings.Split(now, "\n"), line) {
			_ = s.dir.write(target, line) // the kernel held it a moment ago, so only a device or a cgroup that is gone refuses
		}
	}
}
