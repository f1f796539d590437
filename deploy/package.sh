#!/bin/sh
# Builds a static binary and a .deb for each architecture, into target/packages: package.sh [x86_64] [aarch64]
#
# It runs on Debian 12 or later. The other architecture takes Rust's library for it, and Debian's
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, or gcc-x86-64-linux-gnu and libc6-dev-amd64-cross.
# PROFILE=dev tries the script without an optimised build.
set -eu
cd "$(dirname "$0")/.."
[ $# != 0 ] || set -- x86_64 aarch64
profile=${PROFILE:-release} target=${CARGO_TARGET_DIR:-target} own=$(uname -m)
[ "$profile" = dev ] && built=debug || built=$profile
packages=$target/packages
mkdir -p "$packages"
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="${CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER:-x86_64-linux-gnu-gcc}"
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER="${CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER:-aarch64-linux-gnu-gcc}"

build() {
    triple=$1-unknown-linux-gnu
    # Only the command gets the flag. In RUSTFLAGS it would also apply to the shared library that --heap preloads.
    cargo rustc --locked --profile "$profile" --target "$triple" --bin stackreel -- -C target-feature=+crt-static
    "$1-linux-gnu-strip" -o "$packages/stackreel-$1" "$target/$triple/$built/stackreel"
    if readelf --dynamic "$packages/stackreel-$1" | grep NEEDED; then
        echo "$packages/stackreel-$1 is not static" >&2
        exit 1
    fi
}

# This machine's binary is always needed, since it writes the man page and the completions.
build "$own"
for architecture; do
    [ "$architecture" = "$own" ] || build "$architecture"
    deploy/debian/build.sh "$packages/stackreel-$architecture" "$packages/stackreel-$own" "$packages"
done
