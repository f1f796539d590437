#!/bin/sh
# Boots a virtual machine in which run.sh can run scripts: boot.sh 5.10|6.1|6.12|arm64 FOLDER
#
# The machine runs until this script's standard input ends, and FOLDER is then removed. FOLDER has:
#   disk      the guest's only disk, which carries a tar archive in either direction
#   requests  the input of its console; a line here asks for the script on the disk, and gives the archive's size
#   console   the output of its console, with a line `ready` after the boot and after each script
#   ended     there once QEMU has exited
set -eu
here=$(realpath "$(dirname "$0")")
guest=$(realpath "$here/../../target/guest")
kernel=$1 folder=$(realpath "$2")
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# QEMU emulates all CPUs in one thread. With a thread each, one CPU can run a breakpoint that the other has
# already removed while the kernel patches its own code, and the kernel dies of that.
# The guest's clock counts its instructions (icount), so that a busy host does not change the times in it.
# https://www.qemu.org/docs/master/devel/tcg-icount.html
accelerator="tcg,thread=single -icount shift=2"
mkdir -p root/bin root/dev root/etc root/proc root/sys root/tmp
if [ "$kernel" = arm64 ]; then
    # Arm's own way of signing pointers is slow to emulate.
    machine="aarch64 -machine virt -cpu max,pauth-impdef=on" serial=ttyAMA0
    image=$(echo "$guest"/arm64/boot/vmlinuz-*)
    root=$PWD/root
    (cd "$guest/arm64" && cp -R --parents bin lib usr/bin/python3* usr/lib/python3.* "$root")
else
    machine=x86_64 serial=ttyS0
    image=$(echo "$guest"/boot/vmlinuz-"$kernel".*)
    cp "$guest/bin/busybox" root/bin
    # A /dev/kvm without the processor's support, such as PVM's, opens but cannot boot these kernels.
    if grep -qwE 'vmx|svm' /proc/cpuinfo && (: <>/dev/kvm) 2>/dev/null; then
        accelerator="kvm -cpu host"
    fi
fi
printf 'root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n' >root/etc/passwd
cp "$here/init.sh" root/init
(cd root && find . | "$guest/bin/busybox" cpio -o -H newc 2>/dev/null) >initrd
truncate -s 1G disk
mkfifo requests

# The second CPU is offline until a script needs it, since emulated CPUs take turns and so stall each other.
# shellcheck disable=SC2086 # The machine and the accelerator are several words.
LD_LIBRARY_PATH=$guest/usr/lib/x86_64-linux-gnu:$guest/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$guest/usr/lib/x86_64-linux-gnu/qemu \
    "$guest"/usr/bin/qemu-system-$machine \
    -L "$guest/usr/share/qemu" -L "$guest/usr/share/seabios" -nodefaults -display none -no-reboot \
    -accel $accelerator -smp 2 -m "${GUEST_MEMORY:-1G}" -kernel "$image" -initrd initrd \
    -append "console=$serial quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable maxcpus=1" \
    -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,serial=0,drive=disk \
    -serial stdio 0<>requests >console 2>&1 &
qemu=$!

# A job in the background would else get /dev/null as its input.
exec 3<&0
{
    cat <&3 >/dev/null
    [ -e ended ] || kill $qemu
} &
wait $qemu || true
touch ended
wait
