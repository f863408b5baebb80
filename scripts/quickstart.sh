#!/usr/bin/env bash
# Sets up, then trains FallingSphere and judges it on fresh episodes. Arguments go to `keel-gym train`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh train

engine=pybullet
if ! .venv/bin/python -c 'import pybullet' 2>/dev/null; then
    echo "pybullet is not installed here, so this uses the simd engine" >&2
    engine=simd
fi
run="$(.venv/bin/keel-gym train keel/FallingSphere-v0 --engine "$engine" "$@")"
.venv/bin/keel-gym eval "$run"
echo "The model, its log and its learning curve are in $run"
