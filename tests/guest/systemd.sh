#!/bin/sh
# Runs in a guest, and boots systemd there with stackreel.service and debian.conf from the current folder, and
# with ./work as another user's service. It ends after the agent's first push, and prints the agent's log.
# systemd gets namespaces and a cgroup of its own, so that later scripts find the guest as it was.
set -eu
if [ $$ != 1 ]; then
    ./store.sh 127.0.0.1:4040
    groups=/sys/fs/cgroup
    echo +cpu +memory >$groups/cgroup.subtree_control
    mkdir $groups/systemd
    echo $$ >$groups/systemd/cgroup.procs
    # systemd always ends with an error, since this root lacks its program for shutting down.
    /usr/bin/unshare --mount --pid --cgroup --uts --fork "$0" || true
    echo $$ >$groups/cgroup.procs
    find $groups/systemd -depth -type d -exec rmdir {} +
    echo -cpu >$groups/cgroup.subtree_control
    dmesg | tail -n 20 >&2
    cat agent.log
    exit
fi

# A root that is not the initial RAM disk, since systemd moves a sandbox's root.
mkdir /tmp/root
mount -t tmpfs -o mode=755 root /tmp/root
cd /tmp/root
units=etc/systemd/system
mkdir -p $units/stackreel.service.d opt/shop proc run sys tmp usr/local/bin var/cache var/lib var/tmp
for folder in bin dev lib lib64 scratch usr/lib; do
    mkdir $folder
    mount --bind /$folder $folder
done
ln -s /bin/stackreel usr/local/bin
cp /etc/passwd etc
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
echo ID=test >etc/os-release
cp scratch/work scratch/work.debug opt/shop
chown -R 65534 opt/shop
chmod -R go= opt/shop

cp scratch/stackreel.service $units
cp scratch/debian.conf $units/stackreel.service.d
mkdir etc/default
printf 'PUSH=http://127.0.0.1:4040/cgi-bin/store\nARGS=--label host=guest\n' >etc/default/stackreel
cat >$units/stackreel.service.d/override.conf <<END
[Service]
StandardError=append:/scratch/agent.log
END
# The quota spares the host, which emulates every instruction.
cat >$units/shop.service <<END
[Service]
User=nobody
PrivateTmp=yes
CPUQuota=10%
Restart=always
ExecStart=/opt/shop/work serve
END
cat >$units/test.service <<END
[Unit]
Wants=shop.service stackreel.service
SuccessAction=exit-force
FailureAction=exit-force
[Service]
ExecStart=/bin/timeout 90 /bin/sh -c 'until ls /scratch/request-*; do sleep 1; done'
END
for target in sysinit basic; do echo '[Unit]' >$units/$target.target; done

mount --move . /
exec env -i container=test /bin/chroot . /lib/systemd/systemd --unit test.service --log-target kmsg --show-status=no
