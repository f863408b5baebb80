#!/usr/bin/env bash
# Runs rllib_train.py on a two-node Ray cluster that can reach nothing but its own loopback.
# Usage, as root: rllib_two_nodes.sh BIN_FOLDER [arguments for rllib_train.py]
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    # The process namespace ends every Ray process with this script.
    exec unshare --net --pid --fork --mount-proc --kill-child bash "$0" --inside "$@"
fi
PATH="$(cd "${2:?name the bin folder of an environment with the rllib extra}" && pwd):$PATH"
shift 2
ip link set lo up
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
export RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR="$scratch" OMP_NUM_THREADS=1
# Ray's nodes must share a secret; this one lives as long as the cluster.
RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex())')"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
node=(--node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 300000000 --disable-usage-stats)
ray start --head --port 6379 --include-dashboard false "${node[@]}" >/dev/null
ray start --address 127.0.0.1:6379 "${node[@]}" >/dev/null
python "$(dirname "$0")/rllib_train.py" --address 127.0.0.1:6379 "$@"
