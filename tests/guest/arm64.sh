#!/bin/sh
# Builds the command for the arm64 guest, as target/guest/arm64/stackreel: arm64.sh [CARGO_OPTION...]
# Run `fetch.sh arm64` first. It needs Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
#
# The binary is static, as a package's is. It is not optimised, since that would take longer than it saves the guest.
set -eu
cd "$(dirname "$0")/../.."
guest=$(realpath target/guest) triple=aarch64-unknown-linux-gnu
export PATH="$guest/rust/bin:$PATH" CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
cargo rustc --locked --target $triple --target-dir "$guest/build" --bin stackreel "$@" -- -C target-feature=+crt-static
aarch64-linux-gnu-strip -o "$guest/arm64/stackreel" "$guest/build/$triple/debug/stackreel"
