#!/bin/sh
# Unpacks QEMU, BusyBox and Debian's cloud kernels 5.10, 6.1 and 6.12 into target/guest, for run.sh.
# With `arm64`, it adds those for a guest of that kind, Python for it, and Rust for arm64.sh; that needs micromamba.
# Nothing is installed, so it needs no root.
set -eu
here=$(realpath "$(dirname "$0")")
mkdir -p "$here/../../target/guest"
cd "$here/../../target/guest"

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

# Fetches a list of packages into the folder `lists`, apart from the system's, and sets `apt` to the options that
# use it. Its arguments are more such options.
# shellcheck disable=SC2086 # As above.
use_own_lists() {
    mkdir -p lists/partial
    apt="$* -oDir::State::status=/dev/null -oDir::State::Lists=$PWD/lists -oDir::Cache=$PWD/lists"
    apt-get $apt -o APT::Sandbox::User="$(id -un)" update -qq
}

# Linux 5.10 is in Debian 11.
# shellcheck disable=SC2046,SC2086 # As above.
if [ ! -e bullseye/complete ]; then
    mkdir -p bullseye
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bullseye main" >bullseye/sources.list
    use_own_lists "-oDir::Etc::SourceList=$PWD/bullseye/sources.list" -oDir::Etc::SourceParts=/dev/null
    unpack $apt $(depends $apt linux-image-cloud-amd64)
    rm -r lists
    touch bullseye/complete
fi

[ "${1:-}" = arm64 ] || exit 0

# The oldest Rust that the crate declares, so that the build for arm64 tests that too.
rust=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' "$here/../../Cargo.toml")
"$here/../conda.sh" guest/rust --no-deps "rust=$rust" \
    "rust-std-aarch64-unknown-linux-gnu=$rust" "rust-std-x86_64-unknown-linux-gnu=$rust"

# shellcheck disable=SC2046,SC2086 # As above.
if [ ! -e arm64/usr/bin/python3 ]; then
    unpack qemu-system-arm
    mkdir -p arm64
    cd arm64
    use_own_lists -oAPT::Architecture=arm64 -oAPT::Architectures=arm64
    unpack $apt busybox-static libc6 libgcc-s1 $(depends $apt linux-image-cloud-arm64) \
        python3.11-minimal libpython3.11-minimal libexpat1 zlib1g
    rm -r lists
    ln -s python3.11 usr/bin/python3
fi
