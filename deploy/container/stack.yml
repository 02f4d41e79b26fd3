# A coordinator on each manager of a Swarm:
#
#   docker stack deploy --compose-file stack.yml trimtab
#
# An agent cannot be a Swarm service, because Swarm does not share the host's
# PID namespace. On every node, run agent.yml with Compose, or the systemd unit.
version: "3.8"

services:
  coordinator:
    image: ${TRIMTAB_IMAGE:-trimtab}
    command: coordinator
    # Its name in the cluster is its node's.
    hostname: "{{.Node.Hostname}}"
    # Agents reach it at the node's own address, on port 7383.
    networks: [host]
    cap_drop: [ALL]
    read_only: true
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # cluster.key, and config.yaml if there is one. Both must belong to root.
      - ${TRIMTAB_ETC:-/etc/trimtab}:/etc/trimtab:ro
      - state:/var/lib/trimtab
    # It has no health check, since Swarm would then kill it for Swarm's own faults.
    deploy:
      mode: global
      placement:
        constraints: [node.role == manager]

networks:
  host:
    external: true

volumes:
  state:
