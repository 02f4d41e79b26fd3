package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	zipkin "github.com/openzipkin/zipkin-go/model"
	"github.com/spf13/pflag"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing"
)

const (
	// batchSpans is what zipkin-go's reporter sends at once.
	batchSpans = 100
	volumes    = 10
	// flatWithin is the growth in memory that still counts as none.
	flatWithin = 1.25
)

// ingest sets the whole path of a span, in this process, beside bare decoding.
type ingest struct{ spans int }

type ingestRun struct {
	// Bare and Whole are spans per second of CPU.
	Bare  float64 `json:"bare"`
	Whole float64 `json:"whole"`
	// Held is the live heap after each pass over the spans.
	Held []model.Bytes `json:"held"`
}

func (*ingest) name() string { return "ingest" }

func (b *ingest) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.spans, "ingest-spans", 1_000_000, "most spans to take from the file")
}

func (b *ingest) run(ctx context.Context, s settings) (report, error) {
	batches, spans, err := b.read()
	if err != nil {
		return report{}, fmt.Errorf("read the spans, from TRIMTAB_TEST_DATA: %w", err)
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runs := make([]ingestRun, s.repetitions)
	for i := range runs {
		if runs[i], err = measureIngest(ctx, s, batches, spans); err != nil {
			return report{}, err
		}
	}

	bare, whole := seriesOf(runs, func(r ingestRun) float64 { return r.Bare }), seriesOf(runs, func(r ingestRun) float64 { return r.Whole })
	held := func(passes int) series {
		return seriesOf(runs, func(r ingestRun) float64 { return float64(slices.Max(r.Held[:passes])) / float64(model.MiB) })
	}
	ratio, growth := whole.over(bare), held(volumes).over(held(1)).median()
	return report{
		method: fmt.Sprintf("%d real TrainTicket spans, as Zipkin JSON in batches of %d, on one core and with no socket. Bare decoding is into zipkin-go's model. "+
			"The whole path is the receiver's handler, assembly and learning, on default limits. For %d × the volume the spans are sent again under new trace ids. "+
			"Memory is the most live heap that the path held at the end of any pass.", spans, batchSpans, volumes),
		tables: []table{{
			{"Bare spans/s", "Whole path spans/s", "Ratio", "MiB at 1 ×", fmt.Sprintf("MiB at %d ×", volumes)},
			{bare.text(0), whole.text(0), ratio.text(2), held(1).text(1), held(volumes).text(1)},
		}},
		targets: []target{
			{"≥ 0.7 × the rate of bare decoding", fmt.Sprintf("%.2f ×", ratio.median()), ratio.median() >= 0.7},
			{fmt.Sprintf("Flat memory (≤ %g ×) at %d × the volume", flatWithin, volumes), fmt.Sprintf("%.2f ×", growth), growth <= flatWithin},
		},
		raw: runs,
	}, nil
}

func (b *ingest) read() (batches [][]byte, count int, err error) {
	file, err := os.Open(filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_DATA"), "../shared/data"), "traces", "trainticket.zipkin.json.gz"))
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, 0, err
	}
	var spans []json.RawMessage
	if err := json.NewDecoder(text).Decode(&spans); err != nil {
		return nil, 0, err
	}
	spans = spans[:min(len(spans), b.spans)]
	for chunk := range slices.Chunk(spans, batchSpans) {
		batch, err := json.Marshal(chunk)
		if err != nil {
			return nil, 0, err
		}
		batches = append(batches, batch)
	}
	return batches, len(spans), nil
}

func measureIngest(ctx context.Context, s settings, batches [][]byte, spans int) (run ingestRun, err error) {
	rate := func(take func(batch []byte) error) (float64, error) {
		before, errBefore := processTime(os.Getpid())
		for _, batch := range batches {
			if err := cmp.Or(ctx.Err(), take(batch)); err != nil {
				return 0, err
			}
		}
		after, err := processTime(os.Getpid())
		return float64(spans) / (after - before).Seconds(), cmp.Or(errBefore, err)
	}
	empty := liveHeap()
	if run.Bare, err = rate(func(batch []byte) error { return json.Unmarshal(batch, new([]zipkin.SpanModel)) }); err != nil {
		return run, err
	}

	var lost error
	learner := profile.NewLearner(profile.DefaultLimits())
	assembler := tracing.NewAssembler(tracing.DefaultLimits(), func(t profile.Trace, err error) {
		if err == nil {
			err = learner.Observe(t, nil)
		}
		lost = cmp.Or(lost, err)
	})
	receiver := tracing.NewReceiver(tracing.DefaultLimits(), func(spans []model.Span) { assembler.Add(time.Now(), spans...) }, s.log)
	handler := receiver.Zipkin()
	var rates series
	for pass := range volumes {
		renumber(batches, pass)
		whole, err := rate(func(batch []byte) error {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/api/v2/spans", bytes.NewReader(batch)))
			return lost
		})
		if err != nil {
			return run, err
		}
		rates, run.Held = append(rates, whole), append(run.Held, liveHeap()-empty)
	}
	run.Whole = rates.median()

	// A span that was dropped on the way would have cost less.
	assembler.Flush()
	if counts := assembler.Counts(); counts.Spans+counts.Duplicates != int64(volumes*spans) {
		return run, fmt.Errorf("not all of %d spans were learned from: the receiver counts %+v, and assembly %+v", volumes*spans, receiver.Counts(), counts)
	}
	return run, lost
}

// renumber makes new traces of the spans, by the first digit of each trace id.
func renumber(batches [][]byte, digit int) {
	for _, rest := range batches {
		for found := true; found; {
			if _, rest, found = bytes.Cut(rest, []byte(`"traceId":"`)); found {
				rest[0] = '0' + byte(digit)
			}
		}
	}
}

func liveHeap() model.Bytes {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return model.Bytes(stats.HeapAlloc)
}
