#!/bin/sh
# Purging removes the agent's spool and symbol cache, and the link that enabled it.
set -e
if [ "$1" = purge ]; then
    rm -rf "$DPKG_ROOT/var/lib/private/stackreel" "$DPKG_ROOT/var/cache/private/stackreel"
    for link in var/lib/stackreel var/cache/stackreel etc/systemd/system/multi-user.target.wants/stackreel.service; do
        [ ! -L "$DPKG_ROOT/$link" ] || rm "$DPKG_ROOT/$link"
    done
fi
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
