package placement

import (
	"slices"

	"trimtab/model"
)

// negligible is a share of a host's CPU that is too small to keep a node for.
const negligible = 0.01

// takesRequests reports whether a service is known to answer requests, as a proxy does. The work of other global services, such as
// one that ships logs, is taken to end with their node.
func (s *Service) takesRequests() bool {
	return len(s.Rules.HostPorts) > 0 || len(s.Endpoint.Ingress) > 0 || s.labels().SLO.Known()
}

// shiftGlobalLoad gives the staying tasks of each global service that takes requests the CPU demand of its leaving ones, until undo
// is called. It returns a service whose tasks then fill a host past the limit, if there is one.
func (p *packing) shiftGlobalLoad() (crowding *workload, undo func()) {
	type share struct {
		to   *host
		load *Load
	}
	var shares []share
	for _, t := range p.servingGlobals {
		staying := slices.DeleteFunc(slices.Clone(t.hosts), func(h *host) bool { return h.leaving })
		if len(staying) == 0 || len(staying) == len(t.hosts) {
			continue
		}
		extra := t.load.cpuTimes(model.Cores(len(t.hosts)-len(staying)) / model.Cores(len(staying)))
		for _, h := range staying {
			// A host that is already too full is no reason to keep another, unless it gains a noticeable share.
			before := h.need
			if h.carry(&extra, 1); h.need > max(p.limit+slop, before+negligible) {
				crowding = t
			}
			shares = append(shares, share{h, &extra})
		}
		p.work += len(t.hosts)
	}
	return crowding, func() {
		for _, s := range shares {
			s.to.carry(s.load, -1)
		}
	}
}
