package e2e

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestAgentAndCoordinatorOutsideASwarm(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	key := filepath.Join(t.TempDir(), "key")
	start := func(args ...string) *daemon {
		return h.launch(h.Command(context.Background(), h.binary, append(args, "--state-dir", h.stateDir, "--key-file", key)...))
	}
	h.must(mentions(h.try("agent", "--state-dir", h.stateDir, "--key-file", key).stderr, "trimtab keygen"))
	h.must(os.WriteFile(key, []byte(h.trimtab("keygen")), 0o600))
	h.must(mentions(h.try("coordinator", "--state-dir", h.stateDir, "--key-file", key).stderr, "--gossip-listen", "--join"))

	agent := start("agent", "--spans", "--join", "127.0.0.1")
	d := start("coordinator", "--gossip-listen", "127.0.0.1:7383", "--max-span-rate", "5").ready()
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	web := h.serve("web", "--network=shop --cpus=0.5 enable=true slo=1s", "--name=web", "--work=100us", "--zipkin=http://10.7.0.1:9411/api/v2/spans")
	d.reports(web, "is sampled", sampled)
	h.trimtab("pin", "web", "--cpus", "0.3", "--addr", api.DefaultAgentAddr, "--key-file", key)
	web.reaches("has its pin", func(l model.Limits) bool { return l.CPU.Or(0) == 0.3 })

	// A coordinator that is sent only some of the traces still counts every request.
	h.eventually("the flood is sampled", func() error {
		h.must(web.try("/"))
		return unless(d.status().Cluster.Sampling < 1, d.status().Cluster)
	})
	d.ticks()
	const burst = 200
	for range burst {
		h.must(web.try("/"))
	}
	d.reports(web, "has them all in its latency", func(s api.Container) bool { return s.Latency.Or(api.Latency{}).Spans >= burst })

	h.must(mentions(h.try("plan").stderr, "Swarm manager"))
	d.stop(syscall.SIGTERM)
	h.must(mentions(h.try("status").stderr, "reach the acting coordinator"))
	agent.stop(syscall.SIGTERM)
	web.reaches("is restored", func(l model.Limits) bool { return l.CPU.Or(0) == 0.5 })
}
