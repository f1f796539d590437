#!/bin/sh
# Runs a shell script as root in a virtual machine of two CPUs: run.sh 6.1|6.12|arm64 SCRIPT [PATH...]
#
# The script runs in a copy of the current folder, and the files that it writes there are copied back.
# Each PATH is copied to the same place, and so are the libraries that the programs among all these need.
# An arm64 guest gets only the C library.
# Its output and its exit status become this script's. Run fetch.sh first.
set -eu
guest=$(realpath "$(dirname "$0")/../../target/guest")
kernel=$1 script=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root

mkdir -p "$root/bin" "$root/dev" "$root/etc" "$root/proc" "$root/sys" "$root/tmp" "$root/said"
if [ "$kernel" = arm64 ]; then
    # The machine has one serial line, so the second is on a card. Arm's own way of signing pointers is slow here.
    machine="aarch64 -machine virt -cpu max,pauth-impdef=on -device pci-serial,chardev=result" console=ttyAMA0 line=ttyS0
    image=$(echo "$guest"/arm64/boot/vmlinuz-*)
    cp -R "$guest/arm64/bin" "$guest/arm64/lib" "$root"
else
    machine="x86_64 -device isa-serial,index=1,chardev=result" console=ttyS0 line=ttyS1
    image=$(echo "$guest"/boot/vmlinuz-"$kernel".*)
    cp "$guest/bin/busybox" "$root/bin"
fi
cp -RL . "$root/scratch"
[ $# = 0 ] || cp -RL --parents "$@" "$root"
find "$root" -type f \( -perm -u+x -o -name '*.so*' \) -exec ldd {} + 2>/dev/null |
    sed -n 's|^\t[^/]*\(/[^ ]*\) (0x.*|\1|p' | grep -v "^$root" | sort -u | xargs -r cp -Ln --parents -t "$root"
printf 'root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n' >"$root/etc/passwd"
printf '%s\n' "$script" >"$root/script"
cp "$(dirname "$0")/init.sh" "$root/init"
chmod 1777 "$root/tmp" "$root/scratch"
(cd "$root" && find . | "$guest/bin/busybox" cpio -o -H newc 2>/dev/null) >"$scratch/initrd"

# While the kernel patches its own code, QEMU can run a breakpoint that the other CPU has already taken
# out again. The kernel dies of that, and gets another try.
for _ in 1 2 3; do
    # shellcheck disable=SC2086 # The machine is several words.
    LD_LIBRARY_PATH=$guest/usr/lib/x86_64-linux-gnu:$guest/lib/x86_64-linux-gnu \
        QEMU_MODULE_DIR=$guest/usr/lib/x86_64-linux-gnu/qemu \
        timeout --foreground 600 "$guest"/usr/bin/qemu-system-$machine \
        -L "$guest/usr/share/qemu" -L "$guest/usr/share/seabios" -nodefaults -display none -no-reboot \
        -accel tcg -smp 2 -m 2G -kernel "$image" -initrd "$scratch/initrd" \
        -append "console=$console quiet panic=-1 mitigations=off cryptomgr.notests line=/dev/$line" \
        -serial "file:$scratch/console" -chardev "file,id=result,path=$scratch/result.tar.gz" </dev/null
    grep -q 'int3: 0000' "$scratch/console" || break
done

if ! tar -xf "$scratch/result.tar.gz" -m --no-same-owner -C "$scratch" || [ ! -e "$scratch/said/status" ]; then
    echo "the guest did not finish; its console said:" >&2
    cat "$scratch/console" >&2
    exit 125
fi
[ ! -e "$scratch/scratch" ] || cp -R "$scratch/scratch/." .
cat "$scratch/said/stdout"
cat "$scratch/said/stderr" >&2
exit "$(cat "$scratch/said/status")"
