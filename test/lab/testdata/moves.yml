version: "3.8"

services:
  web:
    image: trimtab-workload
    command: serve --work 1ms
    environment: [RELEASE=1]
    networks: [shop]
    healthcheck: {test: [CMD, /workload, probe], interval: 3s, timeout: 30s, retries: 10}
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      labels: [trimtab.enable=true]
      update_config: {parallelism: 2, monitor: 1s}
      resources: {reservations: {cpus: "0.05"}}
      placement:
        constraints: [node.role == manager]
        preferences: [spread: node.labels.zone]

  # It is healthy on n1 only.
  sick:
    image: trimtab-workload
    command: serve
    hostname: "{{.Node.Hostname}}"
    networks: [shop]
    healthcheck: {test: [CMD, /workload, probe, --only-on, n1], interval: 3s, timeout: 30s, retries: 2}
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      labels: [trimtab.enable=true]

networks:
  shop: {external: true}
