#!/bin/sh
# Installs what the tests of Kubernetes and of deploy/ need into PREFIX/bin. Put that on PATH.
set -eu

prefix=${1:?usage: $0 PREFIX, as in .venv/tools}
if ! command -v micromamba >/dev/null; then
    echo "error: micromamba is not on PATH; install it, or let these tests skip" >&2
    exit 1
fi
# micromamba takes a prefix without a slash for the name of an environment.
case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac
if [ -d "$prefix/conda-meta" ]; then verb=install; else verb=create; fi

exec micromamba "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'kubernetes-server=1.34' 'kubernetes-client=1.34' etcd docker-compose grpcurl
