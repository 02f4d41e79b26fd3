package view

import (
	"cmp"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// Containers describes those that run or should run, in order of service and name.
func Containers(snap *state.Snapshot) []api.Container {
	containers := []api.Container{}
	for _, c := range instancesOf(snap) {
		containers = append(containers, describeContainer(snap, c.node.Node, c.ContainerReport, c.State))
	}
	slices.SortStableFunc(containers, func(a, b api.Container) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Name, b.Name))
	})
	return containers
}

func describeContainer(snap *state.Snapshot, node string, c model.ContainerReport, runState model.RunState) api.Container {
	d := api.Container{
		ID: c.ID, Name: c.Name, Node: node, Service: c.Service, ShortName: c.ShortName,
		Managed: c.Managed, Paused: c.Paused, Class: c.Labels.Class, State: runState,
		CPU:      cpuOf(&c),
		Memory:   memoryOf(&c),
		Pinned:   api.List(slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Pinned, c.Pin.Knobs()))))),
		Problems: api.List(c.Problems),
	}
	if runState == model.StateRunning {
		m, traffic := snap.Services[c.Service], snap.Traffic[c.ID]
		if traffic.Untimed != "" && m.Source == slo.Wire && !m.Misses(m.MeasuredAt) && !m.Failing() {
			// The other replicas' packets do not show that this one is inside its SLO.
			m.Measurement = slo.Measurement{Spans: m.Spans, Untimed: traffic.Untimed}
		}
		d.Latency, d.Traffic = describeLatency(m), describeTraffic(traffic)
		if m.SLO.Known() && !m.Observed.Known() && !m.Failing() {
			d.NotMeasured = diagnose.WhyUnmeasured(&c, m.Measurement, snap.Strays)
		} else if !d.Traffic.Known() && traffic.Untimed != slo.OwnContainer {
			d.NotMeasured = traffic.Untimed
		}
	}
	if c.Disk.Wait.Known() || c.DiskCapped {
		d.Disk = &api.Disk{DiskUse: c.Disk, Limits: c.Limits.Disk.ByDevice(), Capped: c.DiskCapped}
	}
	if usage, known := c.Usage.Get(); known {
		d.Throttled = model.Some(usage.Throttled)
	}
	return d
}

func cpuOf(c *model.ContainerReport) api.Resource[model.Cores] {
	r := api.Resource[model.Cores]{Limit: c.Limits.CPU, Declared: c.Declared.CPU}
	if usage, known := c.Usage.Get(); known {
		r.Used = model.Some(usage.CPU)
	}
	return r
}

func memoryOf(c *model.ContainerReport) api.Resource[model.Bytes] {
	r := api.Resource[model.Bytes]{Limit: c.Limits.Memory, Declared: c.Declared.Memory}
	if usage, known := c.Usage.Get(); known {
		r.Used = model.Some(usage.Memory)
	}
	return r
}

func milliseconds(d time.Duration) model.Optional[float64] {
	return model.Some(float64(d.Microseconds()) / 1000)
}

func describeTraffic(t slo.Traffic) model.Optional[api.Traffic] {
	if t.Source == "" {
		return model.Optional[api.Traffic]{}
	}
	d := api.Traffic{Source: t.Source, Rate: t.Rate, ErrorRate: t.ErrorRate()}
	if t.P50.Known() {
		d.P50MS, d.P99MS = milliseconds(t.P50.Or(0)), milliseconds(t.P99.Or(0))
	}
	return model.Some(d)
}

func describeLatency(m state.Service) model.Optional[api.Latency] {
	d := api.Latency{Percentile: m.MeasuredAt.Percentile(), Requests: m.Total, Spans: m.Spans, ErrorRate: m.ErrorRate()}
	if m.Source != "" {
		d.Source = model.Some(m.Source)
	} else if m.Share.Known() {
		d.Source = model.Some(slo.Spans)
	}
	if observed, known := m.Observed.Get(); known {
		d.ObservedMS = milliseconds(observed)
	}
	if m.SLO.Known() {
		d.TargetMS = milliseconds(m.MeasuredAt.Target)
	}
	if l, known := m.Latency().Get(); known {
		d.Percentile, d.ObservedMS, d.TargetMS = l.SLO.Percentile(), milliseconds(l.Observed), milliseconds(l.SLO.Target)
		d.Slack, d.ShareOf = model.Some(l.Slack()), l.ShareOf
	}
	if !d.ObservedMS.Known() && !d.TargetMS.Known() && !m.Failing() {
		return model.Optional[api.Latency]{}
	}
	return model.Some(d)
}
