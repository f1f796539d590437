#!/bin/sh
# Runs in the guest, and makes it a node with the images and static pods that run.sh has put in /scratch:
# node.sh cgroupfs|systemd
# It ends when the agent has pushed twice with all pods running, and prints the agent's log.
set -eu
driver=$1
# runc cannot leave a root that is the initial RAM disk.
move_root='mkdir /node; mount --rbind / /node; cd /node; mount --move . /'
case $* in
cgroupfs) exec unshare -m sh -ec "$move_root; chroot . /scratch/node.sh cgroupfs moved" ;;
systemd)
    mkdir -p /etc/systemd/system /run
    echo ID=test >/etc/os-release
    for target in sysinit basic; do echo '[Unit]' >/etc/systemd/system/$target.target; done
    cat >/etc/systemd/system/node.service <<END
[Unit]
SuccessAction=exit-force
FailureAction=exit-force
[Service]
StandardOutput=append:/scratch/node.log
ExecStart=/bin/sh -c '/scratch/node.sh systemd moved && touch /tmp/succeeded'
END
    # systemd always ends with an error, since this root lacks its program for shutting down.
    boot='/lib/systemd/systemd --unit node.service --log-target kmsg --show-status=no'
    unshare -mpf sh -ec "$move_root; mount -t proc proc proc; exec env container=test chroot . $boot" || true
    cat node.log
    exec test -e /tmp/succeeded
    ;;
esac
mount --make-rshared /
cd /scratch
PATH=/scratch/bin:/bin
mkdir -p /etc/cni/net.d /run /var /lib/x86_64-linux-gnu
cp libseccomp.so.2 /lib/x86_64-linux-gnu
mount -t tmpfs var /var
mkdir /var/log
ln -s /run /var/run
touch /etc/resolv.conf /etc/hosts
hostname node
insmod overlay.ko
insmod veth.ko
./store.sh 4040

# The agent's rings get no locked memory but what its capability gives it.
sysctl -qw kernel.perf_event_mlock_kb=0
# shellcheck disable=SC3045 # BusyBox has it.
ulimit -l 0

cat >/etc/cni/net.d/pods.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}
END
cat >/etc/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "sleep:test"
cni.bin_dir = "/scratch/bin"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = $([ "$driver" = systemd ] && echo true || echo false)
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /scratch/pods
cgroupDriver: $driver
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
END

# Waits for a command to succeed. If it never does, the logs say why.
await() {
    for _ in $(seq 60); do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 2
    done
    echo "this never succeeded: $*" >&2
    tail -n 30 /var/log/*.log /var/log/containers/* >&2
    exit 1
}

containerd --config /etc/containerd.toml >/var/log/containerd.log 2>&1 &
await test -e /run/containerd/containerd.sock
for image in *.tar; do ctr --namespace k8s.io images import "$image" >/dev/null; done
kubelet --config /etc/kubelet.yaml --node-ip 10.1.0.1 >/var/log/kubelet.log 2>&1 &
await sh -c 'ls /var/log/containers/stackreel-* /var/log/containers/web-* /var/log/containers/ledger-*'
for _ in 1 2; do
    rm -f request-*
    await sh -c 'ls request-*'
done
find /sys/fs/cgroup -maxdepth 1 -name 'kubepods*'
cat /var/log/containers/stackreel-* | tee agent.log
