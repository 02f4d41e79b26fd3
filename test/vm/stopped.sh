#!/bin/sh
# Runs in the Debian guest: Docker is stopped while docker.socket listens, and no part of Trimtab starts it again.
set -eu
. ./checks.sh

evidence() {
	journalctl --no-pager --lines 60 --output short-monotonic --unit 'trimtab*' --unit 'docker.*'
	systemctl --no-pager list-units --all 'trimtab*' 'docker*'
}
state() { [ "$(systemctl show --value --property ActiveState "$1")" = "$2" ]; }
says() {
	words=$1
	shift
	TRIMTAB_WIDE=true "$@" 2>&1 | grep -- "$words" >/dev/null
}
logged() { says "$2" journalctl "_SYSTEMD_INVOCATION_ID=$(systemctl show --value --property InvocationID "$1")"; }
connected() { trimtab status --format json 2>/dev/null | jq '(.nodes | length) == 1 and all(.nodes[].problems[]; .code != "engine-unreachable")' | grep -q true; }
# The longest pause between two attempts to connect is 3 s.
stays_stopped() { sleep 10 && state docker.service inactive && state docker.socket active; }

install trimtab /usr/bin
cp ./*.service ./*.timer /etc/systemd/system
mkdir -p /etc/trimtab /etc/systemd/system/service.d
# Docker is started often here, and emulation is slow.
printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nTimeoutStartSec=10min\n' >/etc/systemd/system/service.d/slow.conf
(umask 077 && trimtab keygen >/etc/trimtab/cluster.key)
echo 'stats-source: docker' >/etc/trimtab/config.yaml
systemctl daemon-reload
tar -c workload | docker import --change 'ENTRYPOINT ["/workload"]' - trimtab-workload
docker run --detach --restart always --cpus 0.2 --label trimtab.enable=true trimtab-workload idle

systemctl start trimtab
becomes "the service follows Docker" connected
systemctl stop docker.service
is "a running service leaves Docker stopped" stays_stopped
is "and says why it is away" says "systemctl start docker" trimtab status
is "doctor says so" says "systemctl start docker" trimtab doctor
is "also without root" says "systemctl start docker" setpriv --reuid nobody --groups docker trimtab doctor
is "a restart succeeds" systemctl restart trimtab
becomes "the new agent waits" logged trimtab "waiting for Docker"
systemctl start trimtab-restore.service
trimtab restore
is "none of these starts Docker" stays_stopped
systemctl start docker.service
becomes "the service connects when Docker is started" connected

ip link add lan type dummy
ip address add 10.213.0.1/24 dev lan
ip link set lan up
systemctl stop trimtab
docker swarm init --advertise-addr 10.213.0.1 --autolock >/dev/null
key=$(docker swarm unlock-key --quiet)
systemctl stop docker.service
is "a coordinator and an agent start without Docker" systemctl start trimtab-coordinator trimtab-agent
is "and leave it stopped" stays_stopped
systemctl start docker.service
becomes "the coordinator waits for the Swarm to be unlocked" logged trimtab-coordinator "swarm unlock"
echo "$key" | docker swarm unlock
becomes "the cluster forms" connected
is "no daemon has exited" [ "$(systemctl show --value --property NRestarts trimtab-coordinator trimtab-agent | xargs)" = "0 0" ]
systemctl stop docker.service
is "a running cluster leaves Docker stopped" stays_stopped

systemctl stop trimtab-coordinator trimtab-agent docker.socket
systemctl start docker.socket
systemctl start trimtab
becomes "an engine that waits for its first client is reached" state docker.service active
