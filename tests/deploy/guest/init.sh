#!/bin/sh
# PID 1 of the user-mode Linux guest. Mounts tmpfs over parts of the host's read-only root, then executes systemd.
# The kernel command line sets STAGING, the directory that tests/deploy/uml.py prepared.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
for directory in /run /opt; do mount -t tmpfs -o mode=755 tmpfs "$directory"; done
cp -a "$STAGING/opt/." /opt
cp -a "$STAGING/etc" /run/etc
# The units cannot see /home, /root or the host's /tmp, which may hold the interpreter and the checkout.
while read -r target source; do
    mkdir -p "$target"
    mount --bind "$source" "$target"
done <"$STAGING/bind-mounts"
mount --bind /run/etc /etc
for directory in /var /tmp /root /home; do mount -t tmpfs -o mode=755 tmpfs "$directory"; done
mkdir /var/tmp
chmod 1777 /tmp /var/tmp
# Start none of the host's boot units: they would remount the root and probe hardware.
for directory in /lib/systemd/system/*.target.wants /lib/systemd/system-generators; do
    mount -t tmpfs tmpfs "$directory"
done
ldconfig -X
mount --make-rshared /
exec /lib/systemd/systemd --unit=command-server.service
