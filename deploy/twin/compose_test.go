package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"trimtab/deploy/twin/play"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

func TestComposeProfilesServeUnderTrimtab(t *testing.T) {
	for _, name := range []string{"socialnetwork", "trainticket"} {
		t.Run(name, func(t *testing.T) {
			engine := testbed.New(t)
			if engine.Command(t.Context(), "docker", "compose", "version").Run() != nil {
				testenv.NeedProgram(t, "docker-compose")
			}
			docker := func(args ...string) string {
				t.Helper()
				out, err := engine.Docker(t.Context(), args...)
				if err != nil {
					t.Fatal(err)
				}
				return out
			}
			container := func(service string) string {
				return docker("ps", "--all", "--quiet", "--filter=label=com.docker.compose.service="+service)
			}

			up := engine.Command(t.Context(), filepath.Join(testenv.Root(t), "deploy/twin/up.sh"), name)
			up.Env = append(up.Env, "COMPOSE_PROJECT_NAME=twin", "COMPOSE_HTTP_TIMEOUT=300", "LOAD_SECONDS=3", "LOAD_CORES=0.3")
			if out, err := up.CombinedOutput(); err != nil {
				t.Fatalf("%v:\n%s", err, out)
			}
			generator := container(name + "-load")
			docker("wait", generator)
			var result load.Result
			out, _ := engine.Command(t.Context(), "docker", "logs", generator).CombinedOutput()
			if err := json.Unmarshal(out, &result); err != nil || result.Requests == 0 || result.Misses() > 0 {
				t.Errorf("the load printed %s", out)
			}

			app, err := play.Open(name)
			if err != nil {
				t.Fatal(err)
			}
			entry, err := engine.Container(t.Context(), container(app.Requests[0].Service))
			if err != nil {
				t.Fatal(err)
			}
			app.Addresses = map[string]string{app.Requests[0].Service: entry.IP + ":" + play.Port}
			client, trimtab := engine.HTTP(), container("trimtab")
			defer client.CloseIdleConnections()
			testenv.Eventually(t, "every request type is served, and Trimtab sees it", func() error {
				if err := app.Check(t.Context(), client); err != nil {
					return err
				}
				out, err := engine.Docker(t.Context(), "exec", trimtab, "/trimtab", "status", "--format=json")
				if err != nil {
					return err
				}
				return checkStatus(out, app.Services())
			})
		})
	}
}

func checkStatus(text string, services []string) error {
	var status struct {
		Spans      model.SpanCounts
		Containers []struct {
			Service string
			Managed bool
		}
	}
	if err := json.Unmarshal([]byte(text), &status); err != nil {
		return err
	}
	var managed []string
	for _, c := range status.Containers {
		if c.Managed {
			managed = append(managed, strings.TrimPrefix(c.Service, "twin_"))
		}
	}
	if slices.Sort(managed); !slices.Equal(managed, services) || status.Spans.Accepted == 0 || status.Spans.Rejected > 0 {
		return fmt.Errorf("it manages %q of %q, and counts the spans %+v", managed, services, status.Spans)
	}
	return nil
}
