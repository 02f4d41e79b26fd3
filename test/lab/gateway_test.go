package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"

	"trimtab/internal/api"
	"trimtab/test/testbed"
)

// gatewayOnTheOverlay follows docs/gateway.md. The coordinator must listen beyond loopback.
func gatewayOnTheOverlay(s swarm) {
	edge := s.Nodes[2]
	s.docker("network", "create", "--driver", "overlay", "edge")
	s.create("web", "--network edge --replicas 2 --constraint node.hostname!="+edge.Hostname+" -l trimtab.http.port=8080 -l trimtab.http.host=shop.example", "serve --work 100us")
	answers := s.startGateway()
	replicas := func(n int) {
		s.eventually(fmt.Sprint("the gateway has ", n, " replicas"), func() error {
			status, err := testbed.Ask[api.Status](s.t.Context(), edge, "status")
			if err != nil {
				return err
			}
			return unless(len(status.Gateways) == 1 && len(status.Gateways[0].Queues) == 1 && status.Gateways[0].Queues[0].Replicas == n, status.Gateways)
		})
		s.eventually("it serves", func() error { return answers("shop.example", http.StatusOK) })
	}
	replicas(2)
	s.must(answers("web", http.StatusNotFound))
	s.update("web", "--replicas", "3")
	replicas(3)

	s.orphanGateway()
	s.must(answers("shop.example", http.StatusOK))
}

// startGateway runs a gateway on the third node and the network edge. It returns a check of the status that a host gets.
func (s swarm) startGateway() (answers func(host string, want int) error) {
	manager, edge := s.Nodes[0], s.Nodes[2]
	s.docker("secret", "create", "gateway.token", filepath.Join(manager.StateDir(), api.GatewayTokenFile))
	s.create("gateway", fmt.Sprintf("--network edge --constraint node.hostname==%s --publish mode=host,published=80,target=8080 --secret gateway.token "+
		"--mount type=bind,source=%s,target=/trimtab,readonly --entrypoint /trimtab", edge.Hostname, s.Binary),
		"gateway --addr "+s.Nodes[1].IP+","+manager.IP+" --token-file /run/secrets/gateway.token")
	client := s.HTTP()
	s.t.Cleanup(client.CloseIdleConnections)
	return func(host string, want int) error {
		request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "http://"+edge.IP+"/", nil)
		request.Host = host
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return unless(response.StatusCode == want, response.Status)
	}
}

// orphanGateway kills the only coordinator.
func (s swarm) orphanGateway() {
	s.Nodes[0].Coordinator.Stop(syscall.SIGKILL)
	s.eventually("the gateway has missed its coordinator", func() error {
		task := s.tasks("gateway", count(1))[0]
		out, _ := s.Nodes[2].Command(s.t.Context(), "docker", "logs", task.ID).CombinedOutput()
		return unless(strings.Contains(string(out), "no daemon answers"), string(out))
	})
}
