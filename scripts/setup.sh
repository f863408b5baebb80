#!/usr/bin/env bash
# Makes .venv with the given extras, at the tested versions. Does nothing if that is already done.
set -euo pipefail
cd "$(dirname "$0")/.."

stamp=".venv/.installed-$1-$(cat pyproject.toml constraints.txt | cksum | cut -d' ' -f1)"
[ -e "$stamp" ] && exit 0
# pybullet has wheels for 3.11 only.
for python in "${PYTHON:-}" python3.11 python3; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    python=
done
[ -n "$python" ] || { echo "keel_gym needs Python 3.11 or newer; name one in PYTHON" >&2; exit 1; }
echo "Installing keel_gym[$1] into .venv" >&2
[ -x .venv/bin/pip ] || "$python" -m venv .venv
.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[$1]"
touch "$stamp"
