// Package servers runs unmodified nginx, gunicorn, Redis, PostgreSQL and grpc-go on a test
// engine, and loads them from a container. The latency benchmark and its test share it.
package servers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/bench/protocols/result"
	"trimtab/test/testbed"
)

const (
	// Headroom is a throttled server's quota, as a multiple of its mean use. The load's seconds take
	// turns at 1.5 and 0.5 times the mean, so such a server falls behind in one and catches up in the next.
	Headroom = 1.2

	image = "trimtab-protocols"
)

// Server is one of the servers. Its container has no labels, and so is only watched.
type Server struct {
	*testbed.Container
	// Title names it in a table.
	Title string
	url   string
	// perRequest is the CPU time that a request took when the server had no quota.
	perRequest time.Duration
}

// Set is all the servers. They keep off the last CPU.
type Set struct {
	Servers []*Server
	engine  *testbed.Engine
	// rate is the requests a second that each gets.
	rate int
}

// recipe says how to start a server and how to reach it.
type recipe struct {
	name, title string
	// url has a %s for the server's address.
	url     string
	flags   []string
	command []string
}

func recipes() ([]recipe, error) {
	// Debian keeps PostgreSQL's server out of the PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is not in /usr/lib/postgresql")
	}
	postgres := fmt.Sprintf("%[1]s/initdb --no-sync --no-locale --auth=trust --username=postgres /data/db && "+
		"echo 'host all all all trust' >>/data/db/pg_hba.conf && exec %[1]s/postgres -D /data/db -h '*' -k /data -N 300", filepath.Dir(found[0]))
	nginx := []string{"/usr/sbin/nginx", "-e", "stderr", "-c", "/site/nginx.conf"}
	all := []recipe{
		{"nginx", "nginx", "http://%s/", nil, nginx},
		{"nginx-tls", "nginx with TLS", "https://%s/", nil, nginx},
		{"gunicorn", "gunicorn", "http://%s:8000/", []string{"--tmpfs=/tmp"}, []string{"/usr/bin/gunicorn", "--bind=:8000", "--workers=2", "--chdir=/site", "app"}},
		{"redis", "Redis", "redis://%s:6379", nil, []string{"/usr/bin/redis-server", "--protected-mode", "no", "--save", ""}},
		// initdb refuses to run as root, and starts its helpers through /bin/sh.
		{"postgres", "PostgreSQL", "postgres://%s:5432", []string{"--user=65534", "--env=TZ=UTC", "--tmpfs=/data:mode=1777", "--volume=/run/machine/usr/bin:/bin:ro"}, []string{"/bin/sh", "-c", postgres}},
		{"grpc", "gRPC", "grpc://%s:50051", nil, []string{"/protocols", "grpc"}},
	}
	for _, program := range []string{nginx[0], "/usr/bin/gunicorn", "/usr/bin/redis-server"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Installed returns an error that names the packages to install, if a server is missing.
func Installed() error {
	if _, err := recipes(); err != nil {
		return fmt.Errorf("%w; this needs Debian's nginx-light, gunicorn, redis-server and postgresql", err)
	}
	return nil
}

// Start starts the servers with their files in dir, and measures the CPU that they take for a rate of requests a second.
func Start(ctx context.Context, engine *testbed.Engine, dir string, rate int) (*Set, error) {
	if err := errors.Join(Installed(), writeSite(dir), engine.LoadProgram(ctx, "bench/protocols")); err != nil {
		return nil, err
	}
	all, err := recipes()
	if err != nil {
		return nil, err
	}
	protocols, err := testbed.Build(ctx, "trimtab/bench/protocols")
	if err != nil {
		return nil, err
	}
	common := []string{"--volume=" + dir + ":/site:ro", "--volume=" + protocols + ":/protocols:ro", fmt.Sprintf("--cpuset-cpus=0-%d", max(runtime.NumCPU()-2, 0))}
	s := &Set{Servers: make([]*Server, len(all)), engine: engine, rate: rate}
	var group errgroup.Group
	for i, r := range all {
		group.Go(func() error {
			c, err := engine.RunProgram(ctx, r.name, slices.Concat(common, r.flags), r.command[0], r.command[1:]...)
			if err == nil {
				s.Servers[i] = &Server{Container: c, Title: r.title, url: fmt.Sprintf(r.url, c.IP)}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return s, s.calibrate(ctx)
}

func (s *Set) calibrate(ctx context.Context) error {
	// The first load waits until every server has started.
	if _, err := s.Send(ctx, Load{Seconds: 1}); err != nil {
		return err
	}
	outcomes, err := s.Send(ctx, Load{Seconds: 2})
	if err != nil {
		return err
	}
	s.Calibrate(outcomes)
	return nil
}

// Calibrate takes each server's mean use from a load that it served with no quota.
func (s *Set) Calibrate(outcomes map[string]Outcome) {
	for _, server := range s.Servers {
		o := outcomes[server.Name]
		server.perRequest = o.CPUTime / time.Duration(o.Client.Requests)
	}
}

// Throttle gives each server a quota of Headroom times its mean use, or takes the quota away.
func (s *Set) Throttle(ctx context.Context, on bool) error {
	const periodsPerSecond, leastQuota = 10, 1000
	var group errgroup.Group
	for _, server := range s.Servers {
		quota := -1
		if on {
			quota = max(int(Headroom*float64(server.perRequest.Microseconds())*float64(s.rate)/periodsPerSecond), leastQuota)
		}
		group.Go(func() error {
			_, err := s.engine.Docker(ctx, "update", fmt.Sprint("--cpu-quota=", quota), server.Name)
			return err
		})
	}
	return group.Wait()
}

// Load is one run of the client.
type Load struct {
	Seconds int
	Seed    uint64
	// Connections are opened to each server beforehand. The load begins a Pause later.
	Connections int
	Pause       time.Duration
	// BesideServers puts the client on the servers' first CPU. On a CPU of its own it halts
	// while it waits, and a virtual CPU can take milliseconds to wake for the answer.
	BesideServers bool
}

// Outcome is how one server fared under a load.
type Outcome struct {
	Client  result.Client `json:"client"`
	CPUTime time.Duration `json:"cpu_time_ns"`
	// Throttled counts the periods in which it ran out of quota.
	Throttled int64 `json:"throttled_periods"`
}

// Send loads every server, and returns the outcomes by the containers' names.
func (s *Set) Send(ctx context.Context, l Load) (map[string]Outcome, error) {
	urls, before := map[string]string{}, map[string]testbed.Kernel{}
	for _, server := range s.Servers {
		k, err := server.Kernel()
		if err != nil {
			return nil, err
		}
		urls[server.Name], before[server.Name] = server.url, k
	}
	results, err := l.Send(ctx, s.engine, s.rate, urls)
	if err != nil {
		return nil, err
	}
	outcomes := map[string]Outcome{}
	for _, server := range s.Servers {
		k, err := server.Kernel()
		if err != nil {
			return nil, err
		}
		outcomes[server.Name] = Outcome{results[server.Name], k.CPUTime - before[server.Name].CPUTime, k.Throttled - before[server.Name].Throttled}
	}
	return outcomes, nil
}

// Send runs the client in a container, by default on the last CPU. It sends each of the named URLs a rate of requests a second.
func (l Load) Send(ctx context.Context, engine *testbed.Engine, rate int, urls map[string]string) (map[string]result.Client, error) {
	if err := engine.LoadProgram(ctx, "bench/protocols"); err != nil {
		return nil, err
	}
	cpu := runtime.NumCPU() - 1
	if l.BesideServers {
		cpu = 0
	}
	args := []string{
		"run", "--rm", "--pull=never", fmt.Sprint("--cpuset-cpus=", cpu), "--cpu-shares=65536", image, "load",
		fmt.Sprint("--rate=", rate), fmt.Sprint("--seconds=", l.Seconds), fmt.Sprint("--seed=", l.Seed),
		fmt.Sprint("--connections=", l.Connections), fmt.Sprint("--pause=", l.Pause),
	}
	for _, name := range slices.Sorted(maps.Keys(urls)) {
		args = append(args, name+"="+urls[name])
	}
	out, err := engine.Docker(ctx, args...)
	if err != nil {
		return nil, err
	}
	var results map[string]result.Client
	if err := json.Unmarshal([]byte(out), &results); err != nil {
		return nil, fmt.Errorf("read the client's results %q: %w", out, err)
	}
	return results, nil
}
