#!/bin/sh
# Runs in the Debian guest: the containerized agent of deploy/container/compose.yml,
# beside a container that is short of both CPU and memory.
set -eu
export COMPOSE_HTTP_TIMEOUT=300
. ./checks.sh

program="docker compose"
$program version >/dev/null 2>&1 || program=docker-compose
compose() { $program --ansi never --file compose.yml --project-name vm "$@"; }
evidence() {
	compose logs --tail 100 trimtab
	./trimtab status
}
status() { ./trimtab status --format json 2>/dev/null | jq "$1" 2>/dev/null | grep -q true; }
managed() { ./trimtab status --format json 2>/dev/null | grep -q '"managed": *true'; }

is "Docker uses systemd on cgroup v2" [ "$(docker info --format '{{.CgroupDriver}} {{.CgroupVersion}}')" = "systemd 2" ]
tar -c trimtab | docker import --change 'ENTRYPOINT ["/trimtab"]' - trimtab
tar -c workload | docker import --change 'ENTRYPOINT ["/workload"]' - trimtab-workload
docker run --detach --name app --cpus 0.2 --memory 96m --publish 127.0.0.1:8080:8080 \
	--label trimtab.enable=true --label trimtab.memory.max=512m trimtab-workload serve
look_at app
app=http://127.0.0.1:8080
started=$(untouched)
weight=$(file cpu.weight)

compose up --detach trimtab
agent=$(compose ps --quiet trimtab)
becomes "the agent manages the container" managed
is "the agent has a cgroup namespace of its own" [ "$(docker inspect --format '{{.HostConfig.CgroupnsMode}}' "$agent")" = private ]
becomes "the container answers" get $app/healthz
becomes "its requests are timed" timed app $app/healthz

get "$app/spin?threads=1"
becomes "the throttled container's quota is raised" above cpu.max 30000

outgrow
systemctl daemon-reload
is "it survives a reload" unharmed
is "docker inspect shows no other change" [ "$(untouched)" = "$started" ]
becomes "the quota is still raised, or raised again" above cpu.max 30000

compose stop trimtab
is "the agent exits cleanly on SIGTERM" [ "$(docker inspect --format '{{.State.ExitCode}}' "$agent")" = 0 ]
is "CPU is as declared again" [ "$(file cpu.max) $(file cpu.max.burst) $(file cpu.weight)" = "20000 0 $weight" ]
is "the outgrown memory limit stays" above memory.max $((150 * MiB))
systemctl daemon-reload
is "it survives a reload with no agent" unharmed

get "$app/spin?threads=0"
get "$app/hold?mib=0"
becomes "the container frees its memory" shrunk
is "restore succeeds" compose run --rm -T trimtab restore
is "memory is as declared again" as_declared
is "systemd knows that too" systemd_knows
