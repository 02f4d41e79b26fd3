package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAWrongSuccessBreaksARule(t *testing.T) {
	whole := func(body []byte) []byte { return body }
	for name, test := range map[string]struct {
		status  int
		service string
		answer  func([]byte) []byte
		abort   bool
		rule    string
		fails   bool
	}{
		"whole":           {200, "web", whole, false, "", false},
		"refused":         {503, "", whole, false, "", true},
		"broken off":      {200, "web", func(b []byte) []byte { return b[:len(b)/2] }, true, "", true},
		"cut short":       {200, "web", func(b []byte) []byte { return b[:len(b)/2] }, false, "body changed", true},
		"changed":         {200, "web", func(b []byte) []byte { b[7]++; return b }, false, "body changed", true},
		"another service": {200, "roamer", whole, false, "wrong service", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("X-Service", test.service)
				w.WriteHeader(test.status)
				_, _ = w.Write(test.answer(body))
				if test.abort {
					panic(http.ErrAbortHandler)
				}
			}))
			defer gateway.Close()
			err := echo(t.Context(), gateway.Client(), gateway.URL+"/", "web")
			if wrong, _ := errors.AsType[wrongAnswer](err); wrong.rule != test.rule || (err != nil) != test.fails {
				t.Errorf("got %v", err)
			}
		})
	}
}
