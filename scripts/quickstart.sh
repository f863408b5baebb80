#!/usr/bin/env bash
# Sets up, then trains FallingSphere and judges it on fresh episodes. Arguments go to `keel-gym train`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh train

run="$(.venv/bin/keel-gym train keel/FallingSphere-v0 "$@")"
.venv/bin/keel-gym eval "$run"
echo "The model, its log and its learning curve are in $run"
