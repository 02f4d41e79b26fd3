# Trimtab for one host. `make image` builds the image. Then:
#
#   docker compose --project-name trimtab up --detach
#   docker compose --project-name trimtab exec trimtab trimtab status
#
# Each right below has its reason beside it. With the Docker socket, they still amount to root on the host.
services:
  trimtab:
    image: ${TRIMTAB_IMAGE:-trimtab}
    command: up
    restart: unless-stopped
    # It finds a container's cgroup and network through its processes.
    pid: host
    # The dashboard is on the host's 127.0.0.1:7380, where reading needs no token.
    network_mode: host
    cap_drop: [ALL]
    cap_add:
      # To enter containers' namespaces, and to load the filter that times packets.
      # Before Linux 5.11 the filter also needs `ulimits: {memlock: -1}`.
      - SYS_ADMIN
      # To open the namespaces of other processes.
      - SYS_PTRACE
      # To attach the filter.
      - NET_RAW
      # To limit bandwidth.
      - NET_ADMIN
      # To write to cgroups, and to set the OOM score of a container that does not run as root.
      - DAC_OVERRIDE
      # A gateway on a port below 1024 needs NET_BIND_SERVICE as well.
    # Docker's AppArmor and SELinux policies keep a container from the host's processes and cgroups.
    security_opt: [no-new-privileges, apparmor=unconfined, label=disable]
    read_only: true
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # The limits that it changes.
      - /sys/fs/cgroup:/sys/fs/cgroup:rw
      # The lock that keeps two agents from managing one engine.
      - /run/trimtab:/run/trimtab
      # Limits are recorded with systemd, or `systemctl daemon-reload` would undo them.
      # systemd also says when Docker is stopped, so that no connection starts it again.
      - /run/systemd:/run/systemd:ro
      # config.yaml, if there is one, and a cluster's key.
      - ${TRIMTAB_ETC:-/etc/trimtab}:/etc/trimtab:ro
      # The journal of original limits, the incidents and the history.
      - trimtab-state:/var/lib/trimtab
    # It is needed most when the host is short of CPU.
    cpu_shares: 10240
    healthcheck:
      test: [CMD, /trimtab, health]
      interval: 30s
    # Time to put every limit back when stopped.
    stop_grace_period: 1m

volumes:
  trimtab-state:
