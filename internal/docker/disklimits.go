package docker

import (
	"fmt"

	"github.com/docker/docker/api/types/blkiodev"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// diskLimits returns what flags such as --device-read-bps declare. It is unknown if a device's path cannot be found from here.
func diskLimits(r container.Resources) model.Optional[model.DiskLimits] {
	limits, known := map[model.Device]model.IO{}, true
	add := func(throttles []*blkiodev.ThrottleDevice, limit func(rate int64) model.IO) {
		for _, t := range throttles {
			// An agent in a container sees the host's devices through the host's first process.
			var node unix.Stat_t
			if unix.Stat(t.Path, &node) != nil && unix.Stat("/proc/1/root"+t.Path, &node) != nil {
				known = false
				continue
			}
			device := model.Device(fmt.Sprintf("%d:%d", unix.Major(node.Rdev), unix.Minor(node.Rdev)))
			limits[device] = limits[device].Plus(limit(int64(t.Rate)))
		}
	}
	add(r.BlkioDeviceReadBps, func(rate int64) model.IO { return model.IO{ReadBytes: model.Bytes(rate)} })
	add(r.BlkioDeviceWriteBps, func(rate int64) model.IO { return model.IO{WriteBytes: model.Bytes(rate)} })
	add(r.BlkioDeviceReadIOps, func(rate int64) model.IO { return model.IO{Reads: rate} })
	add(r.BlkioDeviceWriteIOps, func(rate int64) model.IO { return model.IO{Writes: rate} })
	if !known {
		return model.Optional[model.DiskLimits]{}
	}
	return model.Some(model.NewDiskLimits(limits))
}
