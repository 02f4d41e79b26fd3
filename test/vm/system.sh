#!/bin/sh
# Runs first in a Debian guest: says what the guest is, and checks that it is the system that $1 names.
set -eu
. ./checks.sh
evidence() { journalctl --no-pager --lines 40 --output cat --unit docker; }

echo "Linux $(uname -r), $(systemctl --version | head -n 1)"
engine=$(docker version --format '{{.Server.Version}}{{range .Server.Components}}{{if eq .Name "runc"}}, runc {{.Version}}{{end}}{{end}}')
echo "Docker $engine"
[ "$1" != modern ] || is "Docker is 28 or later" [ "${engine%%.*}" -ge 28 ]

# With no network card and no DNS, Docker cannot look up a registry.
is "the guest has no route out" [ -z "$(ip route show default)" ]
is "names come from files alone" grep -qx 'hosts: files' /etc/nsswitch.conf
is "Swarm pulls no image that it has" grep -qz DOCKER_SERVICE_PREFER_OFFLINE_IMAGE=1 "/proc/$(systemctl show --value --property MainPID docker)/environ"
