version: "3.8"

services:
  web:
    image: trimtab-workload
    command: serve --work 1ms
    networks: [shop]
    healthcheck: {test: [CMD, /workload, probe], interval: 3s, timeout: 30s, retries: 10}
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      # The SLO is one that a busy machine holds too.
      labels: [trimtab.enable=true, trimtab.slo=p90=5s]

networks:
  shop: {external: true}
