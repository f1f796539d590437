#!/bin/sh
# Installs the real peers of the agent's slow tests into target/peers, on Debian 12 and after tests/pythons.sh.
# Prometheus is Debian's, since conda-forge's has no promtool. It is only unpacked, so that no service starts.
set -eu
target=$(realpath "$(dirname "$0")/../target")
mkdir -p "$target/peers"
cd "$target/peers"
if [ ! -e usr/bin/promtool ]; then
    apt-get download -qq prometheus
    dpkg-deb --extract prometheus_*.deb .
    rm prometheus_*.deb
fi
[ -e python ] || "$target/pythons/3.12/bin/python3" -m pip install -q --disable-pip-version-check \
    --root-user-action ignore --only-binary :all: --target python \
    grpcio==1.86.1 opentelemetry-proto==1.46.2 googleapis-common-protos==1.76.0
