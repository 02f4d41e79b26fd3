package tracing

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/test/spantest"
	"trimtab/test/testenv"
	"trimtab/tracing/internal/recorded"
	"trimtab/tracing/jaeger"
)

func profileOf(t *testing.T, spans []model.Span) profile.Profile {
	learner := profile.NewLearner(wholeHistory())
	a := NewAssembler(Limits{PendingBytes: 256 * model.MiB}, func(trace profile.Trace, err error) {
		if err == nil {
			err = learner.Observe(trace, nil)
		}
		if err != nil {
			t.Error(err)
		}
	})
	a.Add(spantest.Epoch, spans...)
	a.Flush()
	return learner.Profile()
}

func TestEveryWireFormatGivesTheFilesProfile(t *testing.T) {
	for _, name := range []string{"socialnetwork-compose-post.jaeger.json.gz", "hotel-load100.jaeger.json.gz", "hotel-load150.jaeger.json.gz", "example.otlp.json"} {
		data := must(os.ReadFile(testenv.Data(t, "traces/"+name)))
		want := must(analyze(Limits{}, bytes.NewReader(data))).Profile
		zipkinRig, otlpRig, jaegerRig := newRig(Limits{}), newRig(Limits{}), newRig(Limits{})
		f := recorded.File{Limits: DefaultLimits().forJSON(), Emit: func(s model.Span, _ error) {
			post(zipkinRig.Zipkin(), zipkinPath, bytes.NewReader(spantest.ZipkinProto(s)), "Content-Type", protobufType)
			post(otlpRig.OTLP(), otlpPath, bytes.NewReader(spantest.OTLPProto(s)), "Content-Type", protobufType)
			_, _ = jaegerRig.ingest(spantest.JaegerThrift(s), jaeger.DecodeThrift, "test")
		}}
		if err := f.Read(bytes.NewReader(data)); err != nil {
			t.Fatal(err)
		}
		for protocol, r := range map[string]*rig{"Zipkin": zipkinRig, "OTLP": otlpRig, "Jaeger": jaegerRig} {
			if got := profileOf(t, r.got()); !reflect.DeepEqual(got, want) {
				t.Errorf("%s as %s:\ngot  %+v\nwant %+v", name, protocol, got, want)
			}
		}
	}
}
