package placement

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"
)

type failer interface {
	Fatalf(format string, args ...any)
}

// swarm simulates what SwarmKit's orchestrator, updater, scheduler and constraint
// enforcer do to one service, a second at a time, while a move is made.
type swarm struct {
	*Service
	t       failer
	cluster Cluster
	log     Log
	second  int

	// allowed is nil while the spec has no override.
	allowed []string
	// updated is set once the updater has taken the one slot that its delay allows.
	updated bool
	// age counts each task's seconds on its node, and placedBy holds the order whose placement it has.
	age      map[string]int
	placedBy map[string]Order

	// A new task passes its health check after startAfter seconds, or fails it on the node sickOn.
	startAfter int
	sickOn     string
	// No task is scheduled on closed, and no agent reports from silent.
	closed, silent string
	// outdated is set if the first tasks differ from any spec that is written now, and unattended while no coordinator runs.
	outdated, unattended bool

	orders       []string
	leastHealthy int
}

// newSwarm starts a move, with a second one waiting behind it.
func newSwarm(t failer, c Cluster, m Move) *swarm {
	w := &swarm{Service: c.Find(m.ServiceID), t: t, cluster: c, startAfter: 3, age: map[string]int{}, placedBy: map[string]Order{}}
	if w.log = (Log{}).Enqueue(w.now(), []Move{m, m}, false).Start(w.now(), c); w.log.Migration == nil {
		t.Fatalf("%+v was refused: %+v", m, w.log.Done)
	}
	w.leastHealthy = w.Replicas
	return w
}

func (w *swarm) now() time.Time { return time.Unix(1e9+int64(w.second), 0).UTC() }

// run gives each step to another coordinator, which has only what was stored.
func (w *swarm) run(disturb func(*swarm)) Record {
	for ; w.log.Migration != nil; w.second++ {
		if disturb != nil {
			disturb(w)
		}
		w.reconcile()
		stored, _ := json.Marshal(w.log)
		if w.log = (Log{}); json.Unmarshal(stored, &w.log) != nil || w.second > 1000 {
			w.t.Fatalf("stuck at %s with %+v", stored, *w.Service)
		}
		if w.unattended {
			continue
		}
		f, order := w.log.Migration.Next(w.now(), w.cluster.Find(w.log.Migration.ServiceID))
		switch w.log = w.log.With(f); {
		case order.Revert:
			w.orders = append(w.orders, "revert")
		case order.Restore || order.Override != "":
			w.orders = append(w.orders, cmp.Or(string(order.Override), "restore"))
		default:
			continue
		}
		w.apply(order)
		w.reconcile()
	}
	return w.log.Done[0]
}

func (w *swarm) apply(order Order) {
	w.Revertible, w.OverrideInRollback, w.Outdated = w.Override == "", order.Restore && w.Override != "" && !order.Revert, order.Revert
	w.Override, w.allowed, w.Surged = order.Override, order.Nodes, order.Override != "" && order.Override.Surges()
	w.updated, w.RollingOut = false, false
}

func (w *swarm) excluded(node string) bool {
	return w.allowed != nil && !slices.Contains(w.allowed, node)
}

// elect starts the updater afresh, and has the constraint enforcer stop every task on an excluded node, unless that is paused.
func (w *swarm) elect() {
	w.updated = false
	for i := range w.Tasks {
		if t := &w.Tasks[i]; t.live() && t.Node != "" && w.excluded(t.Node) && w.active(t.Node) {
			w.fail(t)
		}
	}
}

func (w *swarm) active(node string) bool {
	return slices.ContainsFunc(w.cluster.Nodes, func(n Node) bool { return n.ID == node && n.Active })
}

func (w *swarm) fail(t *Task) {
	t.State, t.Wanted, t.Error = Ended, false, "unhealthy"
	w.add(t.Slot)
}

func (w *swarm) add(slot int) {
	id := "new" + strconv.Itoa(len(w.Tasks))
	w.Tasks, w.placedBy[id] = append(w.Tasks, Task{ID: id, Slot: slot, Wanted: true}), Order{Override: w.Override, Nodes: w.allowed}
}

