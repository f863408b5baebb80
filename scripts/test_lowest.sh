#!/usr/bin/env bash
# Runs the tests on the lowest versions that pyproject.toml admits, in a venv of their own. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=.venv-lowest
[ -x $venv/bin/pip ] || "${PYTHON:-python3.11}" -m venv $venv
grep -oE '"[a-z0-9-]+(\[[a-z0-9,]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/"//; s/\[.*\]//; s/>=/==/' |
    grep -v '^setuptools' | sort -u >$venv/lowest.txt
$venv/bin/pip install --quiet --constraint $venv/lowest.txt --editable ".[${EXTRAS:-dev}]" pytest nbclient
exec $venv/bin/pytest -q "$@"
