#!/bin/sh
# Unpacks QEMU, BusyBox and Debian's cloud kernels 5.10, 6.1 and 6.12 into target/guest, for run.sh.
# With `arm64`, it adds those for a guest of that kind. Nothing is installed, so it needs no root.
set -eu
mkdir -p "$(dirname "$0")/../../target/guest"
cd "$(dirname "$0")/../../target/guest"

# Unpacks packages here, and of a kernel only its image and one module to test with.
# Words that begin with a dash are apt's options.
unpack() {
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@"
    for package in *.deb; do
        case $package in
        linux-image-*) dpkg --fsys-tarfile "$package" | tar -x --wildcards './boot/vmlinuz-*' '*/brd.ko*' ;;
        *) dpkg -x "$package" . ;;
        esac
        rm "$package"
    done
}

depends() { apt-cache depends --important "$@" | sed -n 's/^ *Depends: \([a-z].*\)/\1/p'; }

# shellcheck disable=SC2046,SC2086 # These are lists of words.
if [ ! -e complete ]; then
    qemu="qemu-system-x86 qemu-system-common qemu-system-data seabios"
    unpack $qemu busybox-static $(depends linux-image-cloud-amd64 linux-image-6.12-cloud-amd64) \
        $(apt-get install --simulate --no-install-recommends $qemu | sed -n 's/^Inst \(lib[^ ]*\).*/\1/p')
    touch complete
fi

# Linux 5.10 is in Debian 11, whose list of packages is kept apart from the system's.
# shellcheck disable=SC2046,SC2086 # As above.
if [ ! -e bullseye/complete ]; then
    mkdir -p bullseye/lists/partial
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bullseye main" >bullseye/sources.list
    apt="-oDir::Etc::SourceList=$PWD/bullseye/sources.list -oDir::Etc::SourceParts=/dev/null"
    apt="$apt -oDir::State::status=/dev/null -oDir::State::Lists=$PWD/bullseye/lists -oDir::Cache=$PWD/bullseye/lists"
    apt-get $apt -o APT::Sandbox::User="$(id -un)" update -qq
    unpack $apt $(depends $apt linux-image-cloud-amd64)
    rm -r bullseye/lists
    touch bullseye/complete
fi

# shellcheck disable=SC2046,SC2086 # As above.
if [ "${1:-}" = arm64 ] && [ ! -e arm64/complete ]; then
    unpack qemu-system-arm
    mkdir -p arm64/lists/partial
    cd arm64
    apt="-oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::status=/dev/null"
    apt="$apt -oDir::State::Lists=$PWD/lists -oDir::Cache=$PWD/lists"
    apt-get $apt -o APT::Sandbox::User="$(id -un)" update -qq
    unpack $apt busybox-static libc6 libgcc-s1 $(depends $apt linux-image-cloud-arm64)
    touch complete
fi