// slots holds the indexes of the wanted tasks.
func (w *swarm) slots() map[int][]int {
	slots := map[int][]int{}
	for i, t := range w.Tasks {
		if t.Wanted {
			slots[t.Slot] = append(slots[t.Slot], i)
		}
	}
	return slots
}

func (w *swarm) reconcile() {
	w.scale()
	w.update()
	w.schedule()
	slices.SortStableFunc(w.Tasks, func(a, b Task) int { return cmp.Compare(a.Slot, b.Slot) })
	w.leastHealthy = min(w.leastHealthy, len(slices.DeleteFunc(slices.Clone(w.Tasks), func(t Task) bool { return !t.Wanted || t.State != Running })))
}

func (w *swarm) scale() {
	slots, want := w.slots(), w.Replicas
	if w.Surged {
		want++
	}
	if len(slots) < want {
		free := 1
		for slots[free] != nil {
			free++
		}
		w.add(free)
	}
	if len(slots) <= want {
		return
	}
	idle := func(slot int) int {
		return 1 - min(1+slices.IndexFunc(slots[slot], func(i int) bool { return w.Tasks[i].State == Running }), 1)
	}
	order := slices.SortedFunc(maps.Keys(slots), func(a, b int) int { return cmp.Or(idle(a)-idle(b), a-b) })
	rank, onNode := map[int]int{}, map[string]int{}
	for _, slot := range order {
		rank[slot] = len(slots) + 1
		if node := w.Tasks[slots[slot][0]].Node; len(slots[slot]) == 1 && node != "" {
			onNode[node]++
			rank[slot] = onNode[node]
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return rank[a] - rank[b] })
	for _, i := range slots[order[want]] {
		w.Tasks[i].Wanted, w.Tasks[i].State = false, Ended
	}
}

func (w *swarm) dirty(i int) bool {
	t := w.Tasks[i]
	by, added := w.placedBy[t.ID]
	if added && by.Override == w.Override {
		return false
	}
	return t.Node == "" || w.excluded(t.Node) || w.outdated && !added && !w.Outdated && len(w.orders) > 0
}

// update keeps a slot's clean task and stops its others at once, whether or not that task runs.
func (w *swarm) update() {
	slots := w.slots()
	for _, slot := range slices.Sorted(maps.Keys(slots)) {
		tasks := slots[slot]
		if w.updated || len(tasks) == 1 && !w.dirty(tasks[0]) {
			continue
		}
		w.updated, w.RollingOut = w.Override != "", w.Override != ""
		clean := slices.IndexFunc(tasks, func(i int) bool { return !w.dirty(i) })
		if clean < 0 {
			w.add(slot)
		}
		for at, i := range tasks {
			if at != clean && (clean >= 0 || w.Override == "") {
				w.Tasks[i].Wanted, w.Tasks[i].State = false, Ended
			}
		}
	}
}

func (w *swarm) schedule() {
	for i := range w.Tasks {
		t := &w.Tasks[i]
		switch w.age[t.ID]++; {
		case !t.Wanted:
		case t.Node == "":
			t.Node, w.age[t.ID] = w.emptiest(w.placedBy[t.ID]), 0
		case t.State == Starting && w.age[t.ID] >= w.startAfter && t.Node == w.sickOn:
			w.fail(t)
		case t.State == Starting && w.age[t.ID] >= w.startAfter:
			t.State, t.Health = Running, Passing
		case t.Node == w.silent:
			t.Health = Unreported
		}
	}
}

// emptiest returns no node if the placement admits none.
func (w *swarm) emptiest(placement Order) (best string) {
	hosts := w.hosts()
	for _, n := range w.cluster.Nodes {
		count := occurrences(hosts, n.ID)
		overridden := placement.Override != ""
		if n.ID == w.closed || !n.Active || overridden && (!slices.Contains(placement.Nodes, n.ID) || placement.Override.Blocks() && count > 0) {
			continue
		}
		if best == "" || count < occurrences(hosts, best) {
			best = n.ID
		}
	}
	return best
}
