#!/bin/sh
# Installs the programs that the tests run. Redis is required; a test that lacks another program skips.
set -eu

prefix=${1:?usage: $0 PREFIX, as in .venv/tools}
wanted=
for pair in redis-server:redis-server chromium:chromium promtool:prometheus ip:iproute2 nft:nftables \
    systemd-analyze:systemd openssl:openssl cc:build-essential; do
    PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || wanted="$wanted ${pair#*:}"
done

if [ -n "$wanted" ] && command -v apt-get >/dev/null; then
    echo "Installing$wanted"
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    $sudo apt-get update -qq
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $wanted >/dev/null
elif ! command -v redis-server >/dev/null && command -v brew >/dev/null; then
    brew install redis
fi
if ! command -v redis-server >/dev/null; then
    echo "error: the tests need redis-server; install Redis, and run this again" >&2
    exit 1
fi

if command -v micromamba >/dev/null; then
    sh "$(dirname "$0")/install-kubernetes-tools.sh" "$prefix"
else
    echo "micromamba is not installed, so the tests of Kubernetes and grpcurl will skip"
fi
