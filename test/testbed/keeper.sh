# Holds one engine's network, mount and UTS namespaces open until standard
# input closes, then removes all that the engine made. The pipe closes however
# the test ends, so even a panic or a SIGKILL leaves nothing running.
#
# $1 is the engine's directory, and $2 its name and cgroup parent. $3 is
# empty, or the root of another system whose programs the engine is to run.
dir=$1 name=$2 system=$3
trap '' PIPE

prepare() {
	hostname "$name" &&
		ip link set lo up &&
		# A private /run keeps the engine away from the host's containerd.
		mount -t tmpfs tmpfs /run &&
		# Older engines take their id from a key in /etc/docker.
		mkdir -p /etc/docker && mount -t tmpfs tmpfs /etc/docker &&
		# The engine cannot look up a registry, and knows no name server but its own loopback.
		cover /etc/nsswitch.conf 'hosts: files' &&
		cover /etc/resolv.conf 'nameserver 127.0.0.1' &&
		# Containers can still be given the machine's programs from here.
		mkdir -p /run/machine/usr && mount --rbind /usr /run/machine/usr &&
		{ [ -z "$system" ] || mount --bind -o ro "$system/usr" /usr; }
}

# cover FILE TEXT replaces a file, in this mount namespace only.
cover() {
	[ -e "$1" ] || return 0
	echo "$2" >"/run/${1##*/}" && mount --bind "/run/${1##*/}" "$1"
}

# dockerd, containerd, the shims and whatever the test ran beside them.
members() {
	for process in /proc/[0-9]*; do
		if [ "$process/ns/uts" -ef /proc/$$/ns/uts ] && [ "$process" != /proc/$$ ]; then
			found="$found ${process#/proc/}"
		fi
	done
}

cgroups() {
	find "/sys/fs/cgroup/$name" /sys/fs/cgroup/*/"$name" -depth "$@" 2>/dev/null
}

sweep() {
	found=
	members
	# On v1 a paused container cannot die until it is thawed.
	for state in $(cgroups -name freezer.state); do echo THAWED >"$state"; done
	found="$found$(cgroups -name cgroup.procs -exec sed 's/^/ /' {} +)"
	[ -z "$found" ] || kill -KILL $found
	cgroups -type d -exec rmdir {} +
	[ -z "$found$(cgroups -type d)" ]
}

if prepare; then
	echo ready
	read -r _
fi
exec >&-

tries=600
until sweep 2>/dev/null; do
	if [ $((tries -= 1)) -eq 0 ]; then
		echo "processes or cgroups remain:$found $(cgroups -type d)" >&2
		exit 1
	fi
	sleep 0.05
done
# A test may have given the state a disk of its own.
! mountpoint -q "$dir/state" || umount "$dir/state"
rm -rf "$dir"
