package e2e

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestCoordinatorWaitsForDocker(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	key := filepath.Join(t.TempDir(), "key")
	h.must(os.WriteFile(key, []byte(h.trimtab("keygen")), 0o600))
	waiting := func() *daemon {
		t.Helper()
		d := h.launch(h.Command(context.Background(), h.binary, "coordinator", "--gossip-listen=127.0.0.1:7383", "--state-dir", h.stateDir, "--key-file", key))
		h.eventually("it says why it waits", func() error { return mentions(d.log(), "waiting for Docker", h.Host()) })
		return d
	}
	h.must(h.Stop(t.Context()))
	waiting().stop(syscall.SIGTERM)

	d := waiting()
	h.must(h.Start(t.Context()))
	h.eventually("it serves", func() error { _, err := h.get(apiURL + "/healthz"); return err })
	d.stop(syscall.SIGTERM)
}
