package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestFailingAndUnmeasuredServicesAreProblems(t *testing.T) {
	h := newHost(t)
	failing, refusing, silent := h.run("failing", "slo=200ms", "idle"), h.run("refusing", "slo=200ms", "idle"), h.run("silent", "slo=200ms", "idle")
	d := h.up("--spans")
	t.Parallel() // only here, so that the 30 s of silence pass while the serial tests run
	d.reports(silent, "is sampled", sampled)

	sent := 0
	h.eventually("fast 503s and the lack of spans are problems, and 404s are not", func() error {
		var spans []string
		for service, code := range map[*container]int{failing: 503, refusing: 404} {
			for range 10 {
				sent++
				spans = append(spans, fmt.Sprintf(`{"traceId":"%016x","id":"%016[1]x","kind":"SERVER","duration":1000,
					"localEndpoint":{"serviceName":%q},"tags":{"http.status_code":"%d"}}`, sent, service.Name, code))
			}
		}
		_, _, err := h.request(http.MethodPost, "http://127.0.0.1:9411/api/v2/spans", strings.NewReader("["+strings.Join(spans, ",")+"]"), http.Header{"Content-Type": {"application/json"}})
		h.must(err)
		rows := d.status().Containers
		return unless(len(rows) == 3 && rows[0].Has(model.ProblemErrors) && len(rows[1].Problems) == 0 && rows[2].Has(model.ProblemSLOUnmeasured), rows)
	})
	h.must(mentions(h.trimtab("status", "--wide"), "100% FAILING", "silent: its SLO is not measured"))
	if r := h.try("status", "--check"); r.status != 1 || !strings.Contains(r.stdout, "failing fails requests") || strings.Contains(r.stdout, "silent") {
		t.Errorf("status --check exits with %d, and says %s", r.status, r.output())
	}
	h.must(mentions(report[api.Explanation](d, "explain", "failing").Reason, "requests failed"))
	h.must(mentions(report[api.Explanation](d, "explain", "refusing").Reason, "inside its SLO"))
}

func TestAKilledContainerIsExplainedAndAdvisedOnOnceItIsGone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	victim := h.serve("victim", "--memory=32m --memory-swap=32m")
	d := h.up()
	d.reports(victim, "is sampled", sampled)
	if victim.try("/hold?mib=200") == nil {
		t.Fatal("it holds 200 MiB under a limit of 32")
	}
	d.reports(victim, "is down after a kill", func(c api.Container) bool { return c.State == model.StateDown && c.Has(model.ProblemOOMKill) })
	h.docker("rm", "victim")
	d.ticks()

	if why := report[api.Explanation](d, "explain", "victim"); why.Cause != model.CauseMemory {
		t.Errorf("explain says %+v", why)
	}
	h.must(mentions(h.trimtab("recommend", "victim"), "32 MiB → 48 MiB", "killed for lack of memory"))
}
