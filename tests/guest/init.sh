#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. For each line on the console it runs the script that is on the disk, writes
# what came of it to the disk, and undoes what would disturb the next script.
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
disk=/dev/nvme0n1
until [ -e $disk ]; do sleep 0.1; done
sysctl -a 2>/dev/null | grep -E '^kernel\.(perf_event_(paranoid|mlock_kb)|kptr_restrict|yama)' >/etc/sysctl.conf

while echo ready && read -r mebibytes; do
    mkdir /said
    # The host has written behind the page cache. By itself, BusyBox's tar would read the whole disk.
    dd if=$disk bs=1M count="$mebibytes" iflag=direct 2>/dev/null | tar -x
    mount -t tmpfs tmpfs /tmp
    # Whatever the script writes is then newer than this.
    find /scratch /script -exec touch -d 2000-01-01 {} +
    (cd /scratch && sh -e /script) </dev/null >/said/stdout 2>/said/stderr
    echo $? >/said/status
    kill -KILL -1
    find said scratch -type f -newer /script -print0 | xargs -0 tar -c | dd of=$disk bs=1M conv=fsync 2>/dev/null

    rm -rf /said /scratch
    umount -l /tmp
    sysctl -qp
    echo 0 >/sys/devices/system/cpu/cpu1/online
done
