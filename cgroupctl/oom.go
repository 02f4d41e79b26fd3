package cgroupctl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// firstChoice is the oom_score_adj at which the OOM killer takes a process before any with the default.
const firstChoice = 1000

// FirstChoice reports whether the container's main process is the OOM killer's first choice.
func (g *Group) FirstChoice() bool {
	score, err := g.proc.readInt("oom_score_adj")
	return err == nil && score == firstChoice
}

// MakeFirstChoice has the OOM killer take the container's processes before any others. All get the
// same score, so among themselves the largest still goes first. A child inherits the score, but a
// process of `docker exec` does not, so the call has to be repeated.
func (g *Group) MakeFirstChoice() error {
	return errors.Join(g.proc.writeInt("oom_score_adj", firstChoice), g.setScores(firstChoice, func(score int64) bool { return score != firstChoice }))
}

// EndFirstChoice gives the container's processes their declared score back. The main process comes
// last, so FirstChoice stays true until the rest is done.
func (g *Group) EndFirstChoice(declared int) error {
	if err := g.setScores(int64(declared), func(score int64) bool { return score == firstChoice }); err != nil {
		return err
	}
	return g.proc.writeInt("oom_score_adj", int64(declared))
}

// setScores writes to the processes in the group and below it, other than the main one.
func (g *Group) setScores(to int64, due func(score int64) bool) error {
	if g.dir(memory) == nil {
		return absent("memory controller")
	}
	for _, pid := range processesIn(g.dir(memory).fdPath()) {
		if path := "/proc/" + pid; path != g.proc.path {
			if err := g.setScore(path, to, due); err != nil && !errors.Is(err, ErrGone) && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("set the OOM score of %.12s: %w", g.name, err)
			}
		}
	}
	return nil
}

func (g *Group) setScore(path string, to int64, due func(score int64) bool) error {
	proc, err := openDir(path)
	if err != nil {
		return err
	}
	defer proc.close()
	score, err := proc.readInt("oom_score_adj")
	if err != nil || !due(score) {
		return err
	}
	// The process id may have been reused since it was listed.
	if _, err := membership(proc, g.name); err != nil {
		return err
	}
	return proc.writeInt("oom_score_adj", to)
}

// OOMKills returns how many processes the kernel has killed for lack of memory since it booted.
func (h *Host) OOMKills() (int64, error) {
	vmstat, err := os.ReadFile("/proc/vmstat")
	return field(vmstat, "oom_kill"), err
}
