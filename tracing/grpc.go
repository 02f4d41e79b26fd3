package tracing

import (
	"encoding/binary"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"trimtab/tracing/otlp"
)

const (
	grpcPath = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
	grpcType = "application/grpc"
)

// gRPC's status codes.
const (
	grpcOK                = 0
	grpcInvalidArgument   = 3
	grpcPermissionDenied  = 7
	grpcResourceExhausted = 8
	grpcUnimplemented     = 12
	grpcUnavailable       = 14
)

// OTLPGRPC serves OTLP over gRPC. Its server must allow unencrypted HTTP/2.
//
// It is a plain handler, since one unary method needs little of gRPC. A gRPC server would read each message into memory
// before the receiver's bounds on memory could apply.
func (r *Receiver) OTLPGRPC() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.ProtoMajor != 2 || req.Method != http.MethodPost || !strings.HasPrefix(req.Header.Get("Content-Type"), grpcType) {
			r.reject(refuse(unsupported, "this port takes OTLP over gRPC: send OTLP over HTTP to the port of --otlp-listen"), 1, req.RemoteAddr).reply(w)
			return
		}
		w.Header().Set("Content-Type", grpcType)
		w.Header().Set("Grpc-Accept-Encoding", "gzip")
		fail := func(code int, message string) {
			w.Header().Set("Grpc-Status", strconv.Itoa(code))
			w.Header().Set("Grpc-Message", url.PathEscape(message))
		}
		if req.URL.Path != grpcPath {
			fail(grpcUnimplemented, "Trimtab takes traces only")
			return
		}
		lost, refused := r.receive(w, req, format{mediaType: protobufType, decode: otlp.DecodeProto, backend: r.forwarder.Load().OTLP, grpc: true})
		if refused != nil {
			fail(reasons[refused.reason].grpc, refused.message)
			return
		}
		reply := lost.otlpResponse().Proto()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", strconv.Itoa(grpcOK))
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(reply))), reply...)) // the sender may have gone
	})
}

// grpcPayload reads the prefix of a call's one message.
func grpcPayload(req *http.Request) (payload, *refusal) {
	var prefix [5]byte
	if _, err := io.ReadFull(req.Body, prefix[:]); err != nil {
		return payload{}, refuseUnread(err)
	}
	p := payload{body: req.Body, length: int64(binary.BigEndian.Uint32(prefix[1:]))}
	if compressed := prefix[0] != 0; compressed {
		p.encoding = req.Header.Get("Grpc-Encoding")
	}
	return p, nil
}
