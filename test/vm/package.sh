#!/bin/sh
# Runs in the Debian guest: an operator's life with the .deb. The arguments name its parts.
set -eu
. ./checks.sh
app=http://127.0.0.1:8080

evidence() {
	journalctl --no-pager --lines 40 --output cat --unit 'trimtab*'
	systemctl --no-pager list-units --all 'trimtab*'
	trimtab status
	grep . "$cgroup/cpu.max" "$cgroup/memory.max" "$cgroup/memory.current"
}
status() { trimtab status --format json 2>/dev/null | jq --exit-status "$1" 2>/dev/null | grep -q true; }
managed() { status "any(.containers[]; .service == \"$1\" and .managed)"; }
quota() { [ "$(file cpu.max 2>/dev/null)" = "$1" ]; }
says() {
	words=$1
	shift
	TRIMTAB_WIDE=true "$@" 2>&1 | tee /tmp/said | grep -- "$words" >/dev/null
}
fails() { ! "$@"; }
pid() { systemctl show --value --property MainPID "$1"; }
replaced() { [ "$(pid "$1")" != "$2" ] && systemctl is-active --quiet "$1"; }
shaped() { nsenter --net --target "$(docker inspect --format '{{.State.Pid}}' app)" tc qdisc | grep -q htb; }

# steady WHAT COMMAND...: the pinned quota is in force throughout, and a new agent ends up in charge.
steady() {
	event=$1 old=$(pid trimtab)
	shift
	sh -c "while read -r quota _ <'$cgroup/cpu.max'; do echo \$quota; sleep 0.2; done" >/tmp/quotas &
	watcher=$!
	"$@"
	becomes "a new agent is ready after $event" replaced trimtab "$old"
	becomes "it has adopted the container" managed app
	kill $watcher
	is "the quota did not dip" [ "$(sort -u /tmp/quotas)" = 60000 ]
	is "the container is unharmed" unharmed
}

installation() {
	tar -c workload | docker import --change 'ENTRYPOINT ["/workload"]' - trimtab-workload
	docker run --detach --name app --restart always --cpus 0.2 --memory 96m --publish 127.0.0.1:8080:8080 --label trimtab.enable=true \
		--label trimtab.memory.max=512m --label trimtab.net.egress=20mbit --label trimtab.net.ingress=20mbit trimtab-workload serve
	look_at app
	is "the package installs, and says what comes next" says "enable --now trimtab" dpkg --install trimtab_1.0.0_amd64.deb
	is "systemd finds no fault in the units" fails says trimtab systemd-analyze verify --man=no /usr/lib/systemd/system/trimtab*
	is "the service becomes ready" systemctl enable --now trimtab
	becomes "it manages the container" managed app
}

packets() {
	is "doctor finds that packets can be timed" says "ok  *packets" trimtab doctor
	becomes "it times the container's requests from inside its sandbox" timed app $app/healthz
	docker run --detach --name on-host --network host trimtab-workload serve --listen :8090
	docker run --detach --name caller --publish 127.0.0.1:8091:8080 trimtab-workload serve --call http://172.17.0.1:8090/healthz
	becomes "and those of a container on the host's network" timed on-host http://127.0.0.1:8091/
	docker rm --force on-host caller
	is "no span port is open" fails says ':\(9411\|431[78]\|6831\) ' ss --listening --tcp --udp --numeric
}

# Each of these writes a container's memory limit again, from Docker's record or from systemd's.
survives_rewrites() {
	process=$(inspect '{{.State.Pid}}')
	is "$1, docker update succeeds" docker update --restart "$2" "$container"
	is "the container keeps its process" [ "$(inspect '{{.State.Pid}}')" = "$process" ]
	before=$(untouched)
	is "and its memory" unharmed
	systemctl daemon-reload
	is "it survives a daemon-reload" unharmed
	docker restart "$container"
	is "it restarts with the grown limit" above memory.max $((150 * MiB))
	becomes "it answers" get $app/healthz
	before=$(untouched)
	is "it takes its memory again, all at once" get "$app/hold?mib=150"
	is "and lives" unharmed
}

growth() (
	app=http://127.0.0.1:8082
	docker run --detach --name grown --memory 96m --publish 127.0.0.1:8082:8080 --label trimtab.enable=true \
		--label trimtab.memory.max=512m trimtab-workload serve
	look_at grown
	becomes "a new container is managed" managed grown
	outgrow
	survives_rewrites "under the agent" always
	is "none of that is taken for a pin" status '.pins | length == 0'
	systemctl stop trimtab
	survives_rewrites "with no agent" unless-stopped
	is "the declared limit is still known" says "declares 96 MiB" trimtab restore --dry-run

	get "$app/hold?mib=0"
	becomes "the container frees its memory" shrunk
	is "restore succeeds" trimtab restore
	is "the kernel and Docker have the declared limit again" as_declared
	docker rm --force grown
	systemctl start --no-block trimtab-restore
	is "an agent starts while the timer's restore runs" systemctl start trimtab
)

