package docker

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// live is a private engine that DOCKER_HOST points at.
type live struct {
	*testbed.Engine
	t *testing.T
}

func newLive(t *testing.T) live {
	bed := testbed.New(t)
	t.Setenv("DOCKER_HOST", bed.Host())
	return live{bed, t}
}

func (l live) run(name, flags, args string) *testbed.Container {
	l.t.Helper()
	c, err := l.Run(l.t.Context(), name, strings.Fields(flags), strings.Fields(args)...)
	l.must(err)
	return c
}

func (l live) docker(args string) {
	l.t.Helper()
	_, err := l.Docker(l.t.Context(), strings.Fields(args)...)
	l.must(err)
}

func (l live) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func TestLiveDescription(t *testing.T) {
	l := newLive(t)
	began := time.Now()
	web := l.run("web", `--cpus=0.5 --cpu-shares=512 --cpuset-cpus=0 --memory=128m --memory-swap=160m --env=GOMEMLIMIT=100MiB
		--publish=8081:80 --publish=127.0.0.1:8082:81 --publish=53:53/udp
		--label=trimtab.enable=true --label=com.docker.compose.project=shop --label=com.docker.compose.service=web`, "idle")
	l.run("on-host", "--network=host", "idle")
	l.run("joined", "", "idle")
	l.run("joiner", "--network=container:joined", "idle")
	l.docker("create --name=never-started " + testbed.Image + " idle")

	e := connect(t)
	all, err := e.Containers(t.Context())
	l.must(err)
	if len(all) != 4 {
		t.Fatalf("got %+v, want the four that run", all)
	}
	for i, name := range []string{"joined", "joiner", "on-host"} {
		if c := all[i]; c.Name != name || c.Service != name || !c.SharedNetwork || c.Declared != (model.Declared{}) {
			t.Errorf("got %+v, want %s with a shared network and no limits", c, name)
		}
	}
	want := model.Container{
		ID: web.ID, Name: "web", Service: "shop_web", ShortName: "web", PID: web.PID, Created: all[3].Created, Started: all[3].Started,
		Labels: model.RawLabels{"trimtab.enable": "true"}, Heap: 100 * model.MiB, Addresses: []model.Address{{IP: netip.MustParseAddr(web.IP)}},
		Published: []model.PublishedPort{{Published: 8081, Target: 80}, {IP: netip.MustParseAddr("127.0.0.1"), Published: 8082, Target: 81}},
		Declared: model.Declared{
			CPU: model.LimitOf[model.Cores](0.5), Shares: model.Some(512), CPUSet: "0",
			Memory: model.LimitOf(128 * model.MiB), Swap: model.LimitOf(32 * model.MiB),
		},
		DiskLimits: model.Some[model.DiskLimits](""),
	}
	if !reflect.DeepEqual(all[3], want) || want.Created.Before(began) || want.Started.Before(want.Created) {
		t.Errorf("got  %+v\nwant %+v", all[3], want)
	}

	info, err := e.Info(t.Context())
	if err != nil || info.ID == "" || !info.Local || info.CgroupDriver != "cgroupfs" {
		t.Errorf("Info() = %+v, %v", info, err)
	}
}

// Swarm allocates virtual IPs and ingress ports also where the kernel cannot balance them.
func TestLiveEndpoints(t *testing.T) {
	node := testbed.NewLab(t, 1, 1).Nodes[0]
	t.Setenv("DOCKER_HOST", node.Host())
	l := live{node.Engine, t}
	l.docker("network create --driver=overlay --subnet=10.9.0.0/24 shop")
	l.docker(`service create --detach --no-resolve-image --name=web --replicas=0 --network=shop --publish=80:8080 --publish=target=8443
		--publish=53:53/udp --publish=mode=host,published=81,target=8081 ` + testbed.Image)
	e := connect(t)
	testenv.Eventually(t, "Swarm has allocated the endpoint", func() error {
		services, err := e.Services(t.Context())
		l.must(err)
		got := services[0].Endpoint
		if !slices.Contains(got.VirtualIPs, netip.MustParseAddr("10.9.0.2")) || len(got.Ingress) != 2 || got.Target(80) != 8080 || got.Target(30000) != 8443 || got.Target(81) != 81 {
			return fmt.Errorf("got %+v", got)
		}
		return nil
	})
}

