#!/bin/sh
# Builds the Debian guest of `make test-vm` into the directory $1: systemd,
# cgroup v2 and Docker. At boot it runs the script `run` from its second disk,
# with output on the second serial port, and powers off.
set -eu
out=$1
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
root=$work/root

# The guest takes its packages from wherever this machine does.
. /etc/os-release
cat /etc/apt/sources.list.d/*.sources >"$work/guest.sources"
mmdebstrap --variant=apt --aptopt='Acquire::Retries "3"' \
	--setup-hook='cp -r /etc/apt/apt.conf.d/. "$1/etc/apt/apt.conf.d/"' \
	--dpkgopt=force-unsafe-io \
	--include=systemd-sysv,dbus,udev,kmod,apparmor,iptables,iproute2,curl,jq,docker.io,docker-compose,linux-image-amd64 \
	"$VERSION_CODENAME" "$root" "$work/guest.sources"

cat >"$root/etc/systemd/system/payload.service" <<'UNIT'
[Unit]
Wants=docker.service
After=docker.service

[Service]
ExecStartPre=mount -o ro /dev/vdb /mnt
ExecStart=sh -c 'sh /mnt/run >/dev/ttyS1 2>&1'
ExecStopPost=systemctl poweroff --force --force
UNIT
ln -s ../payload.service "$root/etc/systemd/system/multi-user.target.wants/"
echo guest >"$root/etc/hostname"

mkdir "$work/guest"
cp "$root"/boot/vmlinuz-* "$work/guest/vmlinuz"
cp "$root"/boot/initrd.img-* "$work/guest/initrd"
mke2fs -q -t ext4 -d "$root" "$work/guest/disk" 4G
mv -T "$work/guest" "$out"
