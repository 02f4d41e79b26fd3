# The SocialNetwork twin as a Swarm stack. `make lab` deploys it.
version: "3.8"

x-twin: &twin
  image: trimtab-twin
  entrypoint: /twin serve --profile socialnetwork --zipkin http://host.docker.internal:9411/api/v2/spans
  # Each task sends its spans to the agent on its own node.
  extra_hosts: ["host.docker.internal:host-gateway"]
  deploy: &deploy
    # The lab's kernel may lack what virtual IPs need.
    endpoint_mode: dnsrr
    resources:
      limits: {cpus: "0.25", memory: 128m}
    labels: &labels
      trimtab.enable: "true"
      trimtab.class: gold
      trimtab.placement.allow: singleton,no-healthcheck

services:
  nginx-web-server:
    <<: *twin
    command: nginx-web-server
    deploy:
      <<: *deploy
      labels: {<<: *labels, trimtab.slo: 200ms}
  compose-post-service: {<<: *twin, command: compose-post-service}
  home-timeline-service: {<<: *twin, command: home-timeline-service}
  media-service: {<<: *twin, command: media-service}
  post-storage-service: {<<: *twin, command: post-storage-service}
  social-graph-service: {<<: *twin, command: social-graph-service}
  text-service: {<<: *twin, command: text-service}
  unique-id-service: {<<: *twin, command: unique-id-service}
  url-shorten-service: {<<: *twin, command: url-shorten-service}
  user-service: {<<: *twin, command: user-service}
  user-mention-service: {<<: *twin, command: user-mention-service}
  user-timeline-service: {<<: *twin, command: user-timeline-service}

  load:
    image: trimtab-twin
    command: load --profile socialnetwork --curve /rates.txt --seconds 3600 --peak-cores ${LOAD_CORES:-0.4}
    configs: [{source: rates, target: /rates.txt}]
    deploy: {endpoint_mode: dnsrr}

configs:
  rates: {file: ../../deploy/twin/rates.txt}