func TestLiveFollow(t *testing.T) {
	l := newLive(t)
	e := connect(t)
	e.intervals.relist = never // so that each step depends on its event
	snapshots := record(t, e.Follow)
	snapshots.until("the default bridge is known", func(s Snapshot) bool { return len(s.Bridges) == 1 })

	first := l.run("web", "--cpus=0.5", "idle")
	snapshots.until("the start is seen", func(s Snapshot) bool { return named(s, "web").PID == first.PID })
	l.docker("update --cpus=0.75 web")
	snapshots.until("the update is seen", func(s Snapshot) bool { return named(s, "web").Declared.CPU.Or(0) == 0.75 })
	l.docker("restart web")
	snapshots.until("the restart is seen", func(s Snapshot) bool { return len(s.Containers) == 1 && s.Containers[0].PID != first.PID })
	l.docker("rename web shop")
	snapshots.until("the new name is seen", func(s Snapshot) bool { return named(s, "shop").ID == first.ID })

	// The image has no shell, so the check can only fail.
	l.run("sidecar", "--network=container:shop --health-cmd=true --health-interval=1s --health-retries=1 --health-start-period=3s", "idle")
	snapshots.until("the join is seen", func(s Snapshot) bool { return named(s, "shop").SharedNetwork })
	snapshots.until("the health check has a verdict", func(s Snapshot) bool { return !named(s, "sidecar").Starting })
	l.docker("rm --force sidecar")
	snapshots.until("the network is its own again", func(s Snapshot) bool { return len(s.Containers) == 1 && !s.Containers[0].SharedNetwork })
	l.run("booting", "--health-cmd=true --health-interval=1h", "idle")
	snapshots.until("a container is starting", func(s Snapshot) bool { return named(s, "booting").Starting })

	for flags, address := range map[string]string{"--subnet=10.9.0.0/24": "10.9.0.1", "--subnet=10.8.0.0/16 --ip-range=10.8.5.0/24": "10.8.5.0"} {
		l.docker("network create " + flags + " extra")
		if held, err := l.Command(t.Context(), "ip", "address", "show", "to", address).Output(); err != nil || len(held) == 0 {
			t.Errorf("no bridge has the address %s: %v", address, err)
		}
		snapshots.until("the bridge is seen", func(s Snapshot) bool { return slices.Contains(s.Bridges, netip.MustParseAddr(address)) })
		l.docker("network rm extra")
		snapshots.until("the bridge is gone", func(s Snapshot) bool { return len(s.Bridges) == 1 })
	}

	before := len(snapshots.all())
	l.must(l.Stop(t.Context()))
	snapshots.until("the outage is seen", func(s Snapshot) bool { return s.Err != nil })
	l.must(l.Start(t.Context()))
	snapshots.until("the engine is back", holds(2))
	for _, s := range snapshots.all()[before:] {
		if len(s.Containers) != 2 {
			t.Errorf("a container looked gone during the outage: %+v", s)
		}
	}
	l.docker("kill shop")
	snapshots.until("events flow again", holds(1))
}

func TestLiveStats(t *testing.T) {
	l := newLive(t)
	c := l.run("web", "--cpus=0.1 --memory=128m", "serve")
	samples := recordStats(t, connect(t), c.ID)
	for _, path := range []string{"/hold?mib=32", "/spin?threads=1"} {
		testenv.Eventually(t, "the container answers", func() error {
			resp, err := l.HTTP().Get("http://" + c.IP + ":8080" + path)
			if err == nil {
				resp.Body.Close()
			}
			return err
		})
	}
	got := samples.until("the load shows", func(s model.Sample) bool {
		d, _ := s.Detail.Get()
		return s.ThrottledPeriods > 0 && s.ThrottledTime > 0 && d.Unreclaimable >= 32*model.MiB && d.Traffic.Or(model.Traffic{}).Sent > 0
	})
	if k, err := c.Kernel(); err != nil || got.CPUTime > k.CPUTime || got.ThrottledPeriods > k.Throttled || got.Memory > 64*model.MiB {
		t.Errorf("the API says %+v, and the kernel later %+v, %v", got, k, err)
	}

	l.must(l.Restart(t.Context()))
	l.docker("kill web")
	l.docker("wait web")
	restarted := time.Now()
	l.docker("start web")
	samples.until("samples of the new run arrive", func(s model.Sample) bool { return s.Time.After(restarted) && s.Memory < 32*model.MiB })
	for _, s := range samples.all() {
		if s.CPUTime == 0 || !s.Detail.Known() {
			t.Errorf("an exited container gave %+v", s)
		}
	}
}
