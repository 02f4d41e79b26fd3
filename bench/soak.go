package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/api"
	"trimtab/internal/load"
)

const (
	soakServices   = 20
	soakChurnEvery = 2 * time.Second
	soakReadEvery  = 5 * time.Second
)

var soakGauges = []struct {
	metric, title string
	unit          float64
}{
	{"process_resident_memory_bytes", "Resident memory, MiB", 1 << 20},
	{"go_memstats_next_gc_bytes", "Heap goal, MiB", 1 << 20},
	{"go_goroutines", "Goroutines", 1},
	{"process_open_fds", "Descriptors", 1},
}

// soak looks for leaks in a daemon whose containers come and go.
type soak struct{ minutes int }

func (*soak) name() string { return "soak" }

func (b *soak) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.minutes, "soak-minutes", 30, "length of the one run")
}

func (b *soak) run(ctx context.Context, _ settings) (report, error) {
	readings, replaced := make([]series, len(soakGauges)), 0
	err := withDisk(ctx, func(r *rig, dir string) error {
		return r.withDaemon(ctx, dir, []string{"--spans", "--gateway-listen=8080"}, func(ctx context.Context, d *daemon) error {
			const traced = "--zipkin=http://10.7.0.1:9411/api/v2/spans"
			flags := strings.Fields("--network=traced --cpus=0.3 --memory=64m " + enable)
			_, errBack := r.serve(ctx, "back", flags, "--name=back", "--work=500us", traced)
			_, errFront := r.serve(ctx, "front", append(flags, "-l=trimtab.slo=100ms", "-l=trimtab.http.port=8080"), "--name=front", "--work=500us", "--call=http://back:8080/", traced)
			if err := errors.Join(errBack, errFront, d.awaitManaged(ctx, "back", "front")); err != nil {
				return err
			}
			end := time.Now().Add(time.Duration(b.minutes) * time.Minute)
			group, ctx := errgroup.WithContext(ctx)
			every := func(pause time.Duration, step func() error) {
				group.Go(func() (err error) {
					for due := time.Now(); err == nil && time.Now().Before(end); due = due.Add(pause) {
						err = errors.Join(step(), load.Sleep(ctx, time.Until(due.Add(pause))))
					}
					return err
				})
			}
			every(0, func() error {
				result, err := load.Plan{Curve: load.Curve{10, 10, 10, 10, 60}, Timeout: time.Minute, MaxInFlight: 200}.Run(ctx, load.Get(r.client, "http://127.0.0.1:8080/"))
				if result.Failed == result.Requests {
					return errors.Join(errors.New(result.FirstError), err)
				}
				return err
			})
			every(soakChurnEvery, func() error { replaced++; return r.churn(ctx, replaced) })
			every(soakReadEvery, func() error { return r.readGauges(ctx, readings) })
			return group.Wait()
		})
	})
	if err != nil {
		return report{}, err
	}

	// The first third fills windows and caches.
	rows, targets := table{{"Median in each third", "First", "Second", "Last"}}, []target{}
	for i, gauge := range soakGauges {
		third := func(n int) float64 { return readings[i][n*len(readings[i])/3 : (n+1)*len(readings[i])/3].median() }
		rows = append(rows, []string{gauge.title, fmt.Sprintf("%.1f", third(0)), fmt.Sprintf("%.1f", third(1)), fmt.Sprintf("%.1f", third(2))})
		targets = append(targets, target{gauge.title + ": flat", fmt.Sprintf("%.2f × the second third", third(2)/third(1)), third(2) <= flatWithin*third(1)})
	}
	return report{
		method: fmt.Sprintf("One run of %d minutes. Two traced services take bursty load through the gateway, and the dashboard's routes are polled. "+
			"Of %d more containers, all shaped, one is replaced every %v, and every fourth by a service with a new name: %d in all.", b.minutes, soakServices, soakChurnEvery, replaced),
		tables: []table{rows}, targets: targets, raw: readings,
	}, nil
}

// churn starts the nth container, and removes the one whose place it takes.
func (r *rig) churn(ctx context.Context, n int) error {
	service := n % soakServices
	if n%4 == 0 {
		service = n
	}
	_, err := r.Run(ctx, fmt.Sprint("brief", n), slices.Concat(limitFlags(0.2, 32<<20), []string{
		enable, "-l=trimtab.net.egress=10mbit", "-l=com.docker.compose.project=soak", fmt.Sprint("-l=com.docker.compose.service=s", service),
	}), "idle", "--every=1s")
	if err == nil && n > soakServices {
		err = r.remove(ctx, fmt.Sprint("brief", n-soakServices))
	}
	return err
}

func (r *rig) readGauges(ctx context.Context, readings []series) error {
	const daemon = "http://" + api.DefaultAddr
	for _, path := range []string{api.PathStatus, api.PathTrend, api.PathRecommend, api.PathProfile, api.PathExplain + "?service=front"} {
		if err := load.Get(r.client, daemon+path)(ctx, 0); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, daemon+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	for i, gauge := range soakGauges {
		_, text, _ := strings.Cut(regexp.MustCompile("\n"+gauge.metric+" .*").FindString(string(page)), " ")
		value, missing := strconv.ParseFloat(text, 64)
		readings[i], err = append(readings[i], value/gauge.unit), errors.Join(err, missing)
	}
	return err
}
