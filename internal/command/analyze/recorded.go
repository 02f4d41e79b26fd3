package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"trimtab/internal/term"
	"trimtab/model/profile"
	"trimtab/tracing"
)

// progressEvery is the first wait between lines of progress. It grows to 10 s.
const progressEvery = 2 * time.Second

// Recorded reports on the traces in some files or query URLs; "-" is stdin. Progress and warnings go
// to stderr. If an input cannot be read to its end, it returns a report on the rest and an error.
func Recorded(ctx context.Context, inputs []string, stdin io.Reader, stderr io.Writer, o Options) (*Report, error) {
	if err := mayHoldProfile(o.ProfileFile); err != nil {
		return nil, err
	}
	analyzer := tracing.NewAnalyzer(o.Limits, o.Learning)
	stopProgress := showProgress(stderr, analyzer)
	var unread error
	for _, input := range inputs {
		unread = errors.Join(unread, readTraces(ctx, analyzer, input, stdin))
	}
	found := analyzer.Finish()
	stopProgress()
	if unread != nil && analyzer.SpansRead() == 0 {
		return nil, unread
	}
	for _, warning := range warningsOf(found) {
		fmt.Fprintln(stderr, "trimtab: warning:", term.Plain(warning))
	}
	report, err := newReport(found, o)
	if err != nil {
		return nil, errors.Join(unread, err)
	}
	report.partial = unread != nil
	return report, unread
}

func readTraces(ctx context.Context, analyzer *tracing.Analyzer, input string, stdin io.Reader) error {
	switch {
	case input == "-":
		return analyzer.Read("<stdin>", stdin)
	case strings.HasPrefix(input, "http://") || strings.HasPrefix(input, "https://"):
		return analyzer.Fetch(ctx, input)
	}
	file, err := os.Open(input)
	if errors.Is(err, os.ErrNotExist) && strings.Contains(input, "/api/") {
		return fmt.Errorf("%w; a query must begin with http:// or https://", err)
	} else if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory; name the files in it", input)
	}
	return analyzer.Read(input, file)
}

// showProgress prints how many spans have been read, but nothing for work that takes under 2 s.
func showProgress(stderr io.Writer, analyzer *tracing.Analyzer) (stop func()) {
	done := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		for wait := progressEvery; ; wait = min(wait+time.Second, 10*time.Second) {
			select {
			case <-done:
				return
			case <-time.After(wait):
				fmt.Fprintf(stderr, "trimtab: read %s so far\n", term.Count(int(analyzer.SpansRead()), "span"))
			}
		}
	})
	return func() {
		close(done)
		printer.Wait()
	}
}

func warningsOf(found tracing.Analysis) []string {
	warnings := found.Warnings
	if found.Late > 0 {
		warnings = append(warnings, term.Count(int(found.Late), "span")+" came after memory had run out for their trace; raise --max-pending-bytes")
	}
	for _, r := range found.Profile.Requests {
		if r.Route == profile.Pooled {
			warnings = append(warnings, fmt.Sprintf("%s has too many request types, so the least busy are pooled; raise --max-request-types", r.Service))
		}
		if r.Truncated > 0 {
			warnings = append(warnings, fmt.Sprintf("the graph of %s is cut short, at %d stages or at --max-stages", r.Name(), profile.MaxTypeStages))
		}
	}
	return warnings
}
