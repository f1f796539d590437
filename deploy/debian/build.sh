#!/bin/sh
# Packs a stackreel binary as a .deb: build.sh BINARY NATIVE FOLDER
# NATIVE is a stackreel of the same version that runs on this machine, which writes the man page and completions.
# The package declares no dependencies, so BINARY should be static. deploy/package.sh builds one and calls this.
set -eu
here=$(dirname "$0") binary=$1 native=$2 folder=$3
umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

case $(LC_ALL=C readelf --file-header "$binary") in
*X86-64*) architecture=amd64 strip=x86_64-linux-gnu-strip ;;
*AArch64*) architecture=arm64 strip=aarch64-linux-gnu-strip ;;
*) echo "$binary is not a program for x86-64 or arm64" >&2 && exit 1 ;;
esac

# Writes the output of a command to a path in the package.
put() {
    path=$root/$1
    shift
    mkdir -p "$(dirname "$path")"
    "$@" >"$path"
}

mkdir -p "$root/usr/bin"
$strip -o "$root/usr/bin/stackreel" "$binary"
chmod 755 "$root/usr/bin/stackreel"
put lib/systemd/system/stackreel.service cat "$here/../stackreel.service"
put lib/systemd/system/stackreel.service.d/debian.conf cat "$here/debian.conf"
put usr/share/man/man1/stackreel.1 "$native" man
put usr/share/bash-completion/completions/stackreel "$native" completions bash
put usr/share/zsh/vendor-completions/_stackreel "$native" completions zsh
put usr/share/fish/vendor_completions.d/stackreel.fish "$native" completions fish
put usr/share/doc/stackreel/copyright cat "$here/../../LICENSE-MIT" "$here/../../LICENSE-APACHE"
put usr/share/doc/stackreel/changelog cat "$here/../../CHANGELOG.md"
gzip -9n "$root/usr/share/man/man1/stackreel.1" "$root/usr/share/doc/stackreel/changelog"

# To dpkg, a version with a tilde comes before the one without.
version=$("$native" --version | cut -d ' ' -f 2 | tr - '~')
put DEBIAN/control cat <<END
Package: stackreel
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The stackreel authors} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root" | cut -f 1)
Section: devel
Priority: optional
Recommends: ca-certificates
Description: Linux profiler for programs as they ship
 stackreel shows where a program's time and memory go, also if the program is
 optimised, stripped and without frame pointers. The package has a systemd unit
 for continuous profiling, which is not enabled until you choose a server.
END
for script in postinst prerm postrm; do install "$here/$script.sh" "$root/DEBIAN/$script"; done
dpkg-deb --root-owner-group --build "$root" "$folder"
