#!/bin/sh
# Unpacks Debian's kernel, and the modules that the tests need, into the
# directory $1. Nothing is installed.
set -eu
out=$1
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
apt-get download "${package:?is unknown; run apt-get update}"
mkdir kernel
dpkg-deb --fsys-tarfile ./*.deb | tar -x -C kernel --transform 's|.*/||' --wildcards '*/vmlinuz-*' \
	'*/brd.ko*' '*/veth.ko*' '*/ifb.ko*' '*/sch_htb.ko*' '*/sch_ingress.ko*' '*/cls_u32.ko*' '*/act_mirred.ko*' '*/unix_diag.ko*'
mv kernel/vmlinuz-* kernel/vmlinuz
mv -T kernel "$out"
