package gateway

import (
	"math/rand/v2"
	"net/http"
	"strconv"
)

// refusal is an error that the gateway itself answers with. Any client may read it, so it names no service or address.
type refusal struct {
	status int
	// code is its label in the metrics, and goes out as X-Trimtab-Refusal.
	code, text string
}

var (
	noRoute   = &refusal{http.StatusNotFound, "no-route", "no service has this host; one needs the labels trimtab.http.port and trimtab.http.host"}
	noTunnel  = &refusal{http.StatusMethodNotAllowed, "no-route", "the gateway takes neither CONNECT nor TRACE"}
	starting  = &refusal{http.StatusServiceUnavailable, "starting", "the gateway has yet to learn its routes"}
	draining  = &refusal{http.StatusServiceUnavailable, "draining", "the gateway is stopping"}
	tooMany   = &refusal{http.StatusServiceUnavailable, "max-requests", "the gateway has as many requests open as --gateway-max-requests allows"}
	shed      = &refusal{http.StatusServiceUnavailable, "shed", "the service is full, and could not have answered in time"}
	overflow  = &refusal{http.StatusServiceUnavailable, "queue-full", "the service is full, and so is its queue, at --gateway-max-queue"}
	noReplica = &refusal{http.StatusServiceUnavailable, "no-replica", "no replica of the service is ready"}
	failed    = &refusal{http.StatusBadGateway, "failed", "the service did not answer"}
	left      = &refusal{http.StatusBadRequest, "left", "the request was broken off"}
)

func (why *refusal) answer(w http.ResponseWriter) {
	if why.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", strconv.Itoa(1+rand.IntN(3))) // jitter, so that clients do not all retry at once
	}
	w.Header().Set("X-Trimtab-Refusal", why.code)
	http.Error(w, why.text, why.status)
}
