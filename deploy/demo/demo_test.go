package main

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/test/browser"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// shortDemo returns the demo's command on a private engine, and checks at the
// end of the test that the engine is as empty as it began.
func shortDemo(t *testing.T, args ...string) (*testbed.Engine, *exec.Cmd) {
	t.Helper()
	engine := testbed.New(t)
	if engine.Command(t.Context(), "docker", "compose", "version").Run() != nil {
		testenv.NeedProgram(t, "docker-compose")
	}
	binary, err := testbed.Build(t.Context(), "trimtab/deploy/demo")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, list := range []string{"container ls --all", "image ls --all", "volume ls", "network ls --filter type=custom"} {
			if left, err := engine.Docker(context.Background(), strings.Fields(list+" --quiet")...); left != "" || err != nil {
				t.Errorf("after the demo, docker %s gives %q, %v", list, left, err)
			}
		}
	})
	return engine, engine.Command(t.Context(), binary, args...)
}

func TestDemoServesTheLoadAndShowsDecisions(t *testing.T) {
	engine, demo := shortDemo(t, "--seconds=7", "--stay")
	var out []byte
	err := follow(t, demo, func(line string) {
		if out = append(out, line+"\n"...); strings.HasPrefix(line, "The dashboard stays at "+dashboard) {
			t.Run("while it stays", func(t *testing.T) { lookAround(t, engine) })
			_ = demo.Process.Signal(os.Interrupt) // Wait tells
		}
	})
	t.Logf("the demo printed:\n%s", out)
	if err != nil {
		t.Fatal(err)
	}
	// The load is more than a CPU can do, so on any machine frontend misses its SLO without Trimtab.
	// Whether it holds with Trimtab depends on what else uses that CPU.
	for _, want := range []string{
		`catalog\S* +weight \d+ → \d+: \w`,
		`(?m)^frontend +[1-9]\d* +0 +500 ms +\d+ ms +MISSED +\d+ ms`,
		`(?m)^thumbnails +[1-9]\d* +0 +8000 ms `,
		`The dashboard stays`,
	} {
		if !regexp.MustCompile(want).Match(out) {
			t.Errorf("nothing in it matches %s", want)
		}
	}
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	_, demo := shortDemo(t, "--seconds=3600")
	var stderr strings.Builder
	demo.Stderr = &stderr
	// One Ctrl-C as the load begins, and an impatient second during the cleanup.
	err := follow(t, demo, func(line string) {
		if strings.HasPrefix(line, "Sending") || strings.HasPrefix(line, "Removing") {
			if err := demo.Process.Signal(os.Interrupt); err != nil {
				t.Error(err)
			}
		}
	})
	if demo.ProcessState.ExitCode() != 1 || stderr.String() != "demo: interrupted\n" {
		t.Errorf("the demo ended with %v and %q", err, &stderr)
	}
}

func lookAround(t *testing.T, engine *testbed.Engine) {
	tab := browser.Open(t, browser.Through(engine.HTTP(), api.DefaultAddr))
	tab.Visit("overview", "Capacity", "trimtab-demo_catalog", "p99")
	tab.Visit("graphs", "frontend", "catalog")

	prometheus := engine.StartPrometheus(t, "../prometheus/prometheus.yml", "../prometheus/alerts.yml")
	prometheus.Finds(`trimtab_service_latency_seconds{service="trimtab-demo_catalog"}`)
	for _, query := range testbed.ShippedQueries(t) {
		if _, err := prometheus.Query(query); err != nil {
			t.Error(err)
		}
	}
}

// follow runs the demo to its end, and passes on each line that it prints.
func follow(t *testing.T, demo *exec.Cmd, line func(string)) error {
	demo.Stderr = cmp.Or(demo.Stderr, t.Output())
	stdout, err := demo.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		line(lines.Text())
	}
	return demo.Wait()
}
