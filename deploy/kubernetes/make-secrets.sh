#!/bin/sh
# Makes the Secrets that brokers.yaml needs, and writes the admin credential to FILE.
# ADDRESS is where devices and nodes will reach the Service "broker".
set -eu

usage="usage: $0 ADDRESS FILE, as in broker.example.org:7443 admin.toml"
address=${1:?$usage}
admin=${2:?$usage}
if [ -e "$admin" ]; then
    echo "error: $admin exists, perhaps for another fleet; move it away first" >&2
    exit 73
fi
umask 077
# Now, so that a bad path is found before any Secret is made.
touch "$admin" && rm "$admin" || exit 2
work=$(mktemp -d)
broker=
trap '[ -z "$broker" ] || { kill "$broker"; wait "$broker"; } 2>/dev/null || true; rm -rf "$work"' EXIT

# A broker makes its identity at its first start, and every standby needs the same one.
EDGEBROKER_STORE='' edgebroker broker --state-dir "$work" --listen 127.0.0.1 --port 0 \
    --advertise "$address" 2>"$work/log" &
broker=$!
until [ -e "$work/admin.toml" ]; do
    kill -0 "$broker" 2>/dev/null || { cat "$work/log" >&2; exit 1; }
    sleep 0.2
done

password=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
printf 'requirepass %s\n' "$password" >"$work/password.conf"
printf 'redis://:%s@redis:6379' "$password" >"$work/url"

kubectl --namespace edgebroker create secret generic broker \
    --from-file "$work/identity.toml" --from-literal "address=$address"
# Without the loopback address of the broker above, which comes first.
sed '/^addresses/{n;d;}' "$work/admin.toml" >"$admin"
kubectl --namespace edgebroker create secret generic redis --from-file "$work/password.conf" --from-file "$work/url"
echo "to use it: export EDGEBROKER_CONFIG=$admin"
