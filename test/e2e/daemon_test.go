package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

const (
	apiURL   = "http://127.0.0.1:7380"
	spansURL = "http://127.0.0.1:9411/api/v2/spans"
)

// daemon is one run of `trimtab up`.
type daemon struct {
	*host
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// up starts the daemon and waits for its agent's first report.
func (h *host) up(flags ...string) *daemon {
	h.t.Helper()
	return h.launch(h.upCommand(flags...)).ready()
}

func (h *host) upCommand(flags ...string) *exec.Cmd {
	return h.Command(context.Background(), h.binary, append([]string{"up", "--state-dir", h.stateDir}, flags...)...)
}

func (h *host) launch(cmd *exec.Cmd) *daemon {
	h.t.Helper()
	d := &daemon{host: h, cmd: cmd, logFile: filepath.Join(h.t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(d.logFile)
	h.must(err)
	defer log.Close()
	cmd.Stderr = log
	h.must(cmd.Start())
	go func() {
		_ = cmd.Wait() // stop reads the status
		close(d.exited)
	}()
	h.t.Cleanup(func() {
		d.kill()
		if h.t.Failed() {
			text := d.log()
			h.t.Logf("the end of the daemon's log:\n%s", text[max(len(text)-6000, 0):])
		}
	})
	return d
}

func (d *daemon) ready() *daemon {
	d.t.Helper()
	d.eventually("the daemon is up", func() error {
		select {
		case <-d.exited:
			d.t.Fatalf("the daemon ended: %v", d.cmd.ProcessState)
		default:
		}
		if _, err := d.get(apiURL + "/healthz"); err != nil {
			return err
		}
		// In a reload, the old API may close between the two requests.
		body, err := d.get(apiURL + api.PathStatus)
		if err != nil {
			return err
		}
		var status api.Status
		d.must(json.Unmarshal([]byte(body), &status))
		return unless(len(status.Nodes) == 1, status.Nodes)
	})
	return d
}

func (d *daemon) log() string {
	text, err := os.ReadFile(d.logFile)
	d.must(err)
	return string(text)
}

// logs waits until the log, which is written from a queue, holds all the words.
func (d *daemon) logs(words ...string) {
	d.t.Helper()
	d.eventually("the log says so", func() error { return mentions(d.log(), words...) })
}

// recordedGrowth waits until the agent's own `docker update`, which follows a rise of memory by a
// second or more, has ended. It rewrites the cgroup, and Docker shows the new limit before that.
func (d *daemon) recordedGrowth() {
	d.t.Helper()
	d.logs("on record, so that a restart or an update keeps it")
}

// stop sends a signal and expects a clean exit.
func (d *daemon) stop(signal syscall.Signal) {
	d.t.Helper()
	d.cleanUpLock()
	d.must(d.cmd.Process.Signal(signal))
	select {
	case <-d.exited:
	case <-time.After(patience):
		d.t.Fatalf("the daemon ignored %v", signal)
	}
	if !d.cmd.ProcessState.Success() {
		d.t.Errorf("after %v the daemon ended with %v", signal, d.cmd.ProcessState)
	}
}

// openFiles returns what each of the daemon's descriptors refers to.
func (d *daemon) openFiles() (targets []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.cmd.Process.Pid))
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// cleanUpLock sees to the one file that is outside the state directory. It is
// named after the engine, so no other test will use it.
func (d *daemon) cleanUpLock() {
	for _, file := range d.openFiles() {
		if strings.HasPrefix(file, "/run/trimtab/") {
			d.t.Cleanup(func() { os.Remove(file) })
		}
	}
}

func (d *daemon) kill() {
	select {
	case <-d.exited:
		return
	default:
	}
	d.cleanUpLock()
	_ = d.cmd.Process.Kill() // it may have just ended
	<-d.exited
}

func ask[T any](d *daemon, path string) (answer T) {
	d.t.Helper()
	body, err := d.get(apiURL + path)
	d.must(err)
	d.must(json.Unmarshal([]byte(body), &answer))
	return answer
}

// report runs a command with --format json.
func report[T any](d *daemon, args ...string) (answer T) {
	d.t.Helper()
	d.must(json.Unmarshal([]byte(d.trimtab(append(args, "--format", "json")...)), &answer))
	return answer
}

func (d *daemon) status() api.Status {
	d.t.Helper()
	return ask[api.Status](d, api.PathStatus)
}

// reports waits until the status of a container passes, and returns it.
func (d *daemon) reports(c *container, what string, pass func(api.Container) bool) (entry api.Container) {
	d.t.Helper()
	d.eventually("status shows that "+c.Name+" "+what, func() error {
		all := d.status().Containers
		at := slices.IndexFunc(all, func(s api.Container) bool { return s.ID == c.ID })
		if at < 0 {
			return unless(false, all)
		}
		entry = all[at]
		return unless(pass(entry), entry)
	})
	return entry
}

func sampled(s api.Container) bool { return s.CPU.Used.Known() && s.Memory.Used.Known() }

// problem returns the messages that have a code.
func problem(problems []model.Problem, code model.ProblemCode) (messages string) {
	for _, p := range problems {
		if p.Code == code {
			messages += p.Message + "\n"
		}
	}
	return messages
}

func has(code model.ProblemCode) func(api.Container) bool {
	return func(s api.Container) bool { return problem(s.Problems, code) != "" }
}

func (d *daemon) hostProblem(code model.ProblemCode) (messages string) {
	d.t.Helper()
	d.eventually("the host reports "+string(code), func() error {
		problems := d.status().Nodes[0].Problems
		messages = problem(problems, code)
		return unless(messages != "", problems)
	})
	return messages
}

// decided waits for a rule to have acted on a knob, and returns the first time it did.
func (d *daemon) decided(c *container, knob model.Knob, rule model.Rule) (action api.Action) {
	d.t.Helper()
	d.eventually(fmt.Sprintf("history has %s of %s for %s", rule, knob, c.Name), func() error {
		var seen []string
		for _, action = range ask[api.History](d, api.PathHistory+"?limit=1000").Actions {
			if action.Container == c.ID && action.Knob == knob && action.Rule == rule {
				return nil
			}
			seen = append(seen, action.Name+": "+action.Summary)
		}
		return unless(false, seen)
	})
	return action
}

// ticks returns once the agent has reported twice more, so that it has had
// many chances to do what a test says it must not.
func (d *daemon) ticks() {
	d.t.Helper()
	for range 2 {
		last := d.status().Nodes[0].LastReport
		d.eventually("the agent reports again", func() error {
			return unless(d.status().Nodes[0].LastReport.Sub(last) > 500*time.Millisecond, last)
		})
	}
}

// metric sums the series whose name and labels hold all the words.
func (d *daemon) metric(words ...string) (sum float64) {
	d.t.Helper()
	page, err := d.get(apiURL + "/metrics")
	d.must(err)
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "trimtab_") && mentions(line, words...) == nil {
			fields := strings.Fields(line)
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			d.must(err)
			sum += value
		}
	}
	return sum
}
