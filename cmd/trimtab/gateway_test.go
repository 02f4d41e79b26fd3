package main

import (
	"fmt"
	"strings"
	"testing"

	"trimtab/model/vmlp"
)

func TestGatewayOptionsThatDisagreeAreRefused(t *testing.T) {
	s := newShell(t)
	for line, says := range map[string]string{
		"--routes platinum=/buy":    `"platinum"`,
		"--classes gold=0":          "weight of gold",
		"--trusted-clients traefik": "addresses or networks",
		"--gateway-listen off":      "nothing to run",
		"--gateway-with window":     "stretch or all",
	} {
		s.expect("gateway "+line, 2, says)
	}
	s.expect("gateway --gateway-cert DIR/none.pem", 2, "--gateway-cert")
}

func TestTheGatewayHasOnlyTheMechanismsThatAreAskedFor(t *testing.T) {
	p := process{lookupEnv: func(string) (string, bool) { return "", false }}
	for line, off := range map[string]string{
		"":                          "[reorder timelines delay-slot stretch]",
		"--gateway-without reorder": "[reorder timelines delay-slot stretch]",
		"--gateway-with ALL":        "[]",
		"--gateway-with timelines":  "[reorder delay-slot stretch]",
		"--gateway-with stretch":    "[reorder delay-slot]",
		"--gateway-with reorder --gateway-with delay-slot":       "[stretch]",
		"--gateway-with all --gateway-without reorder,stretch":   "[reorder stretch]",
		"--gateway-with all --gateway-without timelines":         "[timelines delay-slot stretch]",
		"--gateway-with delay-slot --gateway-without delay-slot": "[reorder timelines delay-slot stretch]",
	} {
		o, _, err := p.loadDaemon(t.Context(), strings.Fields("gateway --config= "+line))
		must(t, err)
		if got := fmt.Sprint(vmlp.Off(o.Gateway.With, o.Gateway.Without)); got != off {
			t.Errorf("%q leaves off %s, want %s", line, got, off)
		}
	}
}
