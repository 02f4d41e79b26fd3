#!/bin/sh
# An upgrade leaves the daemons running until the new version takes over.
set -e
case $1 in remove | 0) ;; *) exit 0 ;; esac
if [ -d /run/systemd/system ]; then
	systemctl disable --now trimtab.service trimtab-agent.service trimtab-coordinator.service
	systemctl stop trimtab-restore.timer
fi
# This covers an agent that had crashed, and lists the limits that have to stay.
if [ -d /var/lib/trimtab ]; then
	trimtab restore --dry-run=false || trimtab restore --config=/dev/null ||
		echo "Some limits may not be as declared. A container that is restarted gets its declared ones." >&2
fi
