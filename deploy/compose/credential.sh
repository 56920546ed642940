#!/bin/sh
# Takes the arguments of `edgebroker credentials create`, and keeps a credential that is already there.
set -eu
cd /var/lib/edgebroker
umask 077

if [ ! -s credential.toml ]; then
    rm -f credential.toml
    # Exit code 73: the broker has this name, so the volume was lost. A rotation keeps the node and its jobs.
    edgebroker credentials create "$@" --out credential.toml ||
        { [ $? = 73 ] && edgebroker credentials rotate "$1" --overlap 0 --out credential.toml; }
fi

# Prometheus reads these two from files of their own.
sed -n 's/^token = "\(.*\)"/\1/p' credential.toml >token
sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' credential.toml >ca.pem
