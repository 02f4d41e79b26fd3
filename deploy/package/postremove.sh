#!/bin/sh
# The cluster's key stays even after a purge, since the package did not make it.
set -e
case $1 in remove | purge | 0) ;; *) exit 0 ;; esac
if [ "$1" = purge ]; then
	rm -rf /var/lib/trimtab
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
