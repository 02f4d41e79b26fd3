package tracing

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"trimtab/tracing/internal/decode"
	"trimtab/tracing/internal/forward"
	"trimtab/tracing/internal/queue"
	"trimtab/tracing/otlp"
	"trimtab/tracing/zipkin"
)

const (
	jsonType, protobufType = "application/json", "application/x-protobuf"
	zipkinPath, otlpPath   = "/api/v2/spans", "/v1/traces"
)

// Zipkin serves POST /api/v2/spans: Zipkin v2 in JSON or proto3, gzipped or not.
func (r *Receiver) Zipkin() http.Handler {
	return onlyPost(zipkinPath, func(w http.ResponseWriter, req *http.Request) {
		f := format{mediaType: jsonType, decode: zipkin.DecodeJSON, backend: r.forwarder.Load().Zipkin}
		if isProtobuf(req) {
			f.mediaType, f.decode = protobufType, zipkin.DecodeProto
		}
		// Reporters drop or resend a whole batch on any reply but 2xx, so a
		// batch with any good span in it is a success.
		if _, refused := r.receive(w, req, f); refused != nil {
			refused.reply(w)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	})
}

// OTLP serves POST /v1/traces: OTLP in protobuf or JSON, gzipped or not.
func (r *Receiver) OTLP() http.Handler {
	return onlyPost(otlpPath, func(w http.ResponseWriter, req *http.Request) {
		f := format{mediaType: jsonType, decode: otlp.JSONDecoder(r.limits.forJSON()), backend: r.forwarder.Load().OTLP}
		if isProtobuf(req) {
			f.mediaType, f.decode = protobufType, otlp.DecodeProto
		}
		lost, refused := r.receive(w, req, f)
		w.Header().Set("Content-Type", f.mediaType)
		response := lost.otlpResponse()
		if refused != nil {
			w.WriteHeader(reasons[refused.reason].http)
			response = otlp.Response{Refusal: refused.message}
		}
		// A write fails only if the sender has gone, and then it needs no answer.
		if isProtobuf(req) {
			_, _ = w.Write(response.Proto())
		} else {
			_ = json.NewEncoder(w).Encode(response)
		}
	})
}

func (l losses) otlpResponse() (response otlp.Response) {
	if l.count > 0 {
		response.Partial = otlp.PartialSuccess{RejectedSpans: l.count, ErrorMessage: l.first.message}
	}
	return response
}

// format is how a request is read, and where it is forwarded to.
type format struct {
	mediaType string
	grpc      bool
	decode    decode.Func
	backend   forward.Destination
}

// receive reads a request's spans into the sink.
func (r *Receiver) receive(w http.ResponseWriter, req *http.Request, f format) (losses, *refusal) {
	// A stalled sender must give its slot back. Only test recorders lack deadlines.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(uploadTimeout + uploadTimeout/3))
	ctx, cancel := context.WithTimeout(req.Context(), uploadTimeout)
	defer cancel()
	u := &upload{slots: r.slots, limit: r.limits.RequestBytes, sender: SenderAt(req.RemoteAddr), interrupt: func() {
		cancel()
		_ = connection.SetReadDeadline(time.Now().Add(-time.Second))
	}}
	defer u.release()

	var lost losses
	batch, sent, refused := r.read(ctx, u, req, f)
	if refused != nil {
		r.reject(refused, 1, req.RemoteAddr)
	} else {
		lost, refused = r.accept(batch, sent, f)
	}
	if refused != nil && refused.reason == busy {
		w.Header().Set("Retry-After", "1")
	}
	return lost, refused
}

// read returns a request's batch twice: decompressed for decoding, and as it was sent for forwarding.
func (r *Receiver) read(ctx context.Context, u *upload, req *http.Request, f format) ([]byte, queue.Batch, *refusal) {
	if refused := refuseBrowser(req); refused != nil {
		return nil, queue.Batch{}, refused
	}
	via := strings.Join(req.Header.Values("Via"), ", ")
	if r.forwarder.Load().SentVia(via) {
		return nil, queue.Batch{}, refuseLoop()
	}
	p := payload{req.Body, req.ContentLength, req.Header.Get("Content-Encoding")}
	refused := u.enter(ctx, r.slots.requests)
	if refused == nil && f.grpc {
		p, refused = grpcPayload(req)
	}
	if refused != nil {
		return nil, queue.Batch{}, refused
	}
	body, refused := u.read(ctx, p)
	if refused != nil {
		return nil, queue.Batch{}, refused
	}
	u.received.Store(true)
	batch, refused := u.inflate(ctx, body, p.encoding)
	return batch, queue.Batch{Body: body, MediaType: f.mediaType, Encoding: p.encoding, Via: via, From: req.RemoteAddr, Sender: u.sender}, refused
}

// refuseBrowser keeps a web page from posting spans through its visitor's browser. A span
// port serves no page, so every Origin is foreign, also one that equals the Host after
// DNS rebinding. Browsers that send no Origin can post JSON only as a form's text.
// A form's default type, which curl uses too, cannot hold JSON in a browser.
func refuseBrowser(req *http.Request) *refusal {
	if len(req.Header.Values("Origin")) > 0 || len(req.Header.Values("Sec-Fetch-Site")) > 0 {
		return refuse(browser, "spans are not taken from web pages: send them through a collector, or without Origin and Sec-Fetch-Site")
	}
	if media := mediaType(req); media == "text/plain" || media == "multipart/form-data" {
		return refuse(unsupported, "the content type %s is not taken: use %s or %s", media, jsonType, protobufType)
	}
	return nil
}

func onlyPost(path string, serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path != path:
			http.Error(w, "nothing here: POST spans to "+path, http.StatusNotFound)
		case req.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "spans must be sent with POST", http.StatusMethodNotAllowed)
		default:
			serve(w, req)
		}
	})
}

func mediaType(req *http.Request) string {
	media, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isProtobuf(req *http.Request) bool {
	media := mediaType(req)
	return media == protobufType || media == "application/protobuf"
}
