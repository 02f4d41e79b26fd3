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
declared() { docker inspect --format '{{json .HostConfig}} {{.State.Pid}} {{.State.OOMKilled}}' app; }
# file reads the cgroup that $cgroup names.
file() { cut -d ' ' -f 1 "$cgroup/$1"; }
above() { [ "$(file "$1")" -gt "$2" ]; }
