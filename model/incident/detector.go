package incident

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// opensAfter is how much trouble makes an incident. Time without trouble takes away half as much, so flapping adds up.
	opensAfter = 15 * time.Second
	// The time without trouble that ends an incident. A leak takes longest, since a new agent needs five minutes to see it again.
	endsAfter, stoppedEndsAfter, idleEndsAfter, leakEndsAfter = time.Minute, 30 * time.Second, 3 * time.Minute, 10 * time.Minute
	// Trouble that comes back within relapseWithin, for the same cause, continues its incident. That then ends only after relapseEndsAfter.
	relapseWithin, relapseEndsAfter = 5 * time.Minute, 10 * time.Minute
	// giveUpAfter is how long an incident stays open with no news.
	giveUpAfter = 24 * time.Hour
	// settleFor is how long the agents may take to find a coordinator that has begun to act. Until then their silence means nothing.
	settleFor = 20 * time.Second
	// A step that comes after longestStep shows that the coordinator itself was away.
	longestStep = 10 * time.Second
	// datedWithin is how far off the time of a beginning or an end may be, since it comes from a window.
	datedWithin = 5 * time.Second
	// deployWithin is how long before an incident a deploy is worth a mention.
	deployWithin = 15 * time.Minute
)

// key names what can have one open incident.
type key struct {
	service, node string
	kind          Kind
}

func (i *Incident) key() key { return key{i.Service, i.Node, i.Kind} }

// watch follows an open incident, or trouble that may become one. The latter has no id yet.
type watch struct {
	Incident
	// score is how much trouble there has been, and calm is the time that has been seen to pass without any since.
	score, calm time.Duration
	// relief is the evidence for calm.
	relief Ending
	votes  map[blame]int
	// exited is when the container that was last seen to fail had exited.
	exited time.Time
}

// Detector opens and ends incidents. Time counts only while there is evidence, so missing data does neither.
// It is not safe for concurrent use.
type Detector struct {
	Log
	// acting is set while it records incidents. Otherwise it only learns, and another coordinator's detector records them.
	acting   bool
	watches  map[key]*watch
	services map[string]*service
	// stepped is the time of the latest step, and since that of the first after a gap.
	stepped, since time.Time
}

// service is what is remembered of a service between incidents.
type service struct {
	seen time.Time
	// deploys holds the times of the latest few, the oldest first.
	deploys  []time.Time
	usual    usual
	changes  map[Change]Action
	replicas model.Optional[int]
	// whole is when a Swarm service last had all its tasks, so that any which failed before then have been replaced.
	whole time.Time
	// unstarted is since when Swarm has been unable to run any of its tasks, or zero.
	unstarted time.Time
	// kills is the sum of the agents' counts. It is unknown before the first step.
	kills model.Optional[int64]
}

// NewDetector returns a detector that has some stored incidents, and does not act yet.
func NewDetector(stored []Incident) *Detector {
	return &Detector{Log: newLog(stored), watches: map[key]*watch{}, services: map[string]*service{}}
}

// Act has the detector record incidents, and carry on with those that are open.
func (d *Detector) Act() {
	d.StandBy()
	d.acting = true
	for _, i := range d.records {
		if i.Open() {
			d.watches[i.key()] = &watch{Incident: *i, votes: map[blame]int{i.blame(): opening * i.blame().weight()}}
		}
	}
}

// StandBy ends Act.
func (d *Detector) StandBy() {
	d.acting, d.stepped = false, time.Time{}
	clear(d.watches)
}

// Step takes in the present state of the cluster, and opens and ends incidents. It should be called each second.
func (d *Detector) Step(now time.Time, c Cluster) {
	span := now.Sub(d.stepped)
	if span > longestStep || span < 0 {
		d.since, span = now, 0
	}
	d.stepped = now
	s := newSurvey(now, span, c)
	d.learn(s)
	if d.acting {
		d.checkContainers(s)
		d.checkGateways(s)
		if now.Sub(d.since) >= settleFor {
			d.checkNodes(s)
		}
		d.settle(now)
	}
	d.trim(now)
}

func (d *Detector) service(now time.Time, name string) *service {
	if d.services[name] == nil {
		d.services[name] = &service{changes: map[Change]Action{}}
	}
	d.services[name].seen = now
	return d.services[name]
}

// trouble notes that there was trouble between two times, of which span counts towards an incident. The caller fills in the details.
func (d *Detector) trouble(k key, from, to time.Time, span time.Duration) *watch {
	w := d.watches[k]
	if w == nil {
		w = &watch{Incident: Incident{Service: k.service, Node: k.node, Kind: k.kind, Began: stamp(from), Cause: model.CauseNone}, votes: map[blame]int{}}
		d.watches[k] = w
	}
	if to = stamp(to); to.After(w.Seen) {
		w.Seen = to
	}
	w.score, w.calm, w.relief = w.score+span, 0, ""
	return w
}

// relieve notes that a span of time has passed without some trouble.
func (d *Detector) relieve(k key, span time.Duration, why Ending) {
	w := d.watches[k]
	if w == nil {
		return
	}
	if w.score, w.calm = w.score-span/2, w.calm+span; w.relief != Recovered {
		w.relief = why
	}
	if w.ID == 0 && w.score <= 0 {
		delete(d.watches, k)
	}
}

