package tracing

import (
	"context"
	"mime"
	"net/http"
	"strings"
	"time"
)

const jsonType, protobufType = "application/json", "application/x-protobuf"

// format is how a request is read, and where it is forwarded to.
type format struct {
	mediaType string
	grpc      bool
	decode    decoder
	backend   *backend
}

// receive reads a request's spans into the sink.
func (r *Receiver) receive(w http.ResponseWriter, req *http.Request, f format) (losses, *refusal) {
	// A stalled sender must give its turn back. Only test recorders lack deadlines.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience + patience/3))
	u := upload{lanes: r.lanes, limit: r.limits.RequestBytes}
	defer u.release()
	batch, refused := r.admit(&u, req, f)
	if refused != nil {
		return losses{}, r.reject(refused, 1, req.RemoteAddr)
	}
	return r.ingest(batch, f.decode, req.RemoteAddr)
}

// admit returns a request's batch, decompressed. It forwards the batch before
// anyone decodes it, since the backend may read what Trimtab cannot.
func (r *Receiver) admit(u *upload, req *http.Request, f format) ([]byte, *refusal) {
	via := strings.Join(req.Header.Values("Via"), ", ")
	if own := r.backends.Load().via; own != "" && strings.Contains(via, own) {
		return nil, refuseLoop()
	}
	ctx, cancel := context.WithTimeout(req.Context(), patience)
	defer cancel()
	p := payload{req.Body, req.ContentLength, req.Header.Get("Content-Encoding")}
	refused := u.enter(ctx, r.lanes.requests)
	if refused == nil && f.grpc {
		p, refused = grpcPayload(req)
	}
	if refused != nil {
		return nil, refused
	}
	body, refused := u.read(ctx, p)
	if refused != nil {
		return nil, refused
	}
	batch, refused := u.inflate(ctx, body, p.encoding)
	if refused == nil {
		f.backend.offer(parcel{body, f.mediaType, p.encoding, via})
	}
	return batch, refused
}

func (f *refusal) status() int {
	switch f.reason {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case unsupported:
		return http.StatusUnsupportedMediaType
	case busy:
		return http.StatusServiceUnavailable
	case loop:
		return http.StatusLoopDetected
	default:
		return http.StatusBadRequest
	}
}

func (f *refusal) reply(w http.ResponseWriter) { http.Error(w, f.message, f.status()) }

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

func isProtobuf(req *http.Request) bool {
	media, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	return media == protobufType || media == "application/protobuf"
}
