package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"trimtab/agent/journal"
	"trimtab/agent/statefile"
	"trimtab/agent/taps"
	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

// Level is how much a finding matters.
type Level string

// The levels. Trimtab runs despite a warning, but cannot enforce past a failure.
const (
	LevelOK   Level = "ok"
	LevelWarn Level = "warn"
	LevelFail Level = "fail"
)

// Finding is the result of one check of a host.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Diagnose checks what an agent needs of this host. It changes nothing.
// It also returns the services whose settings show that they send spans to this host.
func Diagnose(ctx context.Context, stateDir string) (_ []Finding, spanSenders []string) {
	findings, containers, remote := diagnoseEngine(ctx)
	findings = append(findings, diagnoseKernel(containers)...)
	findings = append(findings, diagnosePackets(remote))
	// The last policy has the labels of Swarm services and of `trimtab manage`. If it cannot be read, only the containers' own count.
	known, _ := statefile.Read[stateData](statePath(stateDir), stateVersion)
	for i, c := range containers {
		containers[i].Labels = c.Labels.Overlay(known.Policy.For(c.Service).Labels)
	}
	findings = append(findings, diagnoseLabels(containers)...)
	for _, c := range containers {
		if labels, _ := model.ParseLabels(c.Labels, c.Declared); c.SendsSpans || labels.TraceName != "" {
			spanSenders = append(spanSenders, c.Service)
		}
	}
	return append(findings, diagnoseState(stateDir)...), spanSenders
}

func diagnosePackets(remote bool) Finding {
	err := errRemoteEngine
	if !remote {
		err = taps.Probe()
	}
	if err != nil {
		return Finding{"packets", LevelWarn, "cannot time packets: " + err.Error(), "all else works; until that is put right, only spans give latency, and --spans opens their ports"}
	}
	return Finding{Check: "packets", Level: LevelOK, Detail: "this process may time requests from their packets"}
}

func diagnoseEngine(ctx context.Context) (_ []Finding, _ []model.Container, remote bool) {
	fail := func(err error) ([]Finding, []model.Container, bool) {
		return []Finding{{Check: "docker", Level: LevelFail, Detail: err.Error()}}, nil, false
	}
	engine, err := docker.Connect(ctx)
	if err != nil {
		return fail(err)
	}
	defer engine.Close()
	info, err := engine.Info(ctx)
	if err != nil {
		return fail(err)
	}
	containers, err := engine.Containers(ctx)
	if err != nil {
		return fail(err)
	}
	found := Finding{Check: "docker", Level: LevelOK,
		Detail: fmt.Sprintf("engine %s, API %s, %s cgroup driver", info.Version, info.APIVersion, info.CgroupDriver)}
	if !info.Local {
		found.Level, found.Remedy = LevelFail, "it runs on another kernel, so it can only be watched: run trimtab on its host"
	}
	return []Finding{found}, containers, !info.Local
}

func diagnoseKernel(containers []model.Container) []Finding {
	host, err := cgroupctl.NewHost()
	if err != nil {
		return []Finding{{Check: "cgroups", Level: LevelFail, Detail: err.Error()}}
	}
	defer host.Close()
	facts := host.Facts()
	findings := []Finding{{Check: "cgroups", Level: LevelOK, Detail: fmt.Sprintf("%s; CPUs %s; %v of memory", facts.Cgroups, facts.CPUs, facts.Memory)}}

	access := Finding{Check: "enforcement", Level: LevelOK, Detail: "this process may write to cgroups"}
	if err := host.Writable(); err != nil {
		access.Level, access.Detail = LevelFail, "cannot enforce limits: "+err.Error()
	} else if err := reachAny(host, containers); err != nil {
		access.Level, access.Detail = LevelFail, "cannot reach any container's cgroup: "+err.Error()
		access.Remedy = "in a container, share the host's PID namespace and mount /sys/fs/cgroup"
	}
	findings = append(findings, access)

	for _, control := range model.Controls() {
		found := Finding{Check: string(control), Level: LevelOK, Detail: "supported"}
		if i := slices.IndexFunc(facts.Gaps, func(g model.Gap) bool { return g.Control == control }); i >= 0 {
			found.Detail, found.Remedy = facts.Gaps[i].Effect, facts.Gaps[i].Remedy
		}
		if found.Remedy != "" {
			found.Level = LevelWarn
		}
		findings = append(findings, found)
	}
	return findings
}

func reachAny(host *cgroupctl.Host, containers []model.Container) (err error) {
	for _, c := range containers {
		var g *cgroupctl.Group
		if g, err = host.Open(c.PID, c.ID); err == nil {
			return g.Close()
		}
	}
	return err
}

func diagnoseLabels(containers []model.Container) (findings []Finding) {
	enabled := 0
	for _, c := range containers {
		labels, errs := model.ParseLabels(c.Labels, c.Declared)
		for _, err := range errs {
			findings = append(findings, Finding{"labels", LevelWarn, fmt.Sprintf("%s: %v", c.Name, err), "correct the label and recreate the container"})
		}
		if labels.Enable && len(errs) == 0 {
			enabled++
		}
	}
	if len(containers) == 0 {
		return nil
	}
	found := Finding{Check: "labels", Level: LevelOK, Detail: fmt.Sprintf("%d of %d running containers have opted in", enabled, len(containers))}
	if enabled == 0 {
		found.Level, found.Remedy = LevelWarn, "run `trimtab manage SERVICE`, or add the label trimtab.enable=true to a container"
	}
	return append(findings, found)
}

func diagnoseState(dir string) []Finding {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return []Finding{{Check: "state", Level: LevelOK, Detail: dir + " will be created at the first start"}}
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return []Finding{{"state", LevelFail, fmt.Sprintf("cannot write to %s: %v", dir, err), "run as root, or choose another with --state-dir"}}
	}
	j, err := journal.Open(dir, runDir, nil)
	if err != nil {
		return []Finding{{Check: "state", Level: LevelFail, Detail: err.Error()}}
	}
	var findings []Finding
	for _, id := range j.IDs() {
		if err := j.Corrupt(id); err != nil {
			findings = append(findings, Finding{"state", LevelWarn, err.Error(), "`trimtab up` and `trimtab restore` rebuild it from what Docker declares"})
		}
	}
	whole := len(j.IDs()) - len(findings)
	findings = slices.Insert(findings, 0, Finding{Check: "state", Level: LevelOK, Detail: fmt.Sprintf("%s; %d containers in the journal", dir, whole)})
	if _, err := loadPauses(dir); err != nil {
		findings = append(findings, Finding{Check: "state", Level: LevelWarn, Detail: err.Error()})
	}
	return findings
}
