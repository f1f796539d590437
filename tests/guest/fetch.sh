#!/bin/sh
# Unpacks QEMU, BusyBox and Debian 12's cloud kernels 6.1 and 6.12 into target/guest, for run.sh.
# Of their modules, only the RAM disk is kept. Nothing is installed, so it needs no root.
set -eu
mkdir -p "$(dirname "$0")/../../target/guest"
cd "$(dirname "$0")/../../target/guest"
[ ! -e complete ] || exit 0

depends() { apt-cache depends --important "$@" | sed -n 's/^ *Depends: \([a-z].*\)/\1/p'; }
qemu="qemu-system-x86 qemu-system-common qemu-system-data seabios"
# shellcheck disable=SC2086 # a list of words
libraries=$(apt-get install --simulate --no-install-recommends $qemu | sed -n 's/^Inst \(lib[^ ]*\).*/\1/p')
# shellcheck disable=SC2046,SC2086 # lists of words
apt-get download -qq -o APT::Sandbox::User="$(id -un)" $qemu $libraries busybox-static \
    $(depends linux-image-cloud-amd64 linux-image-6.12-cloud-amd64)
for package in linux-image-*.deb; do
    dpkg --fsys-tarfile "$package" | tar -x --wildcards './boot/vmlinuz-*' '*/brd.ko*'
    rm "$package"
done
for package in *.deb; do
    dpkg -x "$package" .
    rm "$package"
done
touch complete
