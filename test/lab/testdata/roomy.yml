# Two services that have more than they need. They keep to the managers, so that they hold no worker.
version: "3.8"

services:
  api: &idle
    image: trimtab-workload
    command: idle
    deploy: &deploy
      replicas: 3
      endpoint_mode: dnsrr
      placement: {constraints: [node.role==manager]}
      resources: {reservations: {cpus: "0.2", memory: 128m}}
  cache:
    <<: *idle
    deploy: {<<: *deploy, replicas: 1}
