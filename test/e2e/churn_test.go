package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

func (d *daemon) descriptors() (files, sockets int) {
	for _, target := range d.openFiles() {
		if strings.HasPrefix(target, "socket:") {
			sockets++
		} else {
			files++
		}
	}
	return files, sockets
}

func TestChurnLeaksNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up()
	// One container comes and goes first, for whatever is opened once on demand.
	h.run("first", everyKnob, "idle").fullyManaged()
	h.docker("rm", "--force", "first")
	d.ticks()
	files, sockets := d.descriptors()

	// A pause holds the agent off until each container is watched, so that each
	// can be killed between its first write and its last.
	h.trimtab("pause", "--state-dir", h.stateDir)
	h.eventually("the pause is in force", func() error { p := d.status().Pauses; return unless(len(p) > 0, p) })
	doomed, remove := map[*container]func() int{}, []string{"rm", "--force"}
	for i := range 10 {
		c := h.run(fmt.Sprint("brief", i), everyKnob+[]string{" --restart=always", " --rm", ""}[i%3], "idle")
		doomed[c] = watchWrites(c)
		if i%3 == 0 {
			remove = append(remove, c.Name)
		}
	}
	h.trimtab("resume", "--state-dir", h.stateDir)
	for deadline := time.Now().Add(patience); len(doomed) > 0; time.Sleep(100 * time.Microsecond) {
		for c, writes := range doomed {
			if writes() > 0 {
				h.must(syscall.Kill(c.PID, syscall.SIGKILL))
				delete(doomed, c)
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d containers were never written to", len(doomed))
		}
	}
	h.eventually("a container has restarted", func() error {
		return mentions(h.docker("inspect", "--format={{.RestartCount}} {{.State.Status}}", "brief0"), "1 running")
	})
	h.docker(remove...)

	h.eventually("the journal is empty", h.journalIsEmpty)
	h.eventually("the descriptors are closed", func() error {
		const idleConnections = 4
		f, s := d.descriptors()
		return unless(f > 0 && f <= files && s <= sockets+idleConnections, fmt.Sprintf("%d files and %d sockets, up from %d and %d", f, s, files, sockets))
	})
	h.eventually("metrics forget them, and status has them only as failures", func() error {
		// A SIGKILL passes for an OOM kill if another test has one at that moment.
		left := slices.DeleteFunc(d.status().Containers, func(c api.Container) bool {
			return c.Has(model.ProblemDown) || c.State == model.StateStopped && c.Has(model.ProblemOOMKill)
		})
		return unless(len(left) == 0 && d.metric("limit", "brief") == 0, left)
	})

	web := h.run("web", everyKnob, "idle")
	web.fullyManaged()
	web = web.restart()
	web.fullyManaged()
	d.stop(syscall.SIGTERM)
	h.must(web.isAsItWas(h.run("twin", everyKnob, "idle").settings()))
	h.must(h.journalIsEmpty())
}
