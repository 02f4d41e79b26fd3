package cgroupctl

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testbed"
)

// direct reads or overwrites the start of a file in blocks of 64 KiB, past the page cache.
func direct(verb, path string, blocks int) error {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	transfer := file.Read
	if verb == "write-direct" {
		transfer = file.Write
	}
	block, err := unix.Mmap(-1, 0, 64<<10, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	for ; blocks > 0 && err == nil; blocks-- {
		_, err = transfer(block)
	}
	return err
}

// testDisk returns a file of at least 4 MiB that may be overwritten, and its device.
func testDisk(t *testing.T) (string, model.Device) {
	if path := os.Getenv("CGROUPCTL_TEST_DISK"); path != "" {
		var node unix.Stat_t
		check(t, unix.Stat(path, &node))
		return path, model.Device(fmt.Sprintf("%d:%d", unix.Major(node.Rdev), unix.Minor(node.Rdev)))
	}
	dir, err := testbed.DiskDir()
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	path := filepath.Join(dir, "data")
	check(t, testbed.ColdFile(path, 4*model.MiB))
	device, err := testbed.DeviceOf(path)
	check(t, err)
	return path, device
}

func diskLimit(device model.Device, limit model.IO) model.Limits {
	return model.Limits{Disk: model.NewDiskLimits(map[model.Device]model.IO{device: limit})}
}

func TestDiskLimitsBindAndTrafficIsCounted(t *testing.T) {
	c := newContainer(t)
	path, device := testDisk(t)
	for _, test := range []struct {
		verb  string
		limit model.IO
	}{
		{"read-direct", model.IO{ReadBytes: 8 * model.MiB}},
		{"write-direct", model.IO{WriteBytes: 8 * model.MiB}},
		{"read-direct", model.IO{Reads: 128, WriteBytes: model.GiB}},
		{"write-direct", model.IO{Writes: 128, Reads: 1 << 20}},
	} {
		c.set(model.KnobDisk, diskLimit(device, test.limit))
		before, err := c.Disk(true)
		check(t, err)
		c.do("%s 64 %s", test.verb, path)
		after, err := c.Disk(true)
		check(t, err)
		// Each limit allows the 4 MiB in half a second, less the first slice. A busy machine can only make it slower.
		if took := after.Time.Sub(before.Time); took < 250*time.Millisecond {
			t.Errorf("%s under %+v took %v", test.verb, test.limit, took)
		}
		minus := func(a, b int64) int64 { return a - b }
		got := after.Devices[device].Combine(before.Devices[device], minus)
		bytes, operations := got.ReadBytes, got.Reads
		if test.verb == "write-direct" {
			bytes, operations = got.WriteBytes, got.Writes
		}
		if bytes < 4*model.MiB || operations < 64 {
			t.Errorf("%s was counted as %+v", test.verb, got)
		}
		if own := after.Processes.Or(model.IO{}).Combine(before.Processes.Or(model.IO{}), minus); !c.host.v2 && own.Bytes() < 4*model.MiB {
			t.Errorf("the processes counted %s as %+v", test.verb, own)
		}
	}
	c.set(model.KnobDisk, model.Limits{})

	// A device that has been unplugged must not keep the others from being restored.
	check(t, c.Write(model.KnobDisk, diskLimit("4000:7", model.IO{Reads: 10})))
	if _, err := c.host.Disks(); err != nil {
		t.Error(err)
	}
}

func TestDiskTablesAreParsed(t *testing.T) {
	stat := "8:16 253:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0\n8:0 rbytes=0 wbytes=0 rios=0 wios=0\n"
	if got, want := parseKeyedIO(stat, "rbytes", "wbytes", "rios", "wios"), (map[model.Device]model.IO{"253:0": {ReadBytes: 10, WriteBytes: 20, Reads: 1, Writes: 2}}); !maps.Equal(got, want) {
		t.Errorf("io.stat reads as %v", got)
	}
	table := "   7  0 loop0 0 0 0 0 0 0 0 0 0 0 0\n 259  0 nvme0n1 100 1 2 30 50 3 4 12 0 25 63 0 0\nshort\n"
	want := map[model.Device]model.DeviceSample{"259:0": {Operations: 150, Waited: 42 * time.Millisecond, Busy: 25 * time.Millisecond}}
	if got := parseDiskstats([]byte(table)); !maps.Equal(got, want) {
		t.Errorf("diskstats reads as %v", got)
	}
}

func BenchmarkGroupDisk(b *testing.B) {
	c := newContainer(b)
	for _, processes := range []bool{false, true} {
		b.Run(fmt.Sprint("processes=", processes), func(b *testing.B) {
			for b.Loop() {
				_, err := c.Disk(processes)
				check(b, err)
			}
		})
	}
}
