package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// host is an engine with a directory that stands for its /etc/trimtab.
type host struct {
	*testbed.Engine
	t   *testing.T
	etc string
	// files are the Compose files.
	files []string
}

func (h host) try(argv ...string) (string, error) {
	var stderr strings.Builder
	cmd := h.Command(h.t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(cmd.Env, "DOCKER_SOCKET="+strings.TrimPrefix(h.Host(), "unix://"), "TRIMTAB_ETC="+h.etc, "COMPOSE_HTTP_TIMEOUT=300")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", argv, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (h host) run(argv ...string) string {
	h.t.Helper()
	out, err := h.try(argv...)
	must(h.t, err)
	return out
}

func (h host) compose(args ...string) string {
	h.t.Helper()
	argv := []string{"docker", "compose"}
	if _, err := h.try("docker", "compose", "version"); err != nil {
		testenv.NeedProgram(h.t, "docker-compose")
		argv = []string{"docker-compose"}
	}
	for _, file := range h.files {
		argv = append(argv, "--file", file)
	}
	return h.run(slices.Concat(argv, []string{"--project-name", "trimtab"}, args)...)
}

// up starts Trimtab, and returns its container's id.
func (h host) up() string {
	h.t.Helper()
	h.compose("up", "--detach")
	return h.compose("ps", "--quiet")
}

func (h host) makeImage() {
	h.t.Helper()
	testenv.NeedProgram(h.t, "make", "curl", "tc")
	h.run("make", "-C", testenv.Root(h.t), "image")
}

func (h host) status(trimtab string) (s api.Status, _ error) {
	out, err := h.try("docker", "exec", trimtab, "trimtab", "status", "--format=json")
	if err != nil {
		return s, err
	}
	return s, json.Unmarshal([]byte(out), &s)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unless(holds bool, got any) error {
	if holds {
		return nil
	}
	return fmt.Errorf("got %+v", got)
}

// app is a container that does not run as root, and whose labels ask for each kind of change, however busy the machine is.
type app struct {
	*testbed.Container
	h host
}

func (h host) startApp() app {
	h.t.Helper()
	c, err := h.Run(h.t.Context(), "app", strings.Fields("--user=1000 --cpus=0.05 --memory=64m --memory-swap=64m --label=trimtab.enable=true"+
		" --label=trimtab.cpu.min=0.5 --label=trimtab.memory.min=160m --label=trimtab.net.egress=20mbit"), "serve")
	must(h.t, err)
	return app{c, h}
}

func (a app) get(path string) error {
	response, err := a.h.HTTP().Get("http://" + a.IP + ":8080" + path)
	if err != nil {
		return err
	}
	return errors.Join(unless(response.StatusCode == http.StatusOK, response.Status), response.Body.Close())
}

func (a app) quota() (model.Cores, error) {
	kernel, err := a.Kernel()
	return kernel.Limits.CPU.Or(0), err
}

func (a app) isShaped() error {
	out, err := a.h.try("nsenter", "--target", strconv.Itoa(a.PID), "--net", "tc", "qdisc")
	return errors.Join(err, unless(strings.Contains(out, "htb"), out))
}

// checks are what the agent in the container trimtab should come to do for the app.
func (a app) checks(trimtab string) map[string]func() error {
	return map[string]func() error{
		"packets": func() error {
			s, err := a.h.status(trimtab)
			timed := slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Name == a.Name && c.Traffic.Known() })
			return errors.Join(err, a.get("/healthz"), unless(timed, s))
		},
		"quota": func() error {
			quota, err := a.quota()
			return errors.Join(err, unless(quota >= 0.5, quota))
		},
		"bandwidth": a.isShaped,
		"memory": func() error {
			if kernel, err := a.Kernel(); err != nil || kernel.Limits.Memory.Or(0) < 160*model.MiB {
				return errors.Join(err, unless(false, kernel.Limits))
			}
			score, err := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", a.PID))
			return errors.Join(err, a.get("/hold?mib=70"), unless(string(score) == "1000\n", string(score)))
		},
	}
}

