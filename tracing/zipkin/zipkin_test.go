package zipkin_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"
	"google.golang.org/protobuf/proto"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/zipkin"
)

func TestZipkinJSONOddities(t *testing.T) {
	spans, _ := spantest.Decode(t, zipkin.DecodeJSON, []byte(`[{"traceId":"A","id":"b","parentId":"","annotations":[{}],
		"tags":{"http.status_code":200,"error":false},"name":"a\u001b[2J\n`+"\xff"+`",
		"localEndpoint":{"serviceName":"`+strings.Repeat("é", 999)+`"}}]`))
	want := []model.Span{{Trace: model.TraceID{Low: 10}, ID: 11, Name: "a\ufffd[2J \ufffd", Service: strings.Repeat("é", decode.MaxNameBytes/2)}}
	if got := spans; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func zipkinProtoBatch() []byte {
	id := []byte{0, 0, 0, 0, 0, 0, 0, 7}
	return spantest.Must(proto.Marshal(&zipkin_proto3.ListOfSpans{Spans: []*zipkin_proto3.Span{
		{TraceId: id[:3], Id: id},
		{TraceId: id, Id: id, Shared: true, Tags: map[string]string{"http.route": "/a"}},
	}}))
}

func TestZipkinProtoTakesShortTraceIDsAndSkipsBadSpans(t *testing.T) {
	spans, bad := spantest.Decode(t, zipkin.DecodeProto, zipkinProtoBatch())
	want := []model.Span{{Trace: model.TraceID{Low: 7}, ID: 7, Shared: true, Path: "/a"}}
	if got := spans; !slices.Equal(got, want) || bad != 1 {
		t.Errorf("got %+v, %+v", got, bad)
	}
}

func TestAURLNamesThePeerAndKeepsItsSecrets(t *testing.T) {
	spans, _ := spantest.Decode(t, zipkin.DecodeJSON, []byte(`[{"traceId":"1","id":"1","kind":"CLIENT","tags":{"http.url":"https://ann:pw@pay:8443/charge?key=k"}}]`))
	if got := spans[0]; got.Peer != "pay:8443" || got.Path != "/charge" {
		t.Errorf("got %+v", got)
	}
}

func TestMessagesInZipkinsAnnotations(t *testing.T) {
	for messages, want := range map[int]bool{2: false, 3: true} {
		annotations := strings.Repeat(`{"timestamp":1,"value":"message: {\"message.type\":\"SENT\"}"},`, messages) + `{"value":7}`
		batch := fmt.Sprintf(`[{"traceId":"1","id":"1","tags":{"rpc.system":"grpc"},"annotations":[%s]}]`, annotations)
		var got []model.Span
		if err := zipkin.DecodeJSON([]byte(batch), func(s model.Span, err error) { got = append(got, spantest.Must(s, err)) }); err != nil || len(got) != 1 || got[0].Stream != want {
			t.Errorf("with %d messages: got %+v, %v", messages, got, err)
		}
	}
}

func FuzzZipkinJSON(f *testing.F) {
	f.Add([]byte(`[{"traceId":"1","id":"2","parentId":"2","name":"\u0000","kind":"SERVER","timestamp":1,"duration":2,"tags":{"http.url":"a://b/c?d"}},7]`))
	f.Add([]byte(strings.Repeat("[", 20000)))
	spantest.FuzzDecoder(f, zipkin.DecodeJSON)
}

func FuzzZipkinProto(f *testing.F) {
	f.Add(zipkinProtoBatch())
	f.Add(bytes.Repeat([]byte{0x0b}, 20000))
	spantest.FuzzDecoder(f, zipkin.DecodeProto)
}
