//go:build full

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model/triage"
)

// finds waits for a finding with this code.
func (d *daemon) finds(code string) {
	d.t.Helper()
	d.eventually("status finds "+code, func() error {
		all := d.status().Findings
		return unless(slices.ContainsFunc(all, func(f triage.Finding) bool { return f.Code == code }), all)
	})
}

// The hog takes a whole CPU, so the test runs alone.
func TestFullStatusGuidesAHostWithNoLabels(t *testing.T) {
	h := newHost(t)
	const service = "--cpuset-cpus=0 --label=com.docker.compose.project=shop --label=com.docker.compose.service="
	web, backup := h.serve("shop-api-1", service+"api", "--work=10ms"), h.serve("shop-backup-1", service+"backup")
	d := h.up()
	web.keepBusy(2, 100*time.Millisecond)
	d.finds(triage.CodeHealthy)
	t.Log("\n" + h.trimtab("status"))
	h.must(unless(h.trimtab("status", "--check") == "", "a healthy host is not quiet"))

	backup.get("/spin?threads=16")
	h.start("mailer", "--restart=always", "no-such-command")
	h.eventually("the first screen has both troubles, with their remedies", func() error {
		lines := strings.SplitAfter(h.trimtab("status"), "\n")
		return mentions(strings.Join(lines[:min(len(lines), 23)], ""),
			"CRITICAL  mailer keeps restarting", "docker logs --tail 50 mailer", "WARNING   shop_api is", "while shop_backup uses", "trimtab manage shop_backup class=batch")
	})
	t.Log("\n" + h.trimtab("status"))
	if r := h.try("status", "--check"); r.status != 1 || !strings.Contains(r.stdout, "mailer") || strings.Contains(r.stdout, "shop_api") {
		t.Errorf("status --check gives %+v", r)
	}

	h.trimtab("manage", "shop_backup", "class=batch", "--state-dir", h.stateDir)
	h.docker("rm", "--force", "mailer")
	d.finds(triage.CodeHealthy)
	h.trimtab("status", "--check")
	t.Log("\n" + h.trimtab("status"))
}