func TestComposeFileHasEveryRightThatTheAgentNeeds(t *testing.T) {
	t.Parallel()
	h := host{testbed.New(t), t, t.TempDir(), []string{"compose.yml"}}
	h.makeImage()
	must(t, os.WriteFile(filepath.Join(h.etc, "config.yaml"), []byte("notify: generic+http://127.0.0.1:1/"+secret), 0o600))
	app, trimtab := h.startApp(), h.up()
	for name, check := range app.checks(trimtab) {
		testenv.Eventually(t, "the agent sees to the app's "+name, check)
	}
	testenv.Eventually(t, "the host has no problem, and Trimtab's own container is no gap", func() error {
		s, err := h.status(trimtab)
		if err != nil {
			return err
		}
		gaps := slices.DeleteFunc(s.Containers, func(c api.Container) bool { return c.NotMeasured == "" })
		return errors.Join(unless(len(s.Nodes[0].Problems) == 0, s.Nodes), unless(len(gaps) == 0, gaps))
	})
	h.reportsItsDeadReceiver(trimtab)
	if certificates := h.run("docker", "cp", trimtab+":/etc/ssl/certs/ca-certificates.crt", "-"); !strings.Contains(certificates, "BEGIN CERTIFICATE") {
		t.Error("the image has no CA certificates")
	}
	h.awaitHealthy(trimtab)

	h.compose("stop")
	if quota, err := app.quota(); err != nil || quota != 0.05 || app.isShaped() == nil {
		t.Errorf("after a stop the quota is %v (%v), or the bandwidth is still limited", quota, err)
	}
}

const secret = "s3cr3t"

// reportsItsDeadReceiver causes an incident, which the receiver in the host's config file does not take.
func (h host) reportsItsDeadReceiver(trimtab string) {
	h.t.Helper()
	h.run("docker", "run", "--detach", testbed.Image, "no-such-command")
	testenv.Eventually(h.t, "the status tells of the receiver", func() error {
		s, err := h.status(trimtab)
		return errors.Join(err, unless(strings.Contains(fmt.Sprint(s.Problems), "receiver 1 (generic)"), s.Problems))
	})
	shown := h.run("sh", "-ec", `docker logs "$1" 2>&1; curl --silent --fail "$2/metrics" "$2$3"
		for command in doctor config incidents; do docker exec "$1" trimtab $command; done`, "sh", trimtab, api.DefaultAddr, api.PathStatus)
	if strings.Contains(shown, secret) || !strings.Contains(shown, `trimtab_notify_failing{receiver="1",scheme="generic"} 1`) {
		h.t.Errorf("it shows the URL, or lacks the metric:\n%s", shown)
	}
}

func (h host) awaitHealthy(container string) {
	h.t.Helper()
	testenv.Eventually(h.t, "the health check passes", func() error {
		health, err := h.try("docker", "inspect", "--format={{json .State.Health}}", container)
		return errors.Join(err, unless(strings.Contains(health, `"Status":"healthy"`), health))
	})
}

func TestStackAndAgentsMakeACluster(t *testing.T) {
	t.Parallel()
	lab, files := testbed.NewLab(t, 2, 1), []string{"compose.yml", "agent.yml"}
	etc := t.TempDir()
	manager, worker := host{lab.Nodes[0].Engine, t, etc, files}, host{lab.Nodes[1].Engine, t, etc, files}
	manager.run("cp", lab.KeyFile, etc)
	manager.makeImage()
	archive := filepath.Join(t.TempDir(), "image.tar")
	manager.run("docker", "save", "--output", archive, "trimtab")
	worker.run("docker", "load", "--input", archive)

	manager.run("docker", "stack", "deploy", "--resolve-image=never", "--compose-file", "stack.yml", "trimtab")
	manager.up()
	app, agent := worker.startApp(), worker.up()
	testenv.Eventually(t, "the worker's agent knows the whole cluster", func() error {
		s, err := worker.status(agent)
		alive := slices.DeleteFunc(s.Nodes, func(n api.Node) bool { return n.State != api.NodeAlive })
		return errors.Join(err, unless(len(alive) == 2 && s.Cluster != nil && s.Cluster.Acting == lab.Nodes[0].Hostname, s))
	})
	testenv.Eventually(t, "the app's packets are timed", app.checks(agent)["packets"])
	worker.run("docker", "exec", agent, "trimtab", "pause")
	worker.run("docker", "exec", agent, "trimtab", "health")
	if tasks := manager.run("docker", "service", "ps", "--quiet", "trimtab_coordinator"); len(strings.Fields(tasks)) != 1 {
		t.Errorf("want one task, on the manager, and got %q", tasks)
	}
}
