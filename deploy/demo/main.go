// Demo sends the shop of docker-compose.yml the same load twice, without and
// then with Trimtab, and prints Trimtab's decisions and which SLOs held. It needs
// Go and Docker, pulls no image, and removes what it made however it ends.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
)

// shop lists the services that have an SLO.
var shop = []string{"frontend", "catalog", "invoices", "reports", "thumbnails"}

const (
	firstChanges = 10
	dashboard    = "http://" + api.DefaultAddr
)

func main() {
	seconds := flag.Int("seconds", 30, "length of each of the two runs of load; the first burst is from 3 to 6")
	stay := flag.Bool("stay", false, "then keep the shop, its load and the dashboard up until Ctrl-C")
	flag.Parse()
	if *seconds < 1 || *seconds > load.MaxSeconds || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "usage: demo [--stay] [--seconds N], with N from 1 to %d\n", load.MaxSeconds)
		os.Exit(2)
	}

	// The signals stay caught, so that a second Ctrl-C cannot cut the cleanup short.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, *seconds, *stay)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, seconds int, stay bool) error {
	p, err := openProject(ctx, seconds)
	if err != nil {
		return err
	}
	// A demo that was killed outright may have left its Trimtab running.
	if err := p.down(ctx); err != nil {
		return err
	}
	if err = compare(ctx, p, seconds); ctx.Err() != nil {
		err = errors.New("interrupted")
	} else if err == nil && stay {
		fmt.Printf("\nThe dashboard stays at %s, under load, until Ctrl-C.\n", dashboard)
		err = keepLoading(ctx, p)
	} else if err == nil {
		fmt.Println("\nTo explore the dashboard at leisure: make demo ARGS=--stay")
	}
	fmt.Println("\nRemoving the demo's containers, network, volume and images.")
	return errors.Join(err, p.down(context.WithoutCancel(ctx)))
}

func compare(ctx context.Context, p *project, seconds int) error {
	fmt.Println("Building the images.")
	if err := p.build(ctx, trimtabImage, "./cmd/trimtab", "deploy/container/Dockerfile"); err != nil {
		return err
	}
	if err := p.build(ctx, workloadImage, "./bench/workload", "bench/workload/Dockerfile"); err != nil {
		return err
	}

	fmt.Println("Starting a shop on one CPU, with no limits and no spans: frontend calls catalog, beside three services that can wait.")
	if err := p.up(ctx, shop...); err != nil {
		return err
	}
	fmt.Printf("Sending %d s of bursty load, without Trimtab.\n", seconds)
	without, err := sendLoad(ctx, p)
	if err != nil {
		return err
	}

	fmt.Println("Starting Trimtab. Nothing else is restarted.")
	slos, err := startTrimtab(ctx, p)
	if err != nil {
		return err
	}
	fmt.Printf("Sending the same load, with Trimtab. Watch it at %s\n", dashboard)
	with, err := sendLoad(ctx, p)
	if err != nil {
		return err
	}

	history, err := p.trimtab(ctx, "history", "--limit", "1000")
	if err != nil {
		return err
	}
	changes := strings.Split(history, "\n")
	fmt.Printf("\n$ trimtab history --limit 1000 | head -n %d\n%s\n", firstChanges, strings.Join(changes[:min(len(changes), firstChanges)], "\n"))
	for _, args := range [][]string{{"explain", "catalog"}, {"status"}} {
		out, err := p.trimtab(ctx, args...)
		if err != nil {
			return err
		}
		fmt.Printf("\n$ trimtab %s\n%s\n", strings.Join(args, " "), out)
	}
	fmt.Println("\nLatency as the customers saw it. Other work on CPU 0 slows both runs.")
	return printLatencies(slos, without, with)
}

// results are by service. Only frontend calls catalog, so it has none.
type results map[string]load.Result

func sendLoad(ctx context.Context, p *project) (results, error) {
	var result results
	out, err := p.output(ctx, "run", "--rm", "-T", "load")
	if err != nil {
		return result, err
	}
	if err := json.Unmarshal([]byte(out), &result); err != nil {
		return result, fmt.Errorf("read the load's result %q: %w", out, err)
	}
	return result, nil
}

func keepLoading(ctx context.Context, p *project) error {
	for {
		if _, err := sendLoad(ctx, p); err != nil {
			select {
			case <-ctx.Done():
				return nil
			default:
				return err
			}
		}
	}
}

// startTrimtab returns each service's SLO, once the whole shop is managed.
func startTrimtab(ctx context.Context, p *project) (map[string]time.Duration, error) {
	if err := p.up(ctx, "trimtab"); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(time.Minute)
	for {
		slos, err := managedSLOs(ctx, p)
		if err == nil {
			return slos, nil
		}
		if load.Sleep(ctx, 200*time.Millisecond) != nil || time.Now().After(deadline) {
			logs, logsErr := p.output(ctx, "logs", "--no-color", "--tail=20", "trimtab")
			return nil, errors.Join(fmt.Errorf("start Trimtab: %w\n%s", err, logs), logsErr)
		}
	}
}

// managedSLOs fails unless Trimtab manages the whole shop.
func managedSLOs(ctx context.Context, p *project) (map[string]time.Duration, error) {
	out, err := p.trimtab(ctx, "status", "--format", "json")
	if err != nil {
		return nil, err
	}
	var status api.Status
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return nil, fmt.Errorf("read trimtab status: %w", err)
	}
	slos := map[string]time.Duration{}
	for _, service := range shop {
		i := slices.IndexFunc(status.Containers, func(c api.Container) bool {
			return c.Service == projectName+"_"+service && c.Managed && c.Latency.Known()
		})
		if i < 0 {
			return nil, fmt.Errorf("%s is not managed", service)
		}
		slos[service] = time.Duration(status.Containers[i].Latency.Or(api.Latency{}).TargetMS.Or(0) * float64(time.Millisecond))
	}
	return slos, nil
}

func printLatencies(slos map[string]time.Duration, without, with results) error {
	fmt.Println()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "SERVICE\tREQUESTS\tFAILED\tSLO\tP99 WITHOUT TRIMTAB\tP99 WITH TRIMTAB")
	for _, service := range shop {
		if _, loaded := with[service]; !loaded {
			continue
		}
		p99 := func(r results) string {
			verdict := "held"
			if r[service].P99 > slos[service] {
				verdict = "MISSED"
			}
			return fmt.Sprintf("%5d ms  %s", r[service].P99.Milliseconds(), verdict)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d ms\t%s\t%s\n", service, with[service].Requests, without[service].Misses()+with[service].Misses(),
			slos[service].Milliseconds(), p99(without), p99(with))
	}
	return table.Flush()
}
