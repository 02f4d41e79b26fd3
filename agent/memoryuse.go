package agent

import (
	"context"

	"trimtab/agent/journal"
	"trimtab/agent/statefile"
	"trimtab/cgroupctl"
	"trimtab/model"
)

// MemoryUse is what can be known of a container's memory with no daemon.
type MemoryUse struct {
	// ContainerReport has the container's names, its memory limits, and its use of memory.
	model.ContainerReport
	// Peak is the most unreclaimable memory that an agent has lately recorded for its service.
	Peak model.Bytes
}

// ReadMemoryUse asks Docker, the kernel and the state directory about the containers that
// an agent would manage. It changes nothing, and leaves out those whose cgroup it cannot read.
func ReadMemoryUse(ctx context.Context, stateDir string) ([]MemoryUse, error) {
	running, err := journal.RunningContainers(ctx)
	if err != nil {
		return nil, err
	}
	host, err := cgroupctl.NewHost()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	// If these files cannot be read, there are no peaks, and Docker's limits count as the declared ones.
	known, _ := statefile.Read[stateData](statePath(stateDir), stateVersion)
	j, _ := journal.Open(stateDir, runDir, nil)

	var all []MemoryUse
	for _, c := range running {
		use := MemoryUse{ContainerReport: model.ContainerReport{Name: c.Name, Service: c.Service, ShortName: c.ShortName, Declared: c.Declared}}
		labels, _ := model.ParseLabels(c.Labels.Overlay(known.Policy.For(c.Service).Labels), model.Declared{})
		if use.Managed = labels.Enable; !use.Managed || use.read(host, c) != nil {
			continue
		}
		if j != nil && j.Record(c.ID) != nil {
			use.Declared = j.Record(c.ID).Declared
		}
		if s := known.Services[c.Service]; s != nil && s.Peaks != nil {
			for _, day := range s.Peaks.Days {
				use.Peak = max(use.Peak, day.Unreclaimable)
			}
		}
		all = append(all, use)
	}
	return all, nil
}

func (use *MemoryUse) read(host *cgroupctl.Host, c model.Container) error {
	group, err := host.Open(c.PID, c.ID)
	if err != nil {
		return err
	}
	defer group.Close()
	if use.Limits, err = group.Read(model.KnobMemory); err != nil {
		return err
	}
	detail, err := group.Detail()
	use.Usage = model.Some(model.Usage{Memory: detail.WorkingSet, Unreclaimable: detail.Unreclaimable})
	return err
}
