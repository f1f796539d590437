#!/bin/sh
# Runs the pod of deploy/daemonset.yaml under a real kubelet and containerd, beside two other pods, and checks
# what it pushes: run.sh STACKREEL cgroupfs|systemd
#
# All of it runs in a QEMU guest without a network card, so the kubelet cannot change this machine. There is no API
# server: the DaemonSet's template becomes a static pod. It needs Debian 12, micromamba and tests/guest/fetch.sh,
# and systemd for that cgroup driver.
set -eu
here=$(realpath "$(dirname "$0")") stackreel=$(realpath "$1") driver=$2
repository=$here/../..
tools=$repository/target/kubernetes
kernel=$(basename "$repository"/target/guest/boot/vmlinuz-6.1.* | cut -d - -f 2-)

if [ ! -e "$tools/complete" ]; then
    mkdir -p "$tools"
    cd "$tools"
    micromamba create -y -q -p "$tools/conda" -c conda-forge kubernetes-node=1.34 runc cni-plugins
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" containerd "linux-image-$kernel"
    dpkg -x containerd_*.deb .
    dpkg --fsys-tarfile linux-image-*.deb | tar -x --wildcards --transform 's|.*/||' '*/overlay.ko' '*/veth.ko'
    rm ./*.deb
    touch complete
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/node/bin" "$scratch/node/pods"
cd "$scratch/node"
ln -s "$tools"/usr/bin/containerd "$tools"/usr/bin/containerd-shim-runc-v2 "$tools"/usr/bin/ctr \
    "$tools"/conda/bin/kubelet "$tools"/conda/bin/runc \
    "$tools"/conda/lib/cni/host-local "$tools"/conda/lib/cni/loopback "$tools"/conda/lib/cni/ptp bin
ln -s "$tools"/*.ko "$tools/conda/lib/libseccomp.so.2" "$here/node.sh" "$here/../guest/store.sh" .

# image NAME PROGRAM [ARGUMENTS, as JSON]: an image, as `docker save` writes it, with a program and its libraries.
image() {
    mkdir -p "../$1/usr/local/bin"
    cp "$2" "../$1/usr/local/bin/$1"
    ldd "$2" 2>/dev/null | grep -o '/[^ ]*' | xargs -r cp -L --parents -t "../$1"
    tar -cf ../layer -C "../$1" .
    cat >../config <<END
{"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["/usr/local/bin/$1"${3:+, $3}]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <../layer | cut -c -64)"]}}
END
    echo "[{\"Config\": \"config\", \"RepoTags\": [\"$1:test\"], \"Layers\": [\"layer\"]}]" >../manifest.json
    tar -cf "$1.tar" -C .. manifest.json config layer
}
strip -o ../agent "$stackreel"
cc -O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread "$here/../programs/work.c" -ldl -o ../program
image stackreel ../agent
image work ../program '"both", "1000000"'
image sleep "$repository/target/guest/bin/busybox" '"1d"'

# The image and the server are changed, as a user would. The cgroup is given by its path on the node, which the
# agent's container does not see.
{
    printf 'apiVersion: v1\nkind: Pod\nmetadata: {name: stackreel, namespace: profiling}\n'
    sed -n '/^    spec:/,$s/^    //p' "$repository/deploy/daemonset.yaml" |
        sed 's|image: .*|image: stackreel:test|; s|http://pyroscope.*|http://10.1.0.1:4040/cgi-bin/store|' |
        sed 's|^\( *\)- --all$|&\n\1- --include=cgroup=/kubepods*|'
} >pods/stackreel.yaml

# pod NAMESPACE NAME CONTAINER MEMORY: another user's pod. With a limit on memory, it is in another class of cgroups.
pod() {
    cat >"pods/$2.yaml" <<END
apiVersion: v1
kind: Pod
metadata: {name: $2, namespace: $1}
spec:
  securityContext: {runAsUser: 1000}
  containers: [{name: $3, image: "work:test", resources: {limits: {cpu: 100m, memory: "$4"}}}]
END
}
pod shop web-0 my-app 0
pod billing ledger worker 64Mi

if [ "$driver" = systemd ]; then set -- /lib/systemd/systemd; else set --; fi
GUEST_MEMORY=2G "$here/../guest/run.sh" 6.1 "./node.sh $driver" "$@"
"$here/check.py" request-*
if grep -E 'warning|error' agent.log; then exit 1; fi
