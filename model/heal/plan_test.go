package heal

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

var backIsLate = Findings{
	Late:    map[string]string{"back": "back is late"},
	Waiting: map[string]string{"front": "back is late", "mail": "back is late"},
}

// running returns a container of the service that its name begins with. A
// quota of zero is none.
func running(name string, quota, use model.Cores) model.ContainerReport {
	service, _, _ := strings.Cut(name, ".")
	c := model.ContainerReport{ID: name, Service: service, Managed: true, Usage: model.Some(model.Usage{CPU: use})}
	if quota > 0 {
		c.Declared.CPU, c.Limits.CPU = model.LimitOf(quota), model.LimitOf(quota)
	}
	if strings.HasPrefix(service, "job") {
		c.Labels.Class = model.Batch
	}
	return c
}

func changed(c model.ContainerReport, change func(*model.ContainerReport)) model.ContainerReport {
	change(&c)
	return c
}

// obey does what an agent would: a yielder keeps a fifth of a core, and a
// receiver takes its offer on top of what it declared.
func obey(p Plan, containers []model.ContainerReport) {
	for i := range containers {
		c := &containers[i]
		switch order := p.Orders[c.Service]; {
		case !c.Managed || c.Paused || len(c.Pinned) > 0 || !c.Limits.CPU.Limited():
		case order.Rule == model.RuleYield:
			c.Limits.CPU = model.LimitOf(min(c.Limits.CPU.Or(0), 0.2))
		default:
			c.Limits.CPU = model.LimitOf(c.Declared.CPU.Or(0) + order.Cores)
		}
	}
}

func TestWhereYieldedCPUGoes(t *testing.T) {
	type host = []model.ContainerReport
	front, back := running("front", 1, 0.1), running("back", 1, 0.9)
	for name, c := range map[string]struct {
		host      host
		throttled string
		want      string
	}{
		"to the late stage":    {host{front, back}, "", "back stretch 0.80, front yield 0.00"},
		"among its replicas":   {host{front, back, running("back.2", 1, 1)}, "", "back stretch 0.40, front yield 0.00"},
		"from every waiter":    {host{front, running("mail", 0.5, 0), back, running("auth", 1, 0)}, "", "back stretch 1.10, front yield 0.00, mail yield 0.00"},
		"to batch work first":  {host{front, back, running("job", 0.5, 0.5)}, "", "front yield 0.00, job delay-slot 0.80"},
		"up to its ceiling":    {host{front, back, running("job", 0.1, 0.1)}, "", "back stretch 0.50, front yield 0.00, job delay-slot 0.30"},
		"unlimited batch work": {host{front, back, running("job", 0, 1)}, "", "front yield 0.00, job delay-slot 0.00"},
		"idle batch work":      {host{front, back, running("job", 0, 0), running("job2", 1, 0.1)}, "", "back stretch 0.80, front yield 0.00"},
		"late on another host": {host{front}, "", "front yield 0.00"},
		"a throttled waiter":   {host{front, back}, "front", ""},
		"an unlimited waiter":  {host{running("front", 0, 0.1), back}, "", ""},
		"a paused waiter":      {host{changed(front, func(c *model.ContainerReport) { c.Paused = true }), back}, "", ""},
		"a pinned waiter":      {host{changed(front, func(c *model.ContainerReport) { c.Pinned = []model.Knob{model.KnobCPU} }), back}, "", ""},
		"one held by pin":      {host{changed(front, func(c *model.ContainerReport) { c.Pin.CPU = model.Some[model.Cores](1) }), back}, "", ""},
		"an unmanaged stage":   {host{front, changed(back, func(c *model.ContainerReport) { c.Managed = false })}, "", "front yield 0.00"},
	} {
		var p Plan
		for round := range 5 {
			p = p.Next(backIsLate, c.host, func(service string) bool { return service == c.throttled })
			obey(p, c.host)
			var orders []string
			for _, service := range slices.Sorted(maps.Keys(p.Orders)) {
				order := p.Orders[service]
				orders = append(orders, fmt.Sprintf("%s %s %.2f", service, order.Rule, order.Cores))
				if !strings.HasSuffix(order.Reason, "back is late") {
					t.Errorf("%s: the reason is %q", name, order.Reason)
				}
			}
			if got := strings.Join(orders, ", "); round > 0 && got != c.want {
				t.Errorf("%s, round %d: got %q, want %q", name, round, got, c.want)
			}
		}
	}
}

func TestNoMoreIsOfferedThanWasYielded(t *testing.T) {
	cores := rapid.Map(rapid.IntRange(0, 200), func(n int) model.Cores { return model.Cores(n) / 100 })
	seldom := rapid.SampledFrom([]bool{false, false, false, true})
	calm := func(string) bool { return false }
	rapid.Check(t, func(t *rapid.T) {
		var host []model.ContainerReport
		for i, service := range rapid.SliceOfN(rapid.SampledFrom([]string{"front", "mail", "back", "auth", "job", "job2"}), 2, 12).Draw(t, "services") {
			c := running(fmt.Sprint(service, ".", i), cores.Draw(t, "quota"), cores.Draw(t, "use"))
			c.Managed, c.Paused = !seldom.Draw(t, "unmanaged"), seldom.Draw(t, "paused")
			host = append(host, c)
		}
		var p Plan
		for range 4 {
			next := p.Next(backIsLate, host, calm)
			if shuffled := p.Next(backIsLate, rapid.Permutation(host).Draw(t, "order"), calm); !reflect.DeepEqual(next.Orders, shuffled.Orders) {
				t.Fatalf("one host gave both %+v and %+v", next, shuffled)
			}
			p = next
			obey(p, host)
			var gained model.Cores
			for _, c := range host {
				gained += c.Limits.CPU.Or(0) - c.Declared.CPU.Or(0)
			}
			if gained > 1e-6 || p.Offered > p.Yielded+1e-6 || p.Orders["auth"].Rule != "" {
				t.Fatalf("the host gained %v under %+v", gained, p)
			}
		}
		if after := p.Next(Findings{}, host, calm); !reflect.DeepEqual(after, Plan{}) {
			t.Fatalf("with no late stage the plan is %+v", after)
		}
	})
}
