#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. It runs the script, and sends what came of it down the serial `line`,
# a variable from the kernel's command line.
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up

# Whatever the script writes is then newer than this.
find /scratch /script -exec touch -d 2000-01-01 {} +
(cd /scratch && sh -e /script) </dev/null >/said/stdout 2>/said/stderr
echo $? >/said/status

stty -F "${line:?}" raw 115200
find said scratch -type f -newer /script -print0 | xargs -0 tar -cz >"$line"
reboot -f
