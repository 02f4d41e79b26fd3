package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"trimtab/internal/api"
	"trimtab/test/testbed"
)

// capped returns the flags of `docker run` for the binary with 256 MiB, and a directory at /in.
func (h *host) capped(dir string) []string {
	h.must(h.LoadImage(h.t.Context()))
	return []string{"--memory=256m", "--memory-swap=256m", "--entrypoint=/trimtab", "--volume=" + h.binary + ":/trimtab:ro", "--volume=" + dir + ":/in:ro"}
}

func TestHugeFilesAreRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	h, dir := newHost(t), t.TempDir()
	aliases := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for n := '1'; n <= '9'; n++ {
		aliases += "a" + string(n) + ": &a" + string(n) + " [" + strings.Repeat("*a"+string(n-1)+", ", 9) + "x]\n"
	}
	h.must(os.WriteFile(filepath.Join(dir, "aliases.yml"), []byte(aliases+"services: {web: {labels: *a9}}\n"), 0o644))
	h.must(os.Mkdir(filepath.Join(dir, "env"), 0o755))
	h.must(os.WriteFile(filepath.Join(dir, "env/compose.yml"), []byte("services: {web: {image: '${IMAGE}'}}\n"), 0o644))
	for name, start := range map[string]string{"huge": "", "env/.env": "", "span.json": `[{"name":"`} {
		h.must(os.WriteFile(filepath.Join(dir, name), []byte(start), 0o644))
		h.must(os.Truncate(filepath.Join(dir, name), 64<<30)) // sparse
	}
	for command, says := range map[string]string{
		"config --config /in/huge":                        "limit is 1 MiB",
		"check /in/huge":                                  "limit is 1 MiB",
		"check /in/aliases.yml":                           "aliases",
		"check /in/env/compose.yml":                       "1 MiB",
		"agent --key-file /in/huge":                       "limit is 64 KiB",
		"status --token-file /in/huge":                    "at most 1024",
		"simulate --profile /in/huge":                     "limit is 256 MiB",
		"simulate --rate 1000000":                         "limit is 50 million",
		"model train --data /in/huge --label y --out /m":  "64 MiB",
		"model explain --model /in/huge --data /dev/null": "64 MiB",
		"analyze /in/huge":                                "/in/huge",
		"analyze /in/span.json":                           "/in/span.json",
	} {
		args := append(append([]string{"run", "--rm", "--network=none"}, h.capped(dir)...), testbed.Image)
		r := h.finish(h.Command(t.Context(), "docker", append(args, strings.Fields(command)...)...))
		if r.status != 1 && r.status != 2 || !strings.Contains(r.output(), says) {
			t.Errorf("trimtab %s: status %d, and no %q in %.300q", command, r.status, says, r.output())
		}
	}
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil }

func TestHugeRequestsAreRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	flags := append(h.capped(t.TempDir()), "--network=host", "--volume="+strings.TrimPrefix(h.Host(), "unix://")+":/var/run/docker.sock")
	_, err := h.Run(t.Context(), "trimtab", flags, "up", "--dry-run", "--spans")
	h.must(err)
	healthy := func() error { _, err := h.get(apiURL + "/healthz"); return err }
	h.eventually("it is up", healthy)

	var bomb bytes.Buffer
	zip := gzip.NewWriter(&bomb)
	_, err = io.CopyN(zip, spaces{}, 300<<20)
	h.must(err)
	h.must(zip.Close())
	var senders sync.WaitGroup
	for range 12 {
		for _, url := range []string{spansURL, "http://127.0.0.1:4318/v1/traces", apiURL + api.PathFirst} {
			for encoding, body := range map[string]io.Reader{"gzip": bytes.NewReader(bomb.Bytes()), "": io.LimitReader(spaces{}, 1<<30)} {
				senders.Go(func() {
					// A server that hangs up in mid-request has refused it too.
					status, _, err := h.request(http.MethodPost, url, body, http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {encoding}})
					if err == nil && status < http.StatusBadRequest {
						t.Errorf("%s answered %d", url, status)
					}
				})
			}
		}
	}
	senders.Wait()
	h.eventually("it is still up", healthy) // nothing restarts it
	metrics, err := h.get(apiURL + "/metrics")
	h.must(err)
	if !regexp.MustCompile(`trimtab_spans_rejected_total\{reason="too_large"\} [1-9]`).MatchString(metrics) {
		t.Error("no batch was refused for its size")
	}
}
