package docker

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"trimtab/model"
)

func TestDeclared(t *testing.T) {
	const mib = 1 << 20
	cores, bytes := model.LimitOf[model.Cores], model.LimitOf[model.Bytes]
	for name, tc := range map[string]struct {
		in   container.Resources
		want model.Declared
	}{
		"nothing":           {},
		"--cpus":            {container.Resources{NanoCPUs: 25e7}, model.Declared{CPU: cores(0.25)}},
		"quota alone":       {container.Resources{CPUQuota: 150_000}, model.Declared{CPU: cores(1.5)}},
		"quota and period":  {container.Resources{CPUQuota: 25_000, CPUPeriod: 50_000}, model.Declared{CPU: cores(0.5)}},
		"quota lifted":      {container.Resources{CPUQuota: -1, CPUPeriod: 50_000}, model.Declared{}},
		"shares and cpuset": {container.Resources{CPUShares: 512, CpusetCpus: "2,0,1"}, model.Declared{Shares: model.Some(512), CPUSet: "0-2"}},
		"swap by default":   {container.Resources{Memory: 64 * mib}, model.Declared{Memory: bytes(64 * mib), Swap: bytes(64 * mib)}},
		"no swap":           {container.Resources{Memory: 64 * mib, MemorySwap: 64 * mib}, model.Declared{Memory: bytes(64 * mib), Swap: bytes(0)}},
		"some swap":         {container.Resources{Memory: 64 * mib, MemorySwap: 80 * mib}, model.Declared{Memory: bytes(64 * mib), Swap: bytes(16 * mib)}},
		"unlimited swap":    {container.Resources{Memory: 64 * mib, MemorySwap: -1}, model.Declared{Memory: bytes(64 * mib)}},
		"memory lifted":     {container.Resources{Memory: -1, MemorySwap: -1}, model.Declared{}},
	} {
		if got := declared(tc.in); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}

func TestServiceNames(t *testing.T) {
	for _, tc := range []struct {
		labels      map[string]string
		full, short string
	}{
		{nil, "box", "box"},
		{map[string]string{"com.docker.compose.project": "my_shop", "com.docker.compose.service": "web_ui"}, "my_shop_web_ui", "web_ui"},
		{map[string]string{"com.docker.compose.service": "web"}, "box", "box"},
		{map[string]string{"com.docker.swarm.service.name": "shop_web"}, "shop_web", "shop_web"},
		{map[string]string{
			"com.docker.swarm.service.name": "shop_web", "com.docker.stack.namespace": "shop",
			"com.docker.compose.project": "built", "com.docker.compose.service": "here",
		}, "shop_web", "web"},
		// A replica, a `docker compose run`, and a `docker run` of the image that Compose built.
		{shopWeb("version", "2.40.0", "container-number", "2", "oneoff", "False"), "shop_web", "web"},
		{shopWeb("version", "1.29.2", "oneoff", "True"), "box", "box"},
		{shopWeb("version", "2.40.0"), "box", "box"},
		// A task, and a `docker run` of an image that was committed from one.
		{map[string]string{"com.docker.swarm.service.name": "web", "com.docker.swarm.task.name": "box"}, "web", "web"},
		{map[string]string{"com.docker.swarm.service.name": "web", "com.docker.swarm.task.name": "web.1.xyz"}, "box", "box"},
	} {
		if c := identify("id", "box", tc.labels); c.Service != tc.full || c.ShortName != tc.short {
			t.Errorf("%v: got %q and %q, want %q and %q", tc.labels, c.Service, c.ShortName, tc.full, tc.short)
		}
	}
}

// shopWeb returns the labels of a Compose service, with more of Compose's as keys and values.
func shopWeb(more ...string) map[string]string {
	labels := map[string]string{"com.docker.compose.project": "shop", "com.docker.compose.service": "web"}
	for pair := range slices.Chunk(more, 2) {
		labels["com.docker.compose."+pair[0]] = pair[1]
	}
	return labels
}

func TestAnInteractiveRunIsAOneOff(t *testing.T) {
	for name, tc := range map[string]struct {
		config  container.Config
		restart container.RestartPolicyMode
		want    bool
	}{
		"docker run -it":                  {container.Config{AttachStdout: true, OpenStdin: true, StdinOnce: true}, "no", true},
		"docker run -it --restart always": {container.Config{AttachStdout: true, OpenStdin: true, StdinOnce: true}, "always", false},
		"Compose's stdin_open":            {container.Config{AttachStdout: true, OpenStdin: true}, "no", false},
	} {
		d := describe(container.InspectResponse{Config: &tc.config, ContainerJSONBase: &container.ContainerJSONBase{
			State: &container.State{}, HostConfig: &container.HostConfig{RestartPolicy: container.RestartPolicy{Name: tc.restart}},
		}})
		if d.OneOff != tc.want {
			t.Errorf("%s: OneOff is %v", name, d.OneOff)
		}
	}
}

func TestOnlyFailedChecksMakeAContainerUnhealthy(t *testing.T) {
	for name, tc := range map[string]struct {
		running, paused bool
		health          container.Health
		want            bool
	}{
		"failing":            {true, false, container.Health{Status: container.Unhealthy, FailingStreak: 3}, true},
		"one check failed":   {true, false, container.Health{Status: container.Healthy, FailingStreak: 1}, false},
		"starting":           {true, false, container.Health{Status: container.Starting, FailingStreak: 2}, false},
		"paused":             {true, true, container.Health{Status: container.Unhealthy, FailingStreak: 1}, false},
		"just after a pause": {true, false, container.Health{Status: container.Unhealthy}, false},
		"exited":             {false, false, container.Health{Status: container.Unhealthy, FailingStreak: 3}, false},
	} {
		d := describe(container.InspectResponse{Config: &container.Config{}, ContainerJSONBase: &container.ContainerJSONBase{
			State: &container.State{Running: tc.running, Paused: tc.paused, Pid: 1, Health: &tc.health}, HostConfig: &container.HostConfig{},
		}})
		if d.Unhealthy != tc.want {
			t.Errorf("%s: Unhealthy is %v", name, d.Unhealthy)
		}
	}
}

func TestAOneOffContainerServesNoRequests(t *testing.T) {
	labels := shopWeb("oneoff", "True")
	maps.Copy(labels, map[string]string{"trimtab.enable": "true", "trimtab.slo": "5ms", "Trimtab.HTTP.Port": "80", "trimtab.http.host": "*", "trimtab.trace-name": "web"})
	if c := identify("id", "shop-web-run-1", labels); !c.OneOff || !maps.Equal(c.Labels, model.RawLabels{"trimtab.enable": "true"}) {
		t.Errorf("got %+v", c)
	}
}

func TestNamesAndLabelsAreBounded(t *testing.T) {
	long := strings.Repeat("é", 50_000)
	labels := shopWeb("service", long)
	labels["trimtab.trace-name"], labels["trimtab."+long] = long, "1"
	for i := range 1000 {
		labels[fmt.Sprint("trimtab.a", i)] = long
	}
	c, other := identify("id", long, labels), identify("id", "box", shopWeb("service", long+"2"))
	for _, name := range []string{c.Name, c.Service, c.ShortName} {
		if len(name) > model.MaxNameBytes || !utf8.ValidString(name) {
			t.Errorf("a name of %d bytes: %.200q", len(name), name)
		}
	}
	if c.Service == other.Service {
		t.Error("two services have one name")
	}
	parsed, errs := model.ParseLabels(c.Labels, c.Declared)
	if parsed.TraceName != "" || len(errs) > 20 || !strings.Contains(fmt.Sprint(errs), "longer than 4096 bytes") {
		t.Errorf("%d errors, and a trace name of %d bytes", len(errs), len(parsed.TraceName))
	}
}

func TestHookDevices(t *testing.T) {
	requests := func(driver string) container.HostConfig {
		return container.HostConfig{Resources: container.Resources{DeviceRequests: []container.DeviceRequest{{Driver: driver}}}}
	}
	for name, tc := range map[string]struct {
		config container.HostConfig
		want   bool
	}{
		"none": {container.HostConfig{Runtime: "runc"}, false}, "--runtime nvidia": {container.HostConfig{Runtime: "nvidia"}, true},
		"--gpus all": {requests(""), true}, "Compose's driver": {requests("nvidia"), true}, "CDI": {requests("cdi"), false},
	} {
		if got := hookDevices(&tc.config); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestHeapFollowsLimit(t *testing.T) {
	for command, want := range map[string]bool{
		"/usr/bin/java -jar app.jar": true, "java -Xmx1g -jar app.jar": false, "run.sh JAVA_HOME=/opt/jdk": true,
		"node app.js": true, "node --max-old-space-size=512 app.js": false, "javac": false, "nginx": false,
	} {
		if got := heapFollowsLimit(settings([]string{command}, nil)); got != want {
			t.Errorf("%s: got %v", command, got)
		}
	}
}

func TestAddressesOfADualStackNetwork(t *testing.T) {
	got := addresses(&container.NetworkSettings{Networks: map[string]*network.EndpointSettings{
		"both": {IPAddress: "172.18.0.2", GlobalIPv6Address: "fd00::2"}, "six": {GlobalIPv6Address: "fd01::2"},
	}})
	want := []model.Address{{IP: netip.MustParseAddr("172.18.0.2"), IPv6: netip.MustParseAddr("fd00::2")}, {IP: netip.MustParseAddr("fd01::2")}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestGateway(t *testing.T) {
	for _, tc := range []struct{ subnet, part, given, want string }{
		{"172.18.0.0/16", "", "172.18.0.254", "172.18.0.254"},
		{"fd00::/64", "", "fd00::1/64", "fd00::1"},
		{"172.17.0.0/16", "", "", "172.17.0.1"},
		{"10.1.0.0/16", "10.1.0.0/24", "", "10.1.0.1"},
		{"10.1.0.0/16", "10.1.5.0/24", "", "10.1.5.0"},
		{"", "", "", ""},
	} {
		got, ok := gateway(network.IPAMConfig{Subnet: tc.subnet, IPRange: tc.part, Gateway: tc.given})
		if ok != (tc.want != "") || ok && got.String() != tc.want {
			t.Errorf("%+v: got %v, %v", tc, got, ok)
		}
	}
}

func TestVisibleHeap(t *testing.T) {
	for _, tc := range []struct {
		command, env string
		want         model.Bytes
	}{
		{"nginx", "PATH=/bin", 0},
		{"java|-Xms64m|-Xmx512m|-jar|a.jar", "", 512 * model.MiB},
		{"java|-XX:MaxHeapSize=1073741824", "", model.GiB},
		{"java|-XX:MaxRAMPercentage=62.5", "", 640 * model.MiB},
		{"sh|-c|cd /app && exec java '-Xmx2G' -jar a.jar", "", 2 * model.GiB},
		{"sh|-c|java -Xmx${HEAP}m", "HEAP=300", 300 * model.MiB},
		{"sh|-c|java -Xmx${HEAP:-700m}", "", 700 * model.MiB},
		{"sh|-c|java -Xmx$HEAP", "", 0},
		{"start.sh", "JAVA_OPTS=-Xms1g -Xmx1536m -Dhome=$HOME|LANG=C", 1536 * model.MiB},
		{"java|-Xmx256m", "JAVA_TOOL_OPTIONS=-Xmx768m", 768 * model.MiB},
		{"node|--max-old-space-size=400|a.js", "", 400 * model.MiB},
		{"npm|start", "NODE_OPTIONS=--max_old_space_size 900", 900 * model.MiB},
		{"/app", "GOMEMLIMIT=200MiB", 200 * model.MiB},
		{"sh|-c|GOMEMLIMIT=4096B /app", "", 4096},
		{"/app", "GOMEMLIMIT=off|NOT_GOMEMLIMIT=1GiB", 0},
		{"java|-Xmx99999999999999999999t|-Xmx5zebras|-XX:MaxRAMPercentage=900", "GOMEMLIMIT=9223372036854775807", 0},
	} {
		got := visibleHeap(settings(strings.Split(tc.command, "|"), strings.Split(tc.env, "|")), model.LimitOf(model.GiB))
		if got != tc.want {
			t.Errorf("%q with %q: got %v, want %v", tc.command, tc.env, got, tc.want)
		}
	}
}