host() {
	becomes "it shapes traffic from inside its sandbox" shaped
	becomes "the container answers" get $app/healthz
	get "$app/spin?threads=1"
	becomes "the throttled container's quota is raised" above cpu.max 30000
	get "$app/spin?threads=0"
	is "the host has no problem" status '[.nodes[].problems[], .nodes[].host.gaps[].control] - ["net-cls"] == []'
	is "the dashboard is served" get http://127.0.0.1:7380/static/app.js

	outgrow
	trimtab pin app --cpus 0.6
	becomes "the pin is in force" quota 60000
	systemctl daemon-reload
	is "it survives a daemon-reload" unharmed
	becomes "the quota is repaired" quota 60000

	steady "a restart" systemctl restart trimtab
	steady "a panic" systemctl kill --signal ABRT trimtab
	steady "SIGKILL" systemctl kill --signal KILL trimtab
	echo "node-name: edited" >>/etc/trimtab/config.yaml
	steady "an upgrade" dpkg --install trimtab_1.0.1_amd64.deb
	is "the upgrade kept the config and the pin" status '.nodes[0].name == "edited" and .pins[0].cpu == 0.6'
	is "the new version runs" says 1.0.1 "/proc/$(pid trimtab)/exe" version

	sed -i s/edited/reloaded/ /etc/trimtab/config.yaml
	is "a reload succeeds" systemctl reload trimtab
	becomes "it takes effect" status '.nodes[0].name == "reloaded"'
	steady "a hang, which the watchdog ends" systemctl kill --signal STOP trimtab

	echo "log-level: loud" >>/etc/trimtab/config.yaml
	is "a bad reload fails" fails systemctl reload trimtab
	is "the old config stays" managed app
	is "a restart with that config fails" fails systemctl restart trimtab
	is "nothing dips at first" quota 60000
	becomes "with no agent, the timer restores the quota" quota 20000
	is "the container is unharmed" unharmed

	sed -i '/loud/d; /reloaded/d' /etc/trimtab/config.yaml
	systemctl start trimtab
	becomes "the pin is in force again" quota 60000
	echo "dry-run: true" >>/etc/trimtab/config.yaml
	systemctl restart trimtab
	becomes "after a restart into a dry run, the timer restores the quota" quota 20000
	sed -i '/^dry-run/d' /etc/trimtab/config.yaml
	systemctl reload trimtab
	becomes "the pin is in force once more" quota 60000
	systemctl stop trimtab
	is "a stop restores the quota" quota 20000
	is "and removes the shaping" fails shaped
	is "and lists the memory that had to stay" says "declares 96 MiB" journalctl --unit trimtab --lines 10
	is "the container is unharmed" unharmed
	systemctl disable trimtab
}

cluster() {
	ip link add lan type dummy
	ip address add 10.213.0.1/24 dev lan
	ip link set lan up
	docker swarm init --advertise-addr 10.213.0.1 >/dev/null
	docker service create --detach --no-resolve-image --name web --limit-cpu 0.2 --limit-memory 64m --publish 8081:8080 \
		--label trimtab.enable=true trimtab-workload serve
	(umask 077 && trimtab keygen >/etc/trimtab/cluster.key)
	is "a coordinator and an agent become ready" systemctl enable --now trimtab-coordinator trimtab-agent
	becomes "the Swarm service is managed" managed web
	is "it has a virtual IP" [ "$(docker service inspect --format '{{.Endpoint.Spec.Mode}} {{len .Endpoint.VirtualIPs}}' web)" = "vip 1" ]
	look_at web
	becomes "it answers behind it" get "http://10.213.0.1:8081/spin?threads=1"
	becomes "its quota is raised" above cpu.max 30000
	get "http://10.213.0.1:8081/spin?threads=0"
	becomes "its requests through the ingress mesh are timed" timed web http://10.213.0.1:8081/healthz
	is "doctor finds the cluster whole" says "1 host reporting" trimtab doctor
	systemd-analyze security --no-pager 'trimtab-agent' 'trimtab-coordinator' | grep Overall

	look_at app
	trimtab pin app --cpus 0.5
	becomes "a pin is in force" quota 50000
	systemctl disable --now trimtab-coordinator
	# This is for dpkg and Docker. What Trimtab writes from here on is its own to keep safe.
	sync
	docker run --detach --name late --restart always --cpus 0.4 --label trimtab.enable=true --label trimtab.cpu.max=0.3 trimtab-workload idle
	look_at late
	becomes "with no coordinator, a new container is managed" fails quota 40000
}

after_power_cut() {
	look_at app
	becomes "the agent starts at boot" systemctl is-active --quiet trimtab-agent
	is "the coordinator does not" fails systemctl is-active --quiet trimtab-coordinator
	becomes "the last policy is in force again" quota 50000
	is "the declared value is still known" says "0.50 → 0.20" trimtab restore --dry-run
	is "no state file is damaged" fails says "state-file\|journal-rebuilt" journalctl --boot --unit trimtab-agent
}

removal() {
	outgrow
	is "removal lists the memory that had to stay" says "declares 96 MiB" dpkg --remove trimtab
	cat /tmp/said
	is "it restores the quota" quota 20000
	is "and removes the shaping" fails shaped
	is "the container is unharmed" unharmed
	is "no unit is left running" [ -z "$(systemctl list-units --no-legend --state active 'trimtab*')" ]
	is "the state stays" [ -e /var/lib/trimtab/agent.json ]
	dpkg --purge trimtab
	is "until a purge" [ ! -e /var/lib/trimtab ]
}

for part; do "$part"; done
