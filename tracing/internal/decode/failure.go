package decode

import (
	"slices"
	"strings"
)

// grpcCodes are gRPC's status codes by number, without their underscores.
var grpcCodes = [...]string{
	"OK", "CANCELLED", "UNKNOWN", "INVALIDARGUMENT", "DEADLINEEXCEEDED", "NOTFOUND", "ALREADYEXISTS", "PERMISSIONDENIED", "RESOURCEEXHAUSTED",
	"FAILEDPRECONDITION", "ABORTED", "OUTOFRANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATALOSS", "UNAUTHENTICATED",
}

// grpcServerErrors are those that OpenTelemetry's conventions blame on the server.
var grpcServerErrors = []string{"UNKNOWN", "DEADLINEEXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATALOSS"}

// failed reports whether the serving side failed. An HTTP or gRPC error status overrules the error flag, since some
// tracers flag every 404 and others flag no 500.
func failed(flagged bool, t *Tags) bool {
	// Brave and OpenTelemetry put the status in the error tag when they know no more.
	status, _ := wholeNumber(t.First("http.response.status_code", "http.status_code", "error.type", "error"))
	if status >= 400 && status < 600 {
		return status >= 500
	}
	if code := grpcCode(t.First("rpc.grpc.status_code", "rpc.response.status_code", "grpc.status_code", "grpc.status", "grpc.code")); code != "OK" {
		return slices.Contains(grpcServerErrors, code)
	}
	flag := t.First("error", "error.type")
	return flagged || flag != "" && !strings.EqualFold(flag, "false") || t.First("otel.status_code") == "ERROR"
}

// grpcCode returns the name of a status code that is given by number or by name. Any other value counts as OK.
func grpcCode(value string) string {
	if n, isNumber := wholeNumber(value); isNumber && n >= 0 && n < int64(len(grpcCodes)) {
		return grpcCodes[n]
	}
	name := strings.ReplaceAll(strings.ToUpper(value), "_", "")
	if name == "CANCELED" { // as Go spells it
		name = "CANCELLED"
	}
	return grpcCodes[max(0, slices.Index(grpcCodes[:], name))]
}
