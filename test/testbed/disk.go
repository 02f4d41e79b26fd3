package testbed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"trimtab/model"
)

// DeviceOf returns the whole block device that holds a file.
func DeviceOf(path string) (model.Device, error) {
	var file unix.Stat_t
	if err := unix.Stat(path, &file); err != nil {
		return "", fmt.Errorf("find the disk of %s: %w", path, err)
	}
	dir, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev)))
	if err != nil {
		return "", fmt.Errorf("%s is on no block device: %w", path, err)
	}
	if _, err := os.Stat(filepath.Join(dir, "partition")); err == nil {
		dir = filepath.Dir(dir)
	}
	numbers, err := os.ReadFile(filepath.Join(dir, "dev"))
	return model.Device(strings.TrimSpace(string(numbers))), err
}

// CapDisk limits the container's reads and its writes on a device, in bytes a second.
func (c *Container) CapDisk(device model.Device, rate model.Bytes) error {
	write := func(name, format string) error {
		path, err := c.CgroupFile(name)
		if err != nil {
			return err
		}
		return os.WriteFile(path, fmt.Appendf(nil, format, device, int64(rate)), 0)
	}
	if (&cgroupReader{container: c}).optional("cpu.max") != "" {
		return write("io.max", "%s rbps=%d wbps=%[2]d")
	}
	return errors.Join(write("blkio.throttle.read_bps_device", "%s %d"), write("blkio.throttle.write_bps_device", "%s %d"))
}

// DiskLimits returns the text of the container's I/O limit files, which is blank if it has no limit.
func (c *Container) DiskLimits() (string, error) {
	r, text := cgroupReader{container: c}, ""
	for _, name := range []string{"io.max", "blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device", "blkio.throttle.read_iops_device", "blkio.throttle.write_iops_device"} {
		text += r.optional(name) + "\n"
	}
	return text, r.err
}
