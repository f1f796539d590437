#!/bin/sh
# The agent stops with its package, but not for an upgrade.
set -e
if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    deb-systemd-invoke stop stackreel.service || true
fi
