#!/bin/sh
# dpkg passes "configure" and any earlier version; rpm, how many versions are now installed.
set -e
if [ -d /run/systemd/system ]; then
	if [ "$(systemctl --version | sed -n '1s/^systemd \([0-9]*\).*/\1/p')" -lt 244 ]; then
		echo "This systemd is older than 244, so a restart or an upgrade puts limits back for a moment." >&2
	fi
	# A reload makes systemd write every container's declared CPU limit again, so it is left out where it can be.
	if systemctl show --value --property=NeedDaemonReload trimtab.service trimtab-agent.service trimtab-coordinator.service \
		trimtab-restore.service trimtab-restore.timer | grep -q yes; then
		systemctl daemon-reload
	fi
	# A restart is a handover, so no limit dips. Coordinators go first, as they read older agents' reports.
	for unit in trimtab-coordinator trimtab-agent trimtab; do
		systemctl try-restart $unit.service || echo "$unit did not start again; see: journalctl -u $unit" >&2
	done
fi
case "$1:${2:-}" in
configure: | 1:)
	echo "Trimtab is installed, and not started. On a single host:"
	echo "  sudo systemctl enable --now trimtab    # then open http://127.0.0.1:7380"
	echo "For a Swarm, see /usr/share/doc/trimtab/docs/swarm.md."
	;;
esac
