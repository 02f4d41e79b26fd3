package sizing

import "trimtab/model"

// Of the quota of a throttled period, this share must show as use. The kernel
// hands it to CPUs in slices of 5 ms, so one of those may be missing besides.
const (
	spentShare             = 0.9
	quotaSlice model.Cores = 0.05
)

// Undercut reports whether the container is being throttled without using up
// the quota in Current, which suggests that the kernel holds a lower one.
func (c *Container) Undercut() bool {
	quota, limited := c.Current.CPU.Get()
	if !limited || c.cpu.ago(0).throttled == 0 {
		return false
	}
	// Ticks from before the last change ran under another quota.
	ticks := min(int(c.since(c.last.Time, model.KnobCPU)/Tick), c.cpu.added, second) - 1
	due, used := model.Cores(0), c.cpu.ago(0).use
	for i := range ticks {
		if c.cpu.ago(i).throttled > 0 {
			due += quota
		}
		// A period that ends in one tick began in the one before.
		if used += c.cpu.ago(i + 1).use; used+quotaSlice < spentShare*due {
			return true
		}
	}
	return false
}
