# What the campaign runs. The checker has its own copy of these ranges, in rules.go.
version: "3.8"

x-service: &service
  image: trimtab-workload
  command: idle
  labels: {declared-memory: "50331648"} # 48M
  stop_grace_period: 1s
  extra_hosts: ["host.docker.internal:host-gateway"]
x-deploy: &deploy
  mode: global
  endpoint_mode: dnsrr
  restart_policy: {delay: 500ms}
  update_config: {parallelism: 3, monitor: 1s, failure_action: continue}
  resources: {limits: {cpus: "0.2", memory: 48M}}

networks:
  bridge: {external: true}

services:
  web:
    <<: *service
    command: serve --name web --work 3ms --zipkin http://host.docker.internal:9411/api/v2/spans
    # Each gateway runs on its host, which reaches the bridge and no overlay.
    networks: [default, bridge]
    deploy:
      <<: *deploy
      labels: {trimtab.enable: "true", trimtab.class: gold, trimtab.slo: 50ms, trimtab.cpu.min: "0.05", trimtab.cpu.max: "0.4",
        trimtab.cpuset: auto, trimtab.net.egress: 20mbit, trimtab.net.ingress: 20mbit, trimtab.http.port: "8080", trimtab.http.host: web.example}
  # It wants more than its ceiling, so the fast loop presses on the range throughout.
  busy:
    <<: *service
    command: spin --threads 1
    deploy:
      <<: *deploy
      resources: {limits: {cpus: "0.02", memory: 48M}}
      labels: {trimtab.enable: "true", trimtab.cpu.max: "0.04"}
  cache:
    <<: *service
    command: serve
    deploy:
      <<: *deploy
      resources: {limits: {cpus: "0.5", memory: 48M}}
      labels: {trimtab.enable: "true", trimtab.cpu.max: "0.5", trimtab.memory.max: 160m}
  pinned:
    <<: *service
    deploy:
      <<: *deploy
      labels: {trimtab.enable: "true", trimtab.class: batch}
  # These two are crowded onto one node again and again. Trimtab spreads one unasked, and the other when told to.
  roamer:
    <<: *service
    command: serve --name roamer
    networks: [default, bridge]
    deploy:
      <<: *deploy
      mode: replicated
      replicas: 3
      labels: {trimtab.enable: "true", trimtab.placement: auto, trimtab.placement.allow: no-healthcheck, trimtab.http.port: "8080", trimtab.http.host: roamer.example}
  drifter:
    <<: *service
    deploy:
      <<: *deploy
      mode: replicated
      replicas: 3
      labels: {trimtab.enable: "true", trimtab.placement.allow: no-healthcheck}
  # Its count of replicas is changed again and again. Its constraint keeps it from being crowded.
  elastic:
    <<: *service
    deploy:
      <<: *deploy
      mode: replicated
      replicas: 1
      placement: {constraints: [node.role==manager]}
      labels: {trimtab.enable: "true"}
  stranger:
    <<: *service
    command: spin --threads 1
    deploy:
      <<: *deploy
      resources: {limits: {cpus: "0.01", memory: 48M}}
