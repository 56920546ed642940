#!/bin/sh
# Runs the systemd units in user-mode Linux, after installing it from Debian. Arguments are passed to pytest.
set -eu
cd "$(dirname "$0")/.."

if ! command -v linux.uml >/dev/null || [ ! -x /lib/systemd/systemd ]; then
    if ! command -v apt-get >/dev/null; then
        echo "error: this test needs Debian's user-mode-linux and systemd packages, and apt-get is missing" >&2
        exit 1
    fi
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        user-mode-linux systemd >/dev/null
fi
EDGEBROKER_TEST_SYSTEMD=1 exec .venv/bin/pytest --capture=no --verbose tests/deploy/test_systemd_guest.py "$@"
