# What the guest's scripts share. Each defines evidence, which is run on a failure.
MiB=1048576
fail() {
	echo "FAILED: $*"
	evidence
	exit 1
}
# is WHAT CHECK...: the check holds now.
is() {
	what=$1
	shift
	"$@" || fail "$what"
	echo "ok: $what"
}
# becomes WHAT CHECK...: the check holds within minutes, since emulation is slow.
becomes() {
	what=$1 deadline=$(($(date +%s) + 180))
	shift
	until "$@"; do
		[ "$(date +%s)" -lt $deadline ] || fail "$what"
		sleep 1
	done
	echo "ok: $what"
}
get() { curl --silent --fail --output /dev/null "$1"; }
# timed SERVICE URL: after a request to the URL, status shows the service's traffic from its packets. The script defines status.
timed() { get "$2" && status "any(.containers[]; .service == \"$1\" and .traffic.source == \"wire\" and .traffic.p99_ms > 0)"; }

# look_at NAME chooses the container that the functions below are about.
look_at() {
	container=$(docker ps --quiet --no-trunc --filter "name=$1")
	cgroup=/sys/fs/cgroup/system.slice/docker-$container.scope
}
file() { cut -d ' ' -f 1 "$cgroup/$1"; }
above() { [ "$(file "$1")" -gt "$2" ]; }
inspect() { docker inspect --format "$1" "$container"; }
# untouched prints what Trimtab must never change: the process, and all of Docker's settings but the memory limit.
untouched() { inspect '{{json .}}' | jq -c '[(.HostConfig | del(.Memory, .MemorySwap)), .State.Pid, .State.OOMKilled]'; }
# unharmed holds if the container still has the 150 MiB that it took, and is otherwise as in $before.
unharmed() { [ "$(untouched)" = "$before" ] && above memory.current $((150 * MiB)) && above memory.max $((150 * MiB)); }
docker_knows() { [ "$(inspect '{{.HostConfig.Memory}}')" = "$(file memory.max)" ]; }
systemd_knows() { [ "$(systemctl show --value --property MemoryMax "docker-$container.scope")" = "$(file memory.max)" ]; }
shrunk() { ! above memory.current $((48 * MiB)); }
as_declared() { [ "$(file memory.max) $(file memory.swap.max) $(inspect '{{.HostConfig.MemorySwap}}')" = "$((96 * MiB)) $((96 * MiB)) $((192 * MiB))" ] && docker_knows; }

# outgrow makes the container at $app, which declares 96 MiB, take 150.
outgrow() {
	becomes "the container answers" get $app/healthz
	before=$(untouched)
	is "it outgrows its declared memory" get "$app/hold?mib=150&rate=5"
	becomes "Docker knows the new limit" docker_knows
	becomes "systemd knows it too" systemd_knows
	is "nothing else has changed" unharmed
}
