package e2e

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testenv"
)

func TestReload(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	file, cert := filepath.Join(t.TempDir(), "config.yaml"), testenv.Certificate(t)
	web := h.run("web", "--cpus=0.5 enable=true cpu.max=0.3", "idle")
	changed := func(l model.Limits) bool { return l.CPU.Or(1) <= 0.3 }
	stateDir := "state-dir: " + h.stateDir + "\n"
	h.must(os.WriteFile(file, []byte(stateDir+"node-name: first\n"), 0o600))
	cmd := h.Command(context.Background(), h.binary, "up", "--config", file)
	cmd.Env = append(cmd.Env, "GOGC=off") // or finalizers would close what a failed start had left open
	d := h.launch(cmd).ready()
	web.reaches("is managed", changed)

	reload := func(config, logs, node, failed string) {
		t.Helper()
		before := len(d.log())
		h.must(os.WriteFile(file, []byte(config), 0o600))
		h.must(d.cmd.Process.Signal(syscall.SIGUSR2))
		h.eventually("the reload ends", func() error {
			if err := mentions(d.log()[before:], logs); err != nil {
				return err
			}
			status, _ := h.get(apiURL + api.PathStatus)
			metrics, _ := h.get(apiURL + "/metrics")
			return mentions(status+metrics, `"name":"`+node+`"`, "\ntrimtab_config_reload_failed "+failed)
		})
	}
	reload(stateDir+"node-name: second\nlog-level: loud\n", "config.yaml:3: log-level", "first", "1")
	reload("state-dir: "+t.TempDir(), "stop and start", "first", "1")
	reload(stateDir+"node-name: second\ntls-listen: 7380\ntls-cert: "+cert, "address already in use", "first", "1")
	reload(stateDir+"node-name: second\nspans: true\ngateway-listen: 9411", "address already in use", "first", "1")
	h.must(h.Stop(t.Context()))
	reload(stateDir+"node-name: second", "the old config stays", "first", "1")
	h.must(h.Start(t.Context()))
	reload(stateDir+"node-name: second\ntls-listen: 7443\ntls-cert: "+cert, "over TLS", "second", "0")
	for _, action := range report[api.History](d, "history", "--limit=1000").Actions {
		h.must(unless(action.Rule != model.RuleRestore, action))
	}

	const secure = "--addr=https://127.0.0.1:7443"
	h.must(mentions(h.trimtab("pin", "web", "--cpus=0.2", secure, "--tls-ca", cert, "--state-dir", h.stateDir), "web"))
	h.must(mentions(h.try("status", secure).stderr, "unknown authority", "--tls-ca"))

	reload(stateDir+"node-name: third\ndry-run: yes\n", "reloading", "third", "0")
	web.reaches("is restored for the dry run", func(l model.Limits) bool { return l.CPU.Or(0) == 0.5 })
	reload(stateDir+"node-name: fourth\n", "reloading", "fourth", "0")
	web.reaches("is managed again", changed)

	t.Log("a stop that lands in the middle of a reload")
	d.cleanUpLock()
	h.must(d.cmd.Process.Signal(syscall.SIGUSR2))
	d.stop(syscall.SIGTERM)
	web.reaches("is restored", func(l model.Limits) bool { return l.CPU.Or(0) == 0.5 })
}

// launchUnderSystemd returns a daemon, and a function that reads the next thing it tells systemd.
func (h *host) launchUnderSystemd() (*daemon, func() string) {
	h.t.Helper()
	socket := filepath.Join(h.t.TempDir(), "n")
	systemd, err := net.ListenPacket("unixgram", socket)
	h.must(err)
	h.t.Cleanup(func() { systemd.Close() })
	cmd := h.upCommand()
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket)
	return h.launch(cmd), func() string {
		h.must(systemd.SetDeadline(time.Now().Add(patience)))
		got := make([]byte, 64)
		n, _, err := systemd.ReadFrom(got)
		h.must(err)
		return string(got[:n])
	}
}

func TestSystemdHearsOfReadinessAndLife(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	_, heard := h.launchUnderSystemd()
	for _, want := range []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1"} {
		got := heard()
		h.must(unless(got == want, got))
		_, err := h.get(apiURL + "/healthz")
		h.must(err)
	}
}
