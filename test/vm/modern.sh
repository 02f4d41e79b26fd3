#!/bin/sh
# Builds the tree of `make test-modern` into the directory $1: Debian sid with its Docker, runc,
# containerd and Compose. test/testbed runs them from there without booting the system.
set -eu
out=$(realpath -m "$1")
mkdir -p "$(dirname "$out")"
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"

sh "$(dirname "$0")/bootstrap.sh" sid "$work/root" docker.io,docker-cli,docker-compose,docker-buildx,iptables,iproute2,mount

# The clients run among the machine's files, so each is started through the tree's own loader and libraries.
mkdir -p "$work/root/client/cli-plugins"
launcher() {
	printf '#!/bin/sh\nexec "%s" --library-path "%s" --argv0 "$0" "%s" "$@"\n' "$out/$loader" "$out/${loader%/*}" "$out/$2" >"$work/root/client/$1"
	chmod 755 "$work/root/client/$1"
}
loader=$(cd "$work/root" && echo usr/lib/*-linux-gnu/ld-linux*)
launcher docker usr/bin/docker
launcher docker-compose usr/bin/docker-compose
for plugin in docker-compose docker-buildx; do
	launcher "cli-plugins/$plugin" "usr/libexec/docker/cli-plugins/$plugin"
done
mv -T "$work/root" "$out"
