package main

import (
	"net/netip"
	"testing"
	"time"

	"trimtab/model"
)

func TestGraph(t *testing.T) {
	s := newShell(t)
	s.expect("graph", 0, "No calls were seen")
	s.expect("graph --format json", 0, `"edges": []`)

	report, db := shop(), netip.MustParseAddrPort("172.18.0.3:5432")
	caller, callee := &report.Containers[0], &report.Containers[1]
	callee.Addresses, report.Time = []model.Address{{IP: db.Addr()}}, time.Now()
	took := func(d time.Duration) model.Timings {
		return model.Timings{Succeeded: model.Histogram{{Duration: d, Count: 10}}}
	}
	report.Packets = []model.PacketReading{{Container: caller.ID, Service: caller.Service, Time: report.Time, Packets: model.Packets{
		Ports: []model.PortTimings{{Port: 80, Timings: took(40 * time.Millisecond)}},
		Calls: []model.CallTimings{{Peer: db, Timings: took(30 * time.Millisecond)}, {Peer: netip.MustParseAddrPort("[2001:db8::1]:443"), Timings: model.Timings{Refused: 3}}},
	}}}
	s.report(report)
	s.expect("graph", 0, caller.Service, callee.Service, "30 ms", "75%", "[2001:db8::1]:443", "100%")
	s.expect("graph --graph dot "+callee.ShortName, 0, `s0 [label="`+caller.Service+`"]`, "s0 -> s1", "p99 30 ms", "penwidth")
	s.expect("graph --graph mermaid", 0, "#91;2001#58;db8", "==>")
	s.expect("graph nothing", 1, "nothing")
}
