package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"trimtab/test/testbed"
)

// mostEvidence bounds the disk space and the time that one Swarm's violations take.
const mostEvidence = 20

// inquiry prints what Trimtab and Docker say on a node. Any part of it may hang, as under a partition.
const inquiry = `ask() { echo; echo "== $*"; timeout 5 "$@" 2>&1 || true; }
for command in status incidents history plan; do ask "$1" $command --format json --config=; done
ask docker ps --all --no-trunc
ask docker node ls
ask docker stack ps --no-trunc chaos
ask docker config inspect trimtab-state
ask iptables -w -S`

// logsOf returns what has been logged on a node, by the name of its writer.
func logsOf(n *testbed.Node) map[string]string {
	logs := map[string]string{}
	for role, p := range map[string]*testbed.Process{"agent": n.Agent, "coordinator": n.Coordinator, "gateway": n.Gateway} {
		if p != nil {
			logs[role] = p.Log()
		}
	}
	return logs
}

// The race detector's report may begin in the middle of another line, and so may the HTTP server's of a panic.
var crash = regexp.MustCompile(`(?m)(^panic:|^fatal error:|http: panic serving|DATA RACE).*`)

// checkLogs looks for crashes, which the restarts would hide, for data races and for secrets. It saves the logs so far.
func (c *campaign) checkLogs() {
	for _, n := range c.Nodes {
		for role, text := range logsOf(n) {
			if line := crash.FindString(text); line != "" {
				c.checker.violate("crash", "the "+role+" on "+n.Hostname, line)
			}
			c.checkSecrets("the log of the "+role+" on "+n.Hostname, text)
			c.write(n.Hostname+"-"+role+".log", text)
		}
	}
}

// keepNewEvidence saves the state of the cluster, if a rule has been broken since the last call.
func (c *campaign) keepNewEvidence(ctx context.Context) {
	if found := c.checker.violations(); len(found) > c.documented && c.documented < mostEvidence {
		c.keepEvidence(ctx, fmt.Sprint("violation-", c.documented+1), strings.Join(found[c.documented:], "\n"))
		c.documented = len(found)
	}
}

// keepEvidence saves what the daemons' logs cannot tell later.
func (c *campaign) keepEvidence(ctx context.Context, name, reason string) {
	if c.dir == "" {
		return
	}
	var faults []string
	for _, h := range c.healings {
		faults = append(faults, h.name)
	}
	c.write(name+"/reason.txt", fmt.Sprintf("%s, after fault %d, with these not yet healed: %q\n%s\n", time.Now().Format(time.RFC3339), sum(c.landed), faults, reason))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var nodes sync.WaitGroup
	for _, n := range c.Nodes {
		nodes.Go(func() {
			prefix := name + "/" + n.Hostname
			answers, err := n.Shell(ctx, inquiry)
			for _, s := range c.checker.running(n, "") {
				k, _ := s.kernel()
				answers += fmt.Sprintf("\n== the cgroup of %s\n%+v\n", s.Name, k)
			}
			c.write(prefix+".txt", fmt.Sprintln(answers, err))
			c.write(prefix+"-dockerd.log", n.Log())
			// A file that changes meanwhile makes tar fail, and the rest is saved all the same.
			archive, _ := n.Shell(ctx, `tar -C "$TRIMTAB_STATE_DIR" --exclude=filler --exclude='*.token' -czf - . 2>/dev/null`)
			c.write(prefix+"-state.tar.gz", archive)
		})
	}
	nodes.Wait()
	c.log.Info("kept evidence", "path", filepath.Join(c.dir, name))
}

// write saves a file in this Swarm's directory, if there is one. The campaign goes on without a file that it cannot write.
func (c *campaign) write(name, text string) {
	if c.dir == "" {
		return
	}
	path := filepath.Join(c.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		c.log.Warn("could not save a file", "error", err)
	}
}

// reportProgress logs how far the campaign is, and saves its summary so far.
func (c *campaign) reportProgress() {
	o := c.outcome()
	took := time.Since(o.began)
	left := took * time.Duration(c.faults-o.landed()) / time.Duration(max(o.landed(), 1))
	c.log.Info("progress", "faults", o.landed(), "of", c.faults, "violations", len(o.violations), "took", took.Round(time.Second), "left", left.Round(time.Minute))
	if c.logs == "" {
		return
	}
	if err := o.save(c.logs); err != nil {
		c.log.Warn("could not save the summary", "error", err)
	}
}
