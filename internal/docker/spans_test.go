package docker

import "testing"

func TestWhoSendsSpansToTheHost(t *testing.T) {
	for _, tc := range []struct {
		text, extraHost string
		want            bool
	}{
		{"OTEL_EXPORTER_OTLP_ENDPOINT=http://host.docker.internal:4318", "", true},
		{"/app --zipkin=http://172.17.0.1:9411/api/v2/spans", "", true},
		{"JAEGER_AGENT_HOST=node", "node:host-gateway", true},
		{"/app", "jaeger-agent:host-gateway", true},
		{"OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4317", "host.docker.internal:host-gateway", false},
		{"/otelcol --endpoint=0.0.0.0:4317", "", false},
		{"DB=172.17.0.1:43170", "", false},
	} {
		if got := sendsSpansToHost(tc.text, []string{tc.extraHost}); got != tc.want {
			t.Errorf("%q with %q: got %v", tc.text, tc.extraHost, got)
		}
	}
}
