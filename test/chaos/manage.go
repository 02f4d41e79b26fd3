package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/test/testbed"
)

// The campaign sets one label of one service with `trimtab manage`. A bandwidth limit suits, since the kernel shows it exactly.
const managedService, managedLabel = "chaos_pinned", "trimtab.net.egress"

func (c *campaign) manage(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	return c.setEgress(ctx, n, pick(dice, "", "3mbit", "4mbit", "5mbit", "6mbit", "7mbit"))
}

// setEgress unsets the label if the rate is empty.
func (c *campaign) setEgress(ctx context.Context, n *testbed.Node, rate string) error {
	edit := managedLabel + "=" + rate
	if rate == "" {
		edit = "--unset=" + managedLabel
	}
	_, err := n.Trimtab(ctx, "manage", managedService, edit)
	if err == nil {
		c.egress = nil
	}
	c.egress = append(c.egress, rate) // one that failed may have been made all the same
	return err
}

// egressHolds demands the last acknowledged value of the label, in the status and in every task's traffic control.
func (c *campaign) egressHolds(ctx context.Context) error {
	status, err := ask[api.Status](ctx, c, api.PathStatus)
	if err != nil {
		return err
	}
	var rate string
	for _, service := range status.Labels {
		for _, label := range service.Labels {
			if service.Service == managedService && label.Key == managedLabel {
				rate = label.Value
			}
		}
	}
	if !slices.Contains(c.egress, rate) {
		return fmt.Errorf("%s is %q, and should be one of %q", managedLabel, rate, c.egress)
	}
	for _, n := range c.Nodes {
		for _, s := range c.checker.running(n, managedService) {
			classes, err := n.Shell(ctx, fmt.Sprintf("nsenter --net --target %d tc class show dev eth0", s.PID))
			if shaped := strings.Contains(strings.ToLower(classes), " rate "+rate); err != nil || shaped != (rate != "") {
				return fmt.Errorf("%s is %q, and the task on %s has the classes %q", managedLabel, rate, n.Hostname, classes)
			}
		}
	}
	return nil
}
