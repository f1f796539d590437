#!/bin/sh
# An agent that is running moves to the new version. None is started, since it has no server yet.
set -e
if [ "$1" = configure ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    deb-systemd-invoke try-restart stackreel.service || true
fi
