package main

import (
	"io"
	"net/http"
)

// echo answers with the service's name in X-Service, and then with the request's body.
// It sends its headers before it reads, as a streaming service does.
func (s *service) echo(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/2 always is
	w.Header().Set("X-Service", s.name)
	err := control.Flush()
	if err == nil {
		_, err = io.Copy(w, r.Body)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // a clean end would pass for the whole body
	}
}
