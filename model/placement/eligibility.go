package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// Held is a service that no move is planned for.
type Held struct {
	Service string `json:"service"`
	Reason  string `json:"reason"`
}

const outdatedReason = "any update would make Swarm replace its tasks, which predate an upgrade of Docker or new registry credentials; " +
	"it can move after its next deploy, or `docker service update --force`"

// obstacle says why no task of a service can move now, whatever its labels allow.
func (t *workload) obstacle() string {
	switch {
	case t.Fixed != "":
		return t.Fixed
	case t.Unmovable != "":
		return t.Unmovable
	case t.Storage == LocalVolume:
		return "its data is in a local volume"
	case t.unreadable != nil:
		return t.unreadable.Error()
	case t.Override != "" || t.OverrideInRollback:
		return "a move is under way"
	case t.Outdated:
		return outdatedReason
	case t.RollingOut:
		return "it is in a rollout"
	case !t.steady():
		return "not all of its tasks are running"
	case t.Paused:
		return "it is paused, or its agent is in a dry run"
	}
	// Any update of the service would replace such a task.
	if at := slices.IndexFunc(t.hosts, func(h *host) bool { return !t.suits(h.Node) }); at >= 0 {
		return fmt.Sprintf("its task on %s does not meet its own constraints", t.hosts[at].Hostname)
	}
	if at := slices.IndexFunc(t.hosts, func(h *host) bool { return !h.Watched }); at >= 0 {
		return fmt.Sprintf("no agent reports from %s", t.hosts[at].Hostname)
	}
	switch {
	case !t.Load.Known():
		return "it has not been watched for a minute yet"
	case !t.confirmed(t.Replicas):
		return "its agents do not report all of its tasks as healthy"
	}
	return ""
}

// immobility says why no task of a workload may move, by its state or by its labels.
func (t *workload) immobility() string {
	if obstacle := t.obstacle(); obstacle != "" {
		return obstacle
	}
	if labels := t.missingLabels(); labels != "" {
		return "it needs " + labels
	}
	return ""
}

// ParseLabels parses the labels that are in force for the service's tasks.
func (s *Service) ParseLabels() (model.Labels, []model.LabelError) {
	return model.ParseLabels(s.TaskLabels.Overlay(s.Labels), s.Declared)
}

// labels returns the service's parsed labels, or none if any is bad.
func (s *Service) labels() model.Labels {
	labels, errs := s.ParseLabels()
	if len(errs) > 0 {
		return model.Labels{}
	}
	return labels
}

// missingLabels names the labels that a service needs before it may be moved.
func (s *Service) missingLabels() string {
	labels := s.labels()
	var allow, needs []string
	var refused bool
	for _, risk := range []struct {
		name             string
		applies, allowed bool
	}{
		{"singleton", s.Replicas == 1, labels.MoveSingleton},
		{"mounts", s.Storage == Mounts, labels.MoveMounts},
		{"no-healthcheck", !s.checked(), labels.MoveNoHealthCheck},
	} {
		if risk.applies {
			allow, refused = append(allow, risk.name), refused || !risk.allowed
		}
	}
	if !labels.Enable {
		needs = append(needs, "trimtab.enable=true")
	}
	if refused {
		needs = append(needs, "trimtab.placement.allow="+strings.Join(allow, ","))
	}
	return strings.Join(needs, " and ")
}

// checked reports whether a new task is known to get a health check. Without one,
// Swarm counts a task as running before it can answer.
func (s *Service) checked() bool {
	return s.HealthCheck || !slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.live() && t.Health != Passing })
}

// Automatic reports whether a service's labels ask for moves that nobody has approved.
func (s *Service) Automatic() bool { return s.labels().AutoPlacement }

// Unattended plans the automatic moves, which no operator approves.
type Unattended struct {
	Now time.Time
	// Settle is how long a service is left alone after a deploy, and after a move that failed.
	Settle time.Duration
	// Sampled is the span of the window that the loads' samples are from.
	Sampled time.Duration
	Log     Log
}

func (u *Unattended) allows(s *Service) bool {
	since := u.Log.deployed(s)
	for _, r := range u.Log.Done {
		if r.ServiceID == s.ID && r.Outcome != Moved && r.Ended.After(since) {
			since = r.Ended
		}
	}
	return s.Automatic() && u.Now.Sub(since) >= cmp.Or(u.Settle, defaultSettle)
}

// defaultSettle is the usual Unattended.Settle.
const defaultSettle = 24 * time.Hour
