package main

import (
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestHealthFailsForADaemonThatIsStuckOrGone(t *testing.T) {
	s := newShell(t)
	s.expect("health", 0, "healthy")
	stuck := httptest.NewServer(s.coordinator.Server(prometheus.NewRegistry(), func() error { return errors.New("stuck") }).Handler)
	s.expect("health --addr "+stuck.URL, 1, "HTTP 503: unhealthy: stuck")
	stuck.Close()
	s.expect("health --addr "+stuck.URL, 1, "no daemon answers")
}
