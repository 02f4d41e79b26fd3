package tracing

import (
	"context"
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
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(patience + patience/3))
	ctx, cancel := context.WithTimeout(req.Context(), patience)
	defer cancel()
	u := &upload{lanes: r.lanes, limit: r.limits.RequestBytes, sender: SenderAt(req.RemoteAddr), interrupt: func() {
		cancel()
		_ = connection.SetReadDeadline(time.Now().Add(-time.Second))
	}}
	defer u.release()

	var lost losses
	batch, p, refused := r.read(ctx, u, req, f)
	if refused != nil {
		r.reject(refused, 1, req.RemoteAddr)
	} else {
		lost, refused = r.accept(batch, p, f, req.RemoteAddr)
	}
	if refused != nil && refused.reason == busy {
		w.Header().Set("Retry-After", "1")
	}
	return lost, refused
}

// read returns a request's batch, decompressed, and as it is to be forwarded.
func (r *Receiver) read(ctx context.Context, u *upload, req *http.Request, f format) ([]byte, parcel, *refusal) {
	if refused := refuseBrowser(req); refused != nil {
		return nil, parcel{}, refused
	}
	via := strings.Join(req.Header.Values("Via"), ", ")
	if own := r.backends.Load().via; own != "" && strings.Contains(via, own) {
		return nil, parcel{}, refuseLoop()
	}
	p := payload{req.Body, req.ContentLength, req.Header.Get("Content-Encoding")}
	refused := u.enter(ctx, r.lanes.requests)
	if refused == nil && f.grpc {
		p, refused = grpcPayload(req)
	}
	if refused != nil {
		return nil, parcel{}, refused
	}
	body, refused := u.read(ctx, p)
	if refused != nil {
		return nil, parcel{}, refused
	}
	u.received.Store(true)
	batch, refused := u.inflate(ctx, body, p.encoding)
	return batch, parcel{body: body, mediaType: f.mediaType, encoding: p.encoding, via: via, sender: u.sender}, refused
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

func (f *refusal) status() int {
	switch f.reason {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case unsupported:
		return http.StatusUnsupportedMediaType
	case busy:
		return http.StatusServiceUnavailable
	case browser:
		return http.StatusForbidden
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

func mediaType(req *http.Request) string {
	media, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isProtobuf(req *http.Request) bool {
	media := mediaType(req)
	return media == protobufType || media == "application/protobuf"
}
