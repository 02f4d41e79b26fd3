package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"trimtab/internal/command/recommend"
	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/test/testbed"
)

const roomyFile = "testdata/roomy.yml"

// deployRoomy deploys the stack roomy, with any further flags.
func (s swarm) deployRoomy(flags ...string) {
	s.t.Helper()
	s.eventually("Swarm takes the stack", func() error {
		_, err := s.Nodes[0].Docker(s.t.Context(), slices.Concat([]string{"stack", "deploy", "--resolve-image=never", "-c", roomyFile}, flags, []string{"roomy"})...)
		return err
	})
}

// adviceFreesHardware needs a lab whose worker n3 is spare, and the stack roomy, which it removes.
func adviceFreesHardware(s swarm) {
	worker := s.Nodes[2]
	suggested := func(r recommend.Result, kind advice.Kind) advice.Suggestion {
		at := slices.IndexFunc(r.Suggestions, func(one advice.Suggestion) bool { return one.Service == "roomy_api" && one.Kind == kind })
		if at < 0 {
			return advice.Suggestion{}
		}
		return r.Suggestions[at]
	}
	until := func(what string, pass func(recommend.Result) bool) (r recommend.Result) {
		s.eventually(what, func() (err error) {
			if r, err = testbed.Ask[recommend.Result](s.t.Context(), worker, "recommend"); err != nil {
				return err
			}
			return unless(pass(r), r)
		})
		return r
	}
	r := until("n3 is spare, and roomy has too much", func(r recommend.Result) bool {
		watched := !slices.ContainsFunc(r.Services, func(a advice.Service) bool { return a.Service == "roomy_cache" && a.Confidence == advice.None })
		return watched && r.Consolidation != nil && slices.Equal(r.Consolidation.Drain, []string{"n3"}) &&
			suggested(r, advice.OverReserved).Frees.CPU > 0.3 && suggested(r, advice.IdleReplicas).Frees.Memory == 128*model.MiB
	})
	text := s.trimtab(worker, "recommend")
	s.t.Log("\n" + text)
	s.must(unless(strings.HasPrefix(text, "1 node can be given up"), text))
	s.must(mentions(text, "The observation is short", "reserves 0.20 cores", "memory is not cut", "Watched for only"))

	// The commands work as they are printed.
	s.trimtab(worker, strings.Fields(strings.TrimPrefix(suggested(r, advice.MemoryLimit).Command, "sudo trimtab"))...)
	s.limits("roomy_api", 3, "has a memory limit", func(l model.Limits) bool { return l.Memory.Or(0) == 512*model.MiB })
	s.trimtab(worker, strings.Fields(strings.TrimPrefix(suggested(r, advice.IdleReplicas).Command, "sudo trimtab"))...)
	s.docker(append(strings.Fields(strings.TrimPrefix(suggested(r, advice.OverReserved).Command, "docker")), "--detach", "--no-resolve-image")...)
	until("no command is left to run", func(r recommend.Result) bool {
		return suggested(r, advice.OverReserved).Command+suggested(r, advice.IdleReplicas).Command == ""
	})

	// The override cuts the CPU reservation, and leaves that of memory for a day.
	override := filepath.Join(s.t.TempDir(), "sized.yml")
	s.must(os.WriteFile(override, []byte(s.trimtab(worker, "recommend", "--format", "compose", "--file", roomyFile, "--project", "roomy")), 0o600))
	s.deployRoomy("-c", override)
	reserved := s.docker("service", "inspect", "--format", "{{with .Spec.TaskTemplate.Resources.Reservations}}{{lt .NanoCPUs 100000000}} {{.MemoryBytes}}{{end}}", "roomy_cache")
	s.must(unless(reserved == "true 134217728", reserved))

	s.docker("stack", "rm", "roomy")
	s.tasks("roomy_api", count(0))
	s.tasks("roomy_cache", count(0))
}
