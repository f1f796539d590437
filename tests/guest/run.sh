#!/bin/sh
# Runs a shell script as root in a virtual machine: run.sh 5.10|6.1|6.12|arm64|FOLDER SCRIPT [PATH...]
#
# With a kernel's name it boots a machine for this script alone. With a FOLDER it uses the machine that
# boot.sh runs there, which takes one script at a time.
# The script runs in a copy of the current folder, and the files that it writes there are copied back.
# Each PATH is copied to the same place, and so are the libraries that the programs among all these need.
# An arm64 guest gets none of those, but has the C library and Python.
# Its output and its exit status become this script's. Run fetch.sh first.
set -eu
machine=$1 script=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case $machine in
*/*) ;;
*)
    kernel=$machine machine=$(mktemp -d)
    mkfifo "$scratch/alive"
    "$(dirname "$0")/boot.sh" "$kernel" "$machine" <"$scratch/alive" &
    exec 3>"$scratch/alive"
    ;;
esac

times_ready() { grep -sc '^ready' "$machine/console" || true; }

# Waits, for ten minutes at most, until the guest has been ready so many times.
await() {
    for _ in $(seq 2400); do
        [ "0$(times_ready)" -lt "$1" ] || return 0
        if [ -e "$machine/ended" ] || [ ! -d "$machine" ]; then break; fi
        sleep 0.25
    done
    echo "the guest did not finish; its console said:" >&2
    cat "$machine/console" >&2
    # Its state is unknown, so later scripts fail at once.
    touch "$machine/abandoned"
    exit 125
}

root=$scratch/root
mkdir "$root"
cp -RL . "$root/scratch"
chmod 1777 "$root/scratch"
[ $# = 0 ] || cp -RL --parents "$@" "$root"
find "$root" -type f \( -perm -u+x -o -name '*.so*' \) -exec ldd {} + 2>/dev/null |
    sed -n 's|^\t[^/]*\(/[^ ]*\) (0x.*|\1|p' | grep -v "^$root" | sort -u | xargs -r cp -Ln --parents -t "$root"
printf '%s\n' "$script" >"$root/script"

if [ -e "$machine/abandoned" ]; then
    echo "the guest did not finish an earlier script" >&2
    exit 125
fi
await 1
before=$(times_ready)
# The guest's clock may lag. A library with the host's time could then seem to be written while a program maps it.
(cd "$root" && tar -c --owner 0 --group 0 --mtime 2000-01-01 -- *) >"$scratch/archive"
cat "$scratch/archive" 1<>"$machine/disk"
echo $(($(wc -c <"$scratch/archive") / 1048576 + 1)) 1<>"$machine/requests"
await $((before + 1))

tar -xf "$machine/disk" -m --no-same-owner -C "$scratch"
[ ! -e "$scratch/scratch" ] || cp -R "$scratch/scratch/." .
cat "$scratch/said/stdout"
cat "$scratch/said/stderr" >&2
exit "$(cat "$scratch/said/status")"
