#!/busybox sh
# PID 1 of the small guest. The kernel's command line sets $layout.
/busybox mkdir -p /bin /dev /proc /sys /tmp
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs none /dev
exec >/dev/ttyS1 2>&1

mount -t proc none /proc
mount -t sysfs none /sys
for module in /*.ko*; do
	case $module in
	/brd.*) insmod "$module" rd_nr=1 rd_size=65536 ;; # a disk, for page cache
	*) insmod "$module" ;;
	esac
done

if [ "$layout" = v2 ]; then
	mount -t cgroup2 -o nsdelegate none /sys/fs/cgroup
else
	mount -t tmpfs none /sys/fs/cgroup
	for hierarchy in blkio cpu,cpuacct cpuset memory net_cls,net_prio pids; do
		mkdir /sys/fs/cgroup/$hierarchy
		mount -t cgroup -o $hierarchy none /sys/fs/cgroup/$hierarchy
	done
fi

CI=1 TRIMTAB_GUEST=1 CGROUPCTL_TEST_DISK=/dev/ram0 /cgroupctl.test -test.v -test.skip '^TestSystemd'
echo "guest exit status $?"
stty sane </dev/ttyS1 # waits for the output to drain
poweroff -f