// settle brings the log up to date with the watches.
func (d *Detector) settle(now time.Time) {
	watches := slices.SortedFunc(maps.Values(d.watches), func(a, b *watch) int {
		return cmp.Or(a.Began.Compare(b.Began), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Kind, b.Kind))
	})
	for _, w := range watches {
		switch {
		case w.ID != 0:
		case now.Sub(w.Seen) > endsAfter && w.Kind != OOMKill:
			delete(d.watches, w.key())
		case w.score >= opensAfter && !d.followsFailure(w) && !d.awaitsCallee(w):
			d.open(now, w)
		}
	}
	for _, w := range slices.DeleteFunc(watches, func(w *watch) bool { return w.ID == 0 }) {
		d.link(w)
		d.noteActions(w)
		if w.calm >= w.endsAfter() {
			w.Ended, w.Ending = model.Some(w.Seen), w.relief
		} else if now.Sub(w.Seen) > giveUpAfter && now.Sub(d.since) > leakEndsAfter {
			w.Ended, w.Ending = model.Some(w.Seen), Unknown
		}
		if !w.Open() {
			delete(d.watches, w.key())
		}
		w.judgeActions()
		w.Announced = min(d.announced(w.ID), w.Stage())
		d.put(w.Incident)
	}
}

func (w *watch) endsAfter() time.Duration {
	switch {
	case w.relief == Stopped:
		return stoppedEndsAfter
	case w.Relapses > 0:
		return relapseEndsAfter
	case w.Kind == Leak:
		return leakEndsAfter
	case w.relief == Idle:
		return idleEndsAfter
	}
	return endsAfter
}

// open makes an incident of some trouble, or continues the one that it is a relapse of.
func (d *Detector) open(now time.Time, w *watch) {
	last := d.latest(w.key())
	if last == nil || last.Ending != Recovered || last.blame() != w.blame() || w.Began.Sub(last.Seen) > relapseWithin {
		w.ID, w.Deploy = d.nextID(now), d.deployBefore(w)
		d.put(w.Incident)
		return
	}
	w.ID, w.Began, w.Relapses = last.ID, last.Began, last.Relapses+1
	w.Deploy, w.Actions = last.Deploy, last.Actions
	impact, before := &w.Impact, &last.Impact
	impact.WorstMS, impact.Shed = max(impact.WorstMS, before.WorstMS), max(impact.Shed, before.Shed)
	impact.Requests, impact.Failed, impact.Kills = impact.Requests+before.Requests, impact.Failed+before.Failed, impact.Kills+before.Kills
	// Whoever was told that it is over has to be told that it is not.
	if w.Announced = last.Announced; w.Announced == EndAnnounced {
		w.Announced = Unannounced
	}
	d.put(w.Incident)
}

// deployBefore returns the latest deploy of the service or its culprit, if that was just before the trouble.
func (d *Detector) deployBefore(w *watch) (found Deploy) {
	after, before := w.Began.Add(-deployWithin), w.Began.Add(datedWithin)
	for _, name := range []string{w.Service, w.Culprit} {
		for _, at := range cmp.Or(d.services[name], &service{}).deploys {
			if at.After(after) && at.Before(before) {
				found, after = Deploy{name, stamp(at)}, at
			}
		}
	}
	return found
}

// calleeKinds are the kinds of a callee's trouble that can explain a caller's, the gravest first.
var calleeKinds = []Kind{OOMKill, Down, RestartLoop, Errors, SLOMiss, Shedding}

// calleeTrouble returns the watch that explains a caller's trouble, or nil. An open incident comes first.
func (d *Detector) calleeTrouble(w *watch) (found *watch) {
	if w.Cause != model.CauseDownstream || w.Culprit == w.Service {
		return nil
	}
	for _, kind := range calleeKinds {
		// Two services that wait on each other must not explain each other.
		callee := d.watches[key{service: w.Culprit, kind: kind}]
		// A health check that has long been failing may just be wrong, and its message does not tell of this trouble.
		if callee != nil && callee.Impact.State == model.StateUnhealthy && w.Began.Sub(callee.Began) > endsAfter {
			continue
		}
		if callee != nil && callee.CausedBy == 0 && w.Seen.Sub(callee.Seen) <= endsAfter && (found == nil || found.ID == 0 && callee.ID != 0) {
			found = callee
		}
	}
	return found
}

// awaitsCallee holds a caller's incident back a little while its callee's is about to open, so that it points there from the start.
func (d *Detector) awaitsCallee(w *watch) bool {
	callee := d.calleeTrouble(w)
	return callee != nil && callee.ID == 0 && w.score < 2*opensAfter
}

// link points an open incident to the callee's that explains it, for as long as one does.
func (d *Detector) link(w *watch) {
	switch callee, earlier := d.calleeTrouble(w), d.find(w.CausedBy); {
	case callee != nil && callee.ID != 0:
		w.CausedBy = callee.ID
	case earlier != nil && (earlier.Service != w.Culprit || w.Seen.Sub(earlier.Seen) > endsAfter):
		w.CausedBy = 0
	}
}
