package agent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

// engineWait keeps a hung engine from holding up a restore.
const engineWait = 5 * time.Second

// RestoreOptions say what Restore puts back.
type RestoreOptions struct {
	StateDir string
	// Service is a service's or a container's name. Empty means all.
	Service string
	// DryRun only lists what would go back and what would remain.
	DryRun bool
}

// Restore puts limits back from the journal, with no agent running. It works
// without Docker, but asks it when it can: an operator may have updated a
// container since, and a corrupt entry can be rebuilt from what was declared.
func Restore(ctx context.Context, opts RestoreOptions) ([]Restoration, error) {
	if _, err := os.Stat(opts.StateDir); err != nil {
		return nil, fmt.Errorf("open the state directory: %w; pass the --state-dir that trimtab ran with", err)
	}
	host, err := cgroupctl.NewHost()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	if !opts.DryRun {
		if err := host.Writable(); err != nil {
			return nil, fmt.Errorf("cannot restore limits: %w", err)
		}
		lock, err := lockJournal(opts.StateDir)
		if err != nil {
			return nil, err
		}
		defer lock.Close()
	}
	disk := newDiskWriter()
	defer disk.close()
	j, err := openJournal(opts.StateDir, disk)
	if err != nil {
		return nil, err
	}
	containers, engineErr := runningContainers(ctx)
	for _, id := range j.ids() {
		j.growthOf(id) // the copy of any other container's may belong to an agent with another state directory
	}

	var all []Restoration
	var jobs []restoring
	for _, id := range j.allIDs() {
		job, found := j.wayBack(host.Facts(), id, func() ([]model.Container, error) { return containers, engineErr })
		if found && opts.Service != "" && !slices.Contains([]string{job.Service, job.ShortName, job.Name}, opts.Service) {
			continue
		}
		job.reason, job.dryRun = "the original value, from the journal"+job.reason, opts.DryRun
		if problems := j.unreadable(id, engineErr); len(problems) > 0 {
			all = append(all, Restoration{Name: id, Problems: problems})
		} else if !found && !opts.DryRun {
			j.drop(id) // corrupt, and its container is gone
		}
		if found {
			jobs = append(jobs, job)
		}
		if j.lost[id] != nil && !opts.DryRun {
			j.dropGrowth(id, true)
		}
	}
	for i, r := range j.restore(ctx, host, jobs) {
		record := j.records[jobs[i].ID]
		if jobs[i].finished(r) && !opts.DryRun {
			j.drop(jobs[i].ID)
		}
		if record != nil && record.rebuilt != nil {
			r.Problems = append(r.Problems, *record.rebuilt)
		}
		if len(r.Actions)+len(r.Problems) > 0 {
			all = append(all, r)
		}
	}
	return all, nil
}

// unreadable tells of a container's entries that can be neither read nor rebuilt.
func (j *journal) unreadable(id string, engineErr error) (problems problemList) {
	if engineErr != nil && j.corrupt[id] != nil {
		problems.add(model.ProblemState, "%v", fmt.Errorf("%w, and it cannot be rebuilt without Docker: %w", j.corrupt[id], engineErr))
	}
	problems.add(model.ProblemState, lostGrowth, j.lost[id])
	return problems
}

const lostGrowth = "%v, so the memory limit that Docker has on record counts as declared"

// HasJournal reports whether a state directory may hold limits to put back.
func HasJournal(stateDir string) bool {
	j, err := openJournal(stateDir, nil)
	return err == nil && len(j.allIDs()) > 0
}

func runningContainers(ctx context.Context) ([]model.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, engineWait)
	defer cancel()
	engine, err := docker.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	return engine.Containers(ctx)
}
