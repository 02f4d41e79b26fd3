# Trimtab beside a small shop. `make demo` builds the images and runs all of it.
#
# For your own host, use deploy/container/compose.yml, and give your services
# labels as the shop's have.

# What each service of the shop has in common.
x-shop: &shop
  image: ${WORKLOAD_IMAGE:-trimtab-workload}
  profiles: [demo]
  # They share one CPU, so that the shop fills its host on a machine of any size.
  cpuset: "0"

# The twins of two benchmark applications: see docs/testbeds.md, and start one
# with deploy/twin/up.sh. Each service plays the part that its command names.
x-twin: &twin
  image: trimtab-twin
  # Trimtab takes spans on the host's side of Docker's bridges.
  extra_hosts: ["host.docker.internal:host-gateway"]
  cpus: 0.25
  mem_limit: 128m
  labels: &twin-labels
    trimtab.enable: "true"
    trimtab.class: gold
x-socialnetwork: &socialnetwork
  <<: *twin
  profiles: [socialnetwork]
  entrypoint: /twin serve --profile socialnetwork --zipkin http://host.docker.internal:9411/api/v2/spans
x-trainticket: &trainticket
  <<: *twin
  profiles: [trainticket]
  entrypoint: /twin serve --profile trainticket --zipkin http://host.docker.internal:9411/api/v2/spans

services:
  trimtab:
    extends: {file: deploy/container/compose.yml, service: trimtab}
    # It times every container's packets. Add --spans if your services send spans too, as the twins do.
    command: up ${UP_FLAGS:-}
    volumes:
      # An empty volume takes the place of the host's config, so that a demo notifies nobody.
      - /etc/trimtab

  # Scrapes Trimtab and evaluates its alerts, on the host's 127.0.0.1:9090.
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus}
    profiles: [prometheus]
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --web.listen-address=127.0.0.1:9090
    network_mode: host
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro

  # The tutorial starts the shop with SHOP_MANAGED=false, and opts it in while it runs.
  # The shop has no limits and sends no spans. Customers wait for these two services.
  frontend:
    <<: *shop
    command: serve --work 200us --call http://catalog:8080/
    labels:
      trimtab.enable: ${SHOP_MANAGED:-true}
      trimtab.slo: 500ms
  catalog:
    <<: *shop
    command: serve --work 3500us
    labels:
      trimtab.enable: ${SHOP_MANAGED:-true}
      trimtab.slo: 400ms

  # These three can wait for seconds, but the kernel gives each as much CPU as catalog.
  invoices: &office
    <<: *shop
    command: serve --work 40ms
    labels:
      trimtab.enable: ${SHOP_MANAGED:-true}
      trimtab.slo: 8s
  reports: *office
  thumbnails: *office

  # The customers. In 3 s of every 10 they send the rates below, which is more than the CPU can do,
  # and a quarter of that between. With no trimtab.enable label, Trimtab only watches this container.
  load:
    image: ${WORKLOAD_IMAGE:-trimtab-workload}
    profiles: [demo]
    command: >
      mix --seconds ${LOAD_SECONDS:-30}
      --stream 100=http://frontend:8080/
      --stream 7=http://invoices:8080/ --stream 7=http://reports:8080/ --stream 7=http://thumbnails:8080/
    # Late requests would be counted against the shop.
    cpu_shares: 65536

  nginx-web-server:
    <<: *socialnetwork
    command: nginx-web-server
    cpus: 0.75
    labels: {<<: *twin-labels, trimtab.slo: 100ms}
  compose-post-service: {<<: *socialnetwork, command: compose-post-service}
  home-timeline-service: {<<: *socialnetwork, command: home-timeline-service}
  media-service: {<<: *socialnetwork, command: media-service}
  post-storage-service: {<<: *socialnetwork, command: post-storage-service}
  social-graph-service: {<<: *socialnetwork, command: social-graph-service}
  text-service: {<<: *socialnetwork, command: text-service}
  unique-id-service: {<<: *socialnetwork, command: unique-id-service}
  url-shorten-service: {<<: *socialnetwork, command: url-shorten-service}
  user-service: {<<: *socialnetwork, command: user-service}
  user-mention-service: {<<: *socialnetwork, command: user-mention-service}
  user-timeline-service: {<<: *socialnetwork, command: user-timeline-service}
  socialnetwork-load:
    image: trimtab-twin
    profiles: [socialnetwork]
    command: load --profile socialnetwork --seconds ${LOAD_SECONDS:-3600} --peak-cores ${LOAD_CORES:-1}
    cpu_shares: 65536

  ts-gateway-service:
    <<: *trainticket
    command: ts-gateway-service
    cpus: 0.15
    labels: {<<: *twin-labels, trimtab.slo: 200ms}
  ts-basic-service: {<<: *trainticket, command: ts-basic-service}
  ts-config-service: {<<: *trainticket, command: ts-config-service}
  ts-order-service: {<<: *trainticket, command: ts-order-service}
  ts-order-other-service: {<<: *trainticket, command: ts-order-other-service}
  ts-price-service: {<<: *trainticket, command: ts-price-service}
  ts-route-service: {<<: *trainticket, command: ts-route-service}
  ts-seat-service: {<<: *trainticket, command: ts-seat-service}
  ts-station-service: {<<: *trainticket, command: ts-station-service}
  ts-train-service: {<<: *trainticket, command: ts-train-service}
  ts-travel-service: {<<: *trainticket, command: ts-travel-service}
  ts-travel-plan-service: {<<: *trainticket, command: ts-travel-plan-service}
  ts-travel2-service: {<<: *trainticket, command: ts-travel2-service}
  trainticket-load:
    image: trimtab-twin
    profiles: [trainticket]
    command: load --profile trainticket --seconds ${LOAD_SECONDS:-3600} --peak-cores ${LOAD_CORES:-1}
    cpu_shares: 65536

volumes:
  trimtab-state:
