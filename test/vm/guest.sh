#!/bin/sh
# Builds a Debian guest of `make test-vm` into the directory $1: systemd, cgroup v2
# and Docker. $2 is stable, for this machine's release, or modern, for sid. At boot the guest runs
# the script `run` from its second disk, with output on the second serial port, and powers off.
set -eu
out=$1
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
root=$work/root

packages=systemd-sysv,dbus,udev,kmod,apparmor,iptables,iproute2,curl,jq,docker.io,docker-compose,linux-image-amd64
case $2 in
stable) suite=$(. /etc/os-release && echo "$VERSION_CODENAME") ;;
modern) suite=sid packages=$packages,docker-cli,mount ;;
esac
sh "$(dirname "$0")/bootstrap.sh" "$suite" "$root" "$packages"

# Docker neither pulls for Swarm tasks nor looks up names. The guest has no network card either.
mkdir -p "$root/etc/systemd/system/docker.service.d"
printf '[Service]\nEnvironment=DOCKER_SERVICE_PREFER_OFFLINE_IMAGE=1\nTimeoutStartSec=infinity\n' >"$root/etc/systemd/system/docker.service.d/test.conf"
sed -i 's/^hosts:.*/hosts: files/' "$root/etc/nsswitch.conf"
echo 'nameserver 127.0.0.1' >"$root/etc/resolv.conf"
printf '127.0.0.1 localhost guest\n' >"$root/etc/hosts"
# Nobody is there to answer the questions of a first boot, and emulated time is better spent on tests.
for unit in systemd-firstboot.service getty.target e2scrub_reap.service \
	apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer e2scrub_all.timer; do
	ln -sf /dev/null "$root/etc/systemd/system/$unit"
done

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
